"""What speaks for a noun or a claim in one photo, as named signals, and the logistic models that weigh them."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch

from .encoders import Encoder
from .language import Claim
from .memory import Memory, Recollection, word_shares
from .objects import OBJECTS, object_of
from .terms import Vocabulary

Signals = dict[str, float]
# Logistic models by name, each a list of weights and a bias, and under "signals" the name of each weight.
Weights = dict[str, Any]

CLASS_SIGNALS = ("log_wide_share", "whole_log_share", "region_log_share")
_FIRST_SIGNALS = ("wide_share", "log_wide_share", "near_share", "candidate_share", "cosine", "is_person", "nearness")
# What the weights of a checkpoint stand for that was calibrated before they had names.
_UNNAMED = {"object": _FIRST_SIGNALS, "other": _FIRST_SIGNALS, "caption": ["clean_log_odds"], "familiar": ["nearness"]}


def chance_of(log_odds: float) -> float:
    """Return the probability that has these log odds."""
    return 1 / (1 + math.exp(-max(-30.0, min(30.0, log_odds))))


def log_odds_of(chance: float, margin: float) -> float:
    """Return the log odds of a probability, which is first kept `margin` away from 0 and 1."""
    chance = min(max(chance, margin), 1 - margin)
    return math.log(chance / (1 - chance))


def calibrated(weights: Weights, model: str, signals: Signals) -> float:
    """Return the chance that one of the stored models gives, each weight taking the signal of its name."""
    values = [*(signals[name] for name in (_UNNAMED | weights.get("signals", {}))[model]), 1.0]
    return chance_of(sum(weight * value for weight, value in zip(weights[model], values, strict=True)))


def _shares(captions: Sequence[Sequence[str]]) -> Counter[str]:
    """The share of captions that name each noun, where all words for one object count together."""
    counts = Counter(name for nouns in captions for name in {object_of(noun) or noun for noun in nouns})
    return Counter({name: count / len(captions) for name, count in counts.items()})


@lru_cache(maxsize=4)
def _words_for_objects(vocabulary: Vocabulary) -> dict[str, list[int]]:
    """The vocabulary's rows for each COCO class."""
    rows: dict[str, list[int]] = {}
    for row, noun in enumerate(vocabulary.names):
        if name := object_of(noun):
            rows.setdefault(name, []).append(row)
    return rows


class Word(NamedTuple):
    """A word's vector, and the vocabulary's rows for the nouns that it could have been mistaken for."""

    vector: torch.Tensor
    rivals: torch.Tensor


class Words(dict[str, Word]):
    """The words that claims have used so far."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory

    def learn(self, terms: Iterable[str]) -> None:
        """Add words: from the vocabulary, or else from the true text tower, since the quick one errs on them."""
        vocabulary, settings = self.memory.vocabulary, self.memory.settings
        known = {term: vocabulary.terms.lookup(term) for term in terms if term not in self}
        new = [term for term, name in known.items() if name is None]
        embedded = self.memory.encoder.embed_texts([settings.entity_templates[0].replace("{}", term) for term in new])
        vectors = {term: vocabulary[[name]][0] for term, name in known.items() if name}
        for term, vector in (vectors | dict(zip(new, embedded.half().float(), strict=True))).items():
            cosines = vocabulary.vectors @ vector
            others = cosines.masked_fill(cosines > settings.same_word_cosine, -1)
            self[term] = Word(vector, others.topk(min(settings.rival_nouns, len(cosines))).indices)


class Weighed(NamedTuple):
    """A claim with its caption, its photo's vector, and the signals of its word."""

    claim: Claim
    caption: str
    photo: torch.Tensor
    signals: Signals

    @property
    def sentences(self) -> tuple[str, str]:
        """The claim's sentence, and the same with its word taken out."""
        (start, end), claim, text = self.claim.sentence, self.claim, self.caption
        return text[start:end], " ".join((text[start : claim.start] + text[claim.end : end]).split())


