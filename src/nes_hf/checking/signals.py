"""What speaks for a claim: the photo's regions, its retrieved captions, and what the word adds to its sentence."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch

from nes_hf.checking.claims import Claim
from nes_hf.modeling.confidence import Evidence, Signals, object_of
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.entities import Reading, Vocabulary
from nes_hf.modeling.selection import COLOURS
from nes_hf.modeling.terms import words_of

REGION_SOFTNESS = 2.0  # times the encoder's temperature, in finding the regions that a noun is in
RIVALS = 20  # the known nouns nearest to a word, any of which a caption may have mistaken it for
SAME_WORD = 0.995  # the cosine above which a rival is the word itself
CLASS_SIGNALS = ("log_wide_share", "whole_log_share", "region_log_share")


class Word(NamedTuple):
    """A word's vector, and the vocabulary's rows for its rivals."""

    vector: torch.Tensor
    rivals: torch.Tensor

    @classmethod
    def among(cls, vector: torch.Tensor, vocabulary: Vocabulary) -> "Word":
        """Return the word of that vector, with its rivals in the vocabulary."""
        cosines = vocabulary.vectors @ vector
        return cls(vector, cosines.masked_fill(cosines > SAME_WORD, -1).topk(min(RIVALS, len(cosines))).indices)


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


class ClaimEvidence:
    """The evidence in one photo, for claims whose terms are among `words`."""

    def __init__(
        self,
        reading: Reading,
        vocabulary: Vocabulary,
        temperature: float,
        words: Mapping[str, Word],
        usual_shares: Mapping[str, float],
    ) -> None:
        self.nouns = Evidence(reading, [], vocabulary, None, temperature)
        self.reading, self.temperature, self.words, self.usual_shares = reading, temperature, words, usual_shares
        self._signals: dict[tuple[str, str, str], Signals] = {}  # a photo's captions share many words

    @cached_property
    def _shares(self) -> Counter[str]:
        """The share of retrieved captions with each word or term."""
        retrieved = self.reading.retrieved
        counts = Counter(word for entry in retrieved for word in {*words_of(entry.caption), *entry.entities})
        return Counter({word: count / len(retrieved) for word, count in counts.items()})

    def _word_signals(self, term: str) -> Signals:
        regions, (vector, rivals) = self.nouns.regions, self.words[term]
        in_whole, in_region, region_cosine = regions.of(vector[None])
        cosines = regions.vectors @ vector
        leads, first = cosines - regions.cosines[:, rivals].amax(1), min(1, len(cosines) - 1)
        best = cosines[first:].topk(min(5, len(cosines) - first))
        return {
            "word_cosine": float(cosines[0]),
            "word_whole_log_share": in_whole,
            "word_region_log_share": in_region,
            "word_region_cosine": region_cosine,
            "best_regions_cosine": float(best.values.mean()),
            "mean_region_cosine": float(cosines[first:].mean()),
            "lead_over_rivals": float(leads[0]),
            "region_lead_over_rivals": float(leads[first:][best.indices[:3]].max()),
            "word_log_share": math.log(self._shares[term] + 0.01),
            "usual_log_share": math.log(self.usual_shares.get(term, 0.0) + 1e-4),
        }

    def _attribute_signals(self, claim: Claim) -> Signals:
        vectors, colours = self.nouns.regions.vectors, sorted(COLOURS)
        word, noun = self.words[claim.term].vector, self.words[claim.noun].vector
        where = (vectors @ noun / (REGION_SOFTNESS * self.temperature)).softmax(0) @ vectors
        signals = {"cosine_at_noun": float(where @ word), "is_colour": float(claim.term in COLOURS)}
        logits = torch.stack([where, vectors[0]]) @ torch.stack([self.words[name].vector for name in colours]).T
        shares = (logits / self.temperature).log_softmax(1)
        at_noun, in_whole = shares[:, colours.index(claim.term)].tolist() if claim.term in COLOURS else (0.0, 0.0)
        return signals | {"colour_log_share_at_noun": at_noun, "colour_log_share": in_whole}

    def _noun_signals(self, claim: Claim) -> Signals:
        of_class = self.nouns.noun_signals(claim.term) if object_of(claim.term) else {}
        kinds = {f"is_{kind}": float(claim.kind == kind) for kind in ("person", "rare_noun")}
        return kinds | {name: of_class.get(name, 0.0) for name in CLASS_SIGNALS}

    def weigh(self, caption: str, claim: Claim) -> Weighed:
        """Return a claim with the signals that need no pass of its sentence through the text tower."""
        if (key := (claim.kind, claim.term, claim.noun)) not in self._signals:
            own = self._attribute_signals(claim) if claim.kind == "attribute" else self._noun_signals(claim)
            self._signals[key] = self._word_signals(claim.term) | self.nouns.photo_signals() | own
        return Weighed(claim, caption, self.reading.features, self._signals[key])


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