class Evidence:
    """The evidence in one photo: its regions, in each of which a noun competes with all others, and its captions."""

    def __init__(self, recalled: Recollection, memory: Memory) -> None:
        self.recalled, self.memory, self.settings = recalled, memory, memory.settings
        self.vectors = recalled.photo.views
        self.cosines = self.vectors @ memory.vocabulary.vectors.T  # (1 + regions, vocabulary)
        self._log_totals = (self.cosines / memory.temperature).logsumexp(1)
        self._parts = slice(min(1, len(self.vectors) - 1), None)  # the regions, or the whole if there are none
        retrieved = [entry.entities for entry in recalled.retrieved]
        self.wide, self.near = _shares(retrieved), _shares(retrieved[: self.settings.near_captions])
        self.said: Counter[str] = Counter()
        self._nouns: dict[str, Signals] = {}
        self._claims: dict[tuple[str, str, str], Signals] = {}  # a photo's captions share many words

    def among(self, candidates: Sequence[Sequence[str]]) -> "Evidence":
        """Return the evidence with that of some candidate captions, each given as its nouns."""
        evidence = copy.copy(self)
        evidence.said = _shares(candidates)
        return evidence

    def _fit(self, words: torch.Tensor) -> tuple[float, float, float]:
        """The log share of words (n, width) in the whole and in their best region, and their best cosine."""
        cosines = self.vectors @ words.T
        shares = (cosines / self.memory.temperature).logsumexp(1) - self._log_totals
        shares = shares.clamp(self.settings.least_log_share, 0)
        return float(shares[0]), float(shares[self._parts].max()), float(cosines[self._parts].max())

    def photo_signals(self) -> Signals:
        """Return how near the nearest captions are, which is far for an image unlike the datastore's."""
        nearest = self.recalled.cosines[: self.settings.near_captions]
        return {"nearness": sum(nearest) / max(1, len(nearest))}

    def noun_signals(self, noun: str) -> Signals:
        """Return how many retrieved captions and candidates name a noun, and its fit to the photo and its parts."""
        if noun not in self._nouns:
            self._nouns[noun] = self._noun_signals(noun)
        return self._nouns[noun] | {"candidate_share": self.said[object_of(noun) or noun]}

    def _noun_signals(self, noun: str) -> Signals:
        name, vocabulary = object_of(noun) or noun, self.memory.vocabulary
        vector = vocabulary[[vocabulary.terms.lookup(noun) or vocabulary.terms.lookup(name) or noun]][0]
        words = _words_for_objects(vocabulary).get(name)
        in_whole, in_region, region_cosine = self._fit(vocabulary.vectors[words] if words else vector[None])
        return {
            "wide_share": self.wide[name],
            "log_wide_share": math.log(self.wide[name] + 0.01),
            "near_share": self.near[name],
            "cosine": float(vector @ self.recalled.photo.vector),
            "whole_log_share": in_whole,
            "region_log_share": in_region,
            "region_cosine": region_cosine,
            "is_person": float(name == "person"),
        } | self.photo_signals()

    def possible_objects(self) -> dict[str, Signals]:
        """Return the signals of each COCO class that a retrieved caption or a region of the photo suggests."""
        known = (name for name in OBJECTS.forms if self.wide[name] or self.memory.vocabulary.terms.lookup(name))
        signals, least = {name: self.noun_signals(name) for name in known}, self.settings.least_tag_log_share
        return {name: own for name, own in signals.items() if own["wide_share"] or own["region_log_share"] > least}

    @cached_property
    def _word_shares(self) -> dict[str, float]:
        return word_shares(self.recalled.retrieved)

    def _word_signals(self, term: str, word: Word) -> Signals:
        in_whole, in_region, region_cosine = self._fit(word.vector[None])
        cosines = self.vectors @ word.vector
        leads, parts = cosines - self.cosines[:, word.rivals].amax(1), cosines[self._parts]
        best = parts.topk(min(5, len(parts)))
        return {
            "word_cosine": float(cosines[0]),
            "word_whole_log_share": in_whole,
            "word_region_log_share": in_region,
            "word_region_cosine": region_cosine,
            "best_regions_cosine": float(best.values.mean()),
            "mean_region_cosine": float(parts.mean()),
            "lead_over_rivals": float(leads[0]),
            "region_lead_over_rivals": float(leads[self._parts][best.indices[:3]].max()),
            "word_log_share": math.log(self._word_shares.get(term, 0.0) + 0.01),
            "usual_log_share": math.log(self.memory.usual_shares.get(term, 0.0) + 1e-4),
        }

    def _attribute_signals(self, claim: Claim, words: Words) -> Signals:
        vectors, colours, temperature = self.vectors, sorted(self.memory.language.colours), self.memory.temperature
        word, noun = words[claim.term].vector, words[claim.noun].vector
        where = (vectors @ noun / (self.settings.region_softness * temperature)).softmax(0) @ vectors
        signals = {"cosine_at_noun": float(where @ word), "is_colour": float(claim.term in colours)}
        logits = torch.stack([where, vectors[0]]) @ torch.stack([words[name].vector for name in colours]).T
        shares = (logits / temperature).log_softmax(1)
        at_noun, in_whole = shares[:, colours.index(claim.term)].tolist() if claim.term in colours else (0.0, 0.0)
        return signals | {"colour_log_share_at_noun": at_noun, "colour_log_share": in_whole}

    def _class_signals(self, claim: Claim) -> Signals:
        of_class = self.noun_signals(claim.term) if object_of(claim.term) else {}
        kinds = {f"is_{kind}": float(claim.kind == kind) for kind in ("person", "rare_noun")}
        return kinds | {name: of_class.get(name, 0.0) for name in CLASS_SIGNALS}

    def weigh(self, caption: str, claim: Claim, words: Words) -> Weighed:
        """Return a claim with the signals that need no pass of its sentence through the text tower."""
        if (key := (claim.kind, claim.term, claim.noun)) not in self._claims:
            own = self._attribute_signals(claim, words) if claim.kind == "attribute" else self._class_signals(claim)
            self._claims[key] = self._word_signals(claim.term, words[claim.term]) | self.photo_signals() | own
        return Weighed(claim, caption, self.recalled.photo.vector, self._claims[key])


def with_sentence_signals(claims: Sequence[Weighed], encoder: Encoder) -> list[Weighed]:
    """Return the claims with how each word moves its sentence's vector, toward the photo or away from it."""
    texts = list(dict.fromkeys(text for weighed in claims for text in weighed.sentences))
    vectors, results = dict(zip(texts, encoder.embed_texts(texts, rough=True), strict=True)), []
    for weighed in claims:
        whole, without = (vectors[text] for text in weighed.sentences)
        gain, shift = float((whole - without) @ weighed.photo), float((whole - without).norm())
        signals = {"sentence_cosine": float(whole @ weighed.photo), "gain": gain, "shift": shift}
        results.append(weighed._replace(signals=weighed.signals | signals | {"aim": gain / max(shift, 1e-3)}))
    return results
