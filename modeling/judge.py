"""The one judge of captions, whoever wrote them: it chooses, and gives confidence, tags and checks."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch

from .datastore import Entry
from .detection import Verdicts
from .evidence import (
    Evidence,
    Signals,
    Weighed,
    Weights,
    Words,
    calibrated,
    chance_of,
    log_odds_of,
    with_sentence_signals,
)
from .language import ENGLISH, Claim
from .memory import Memory, Recollection
from .objects import OBJECTS, kind_of, object_of
from .terms import Gram, Rarity, TermList, count_ngrams, length_penalty, words_of
from .writer import Draft

logger = logging.getLogger(__name__)

CLAIM_WEIGHTS = "checking"  # the entry of a config's `confidence` that holds the models of claims
CLAIM_MODELS = ("object", "noun", "attribute")  # and each again with `IN_SENTENCE` after its name
IN_SENTENCE = "_in_sentence"


@dataclass
class Description:
    """A caption and the reasons for it."""

    caption: str
    entities: list[str] = field(default_factory=list)
    rejected_entities: list[str] = field(default_factory=list)
    entity_scores: dict[str, float] = field(default_factory=dict)  # the cosine of each of those with the photo
    retrieved_captions: list[str] = field(default_factory=list)
    confidence: float | None = None  # the chance that no object is invented; None until calibrated
    noun_confidence: dict[str, float] | None = None
    verified: list[dict[str, Any]] | None = None  # each noun that the detector judged, with its score and boxes
    taught_names: list[dict[str, Any]] | None = None  # a taught model's likeliest names, with parent and confidence
    tags: list[str] | None = None  # nouns that the evidence supports, if they were asked for
    truncated: bool | None = None  # True if the token limit cut the caption


@dataclass
class Check:
    """A caption with the chance of each of its claims, and those of them that are doubtful."""

    caption: str
    chances: dict[Claim, float]
    doubted: list[Claim]

    def word(self, claim: Claim) -> str:
        """Return a claim's word as the caption has it."""
        return self.caption[claim.start : claim.end]

    @property
    def confidence(self) -> float:
        """The chance that every claim holds, counting a repeated one once; 0 if there is nothing to check."""
        distinct = {(claim.term, claim.noun): chance for claim, chance in self.chances.items()}
        return round(math.prod(distinct.values()), 4) if distinct else 0.0

    def row(self) -> dict[str, Any]:
        """Return what `nes-hf check` writes of it."""
        nouns: dict[str, float] = {}
        attributes: dict[str, float] = {}
        for claim, chance in self.chances.items():
            is_noun = claim.kind != "attribute"
            scores, name = (nouns, claim.term) if is_noun else (attributes, f"{claim.term} {claim.noun}")
            scores[name] = min(scores.get(name, 1.0), round(chance, 3))
        doubtful = list(dict.fromkeys(map(self.word, self.doubted)))
        scored = {"noun_confidence": nouns, "attribute_confidence": attributes, "doubtful": doubtful}
        return {"caption": self.caption, "confidence": self.confidence} | scored


def agreement(
    candidates: Sequence[str],
    retrieved: Sequence[str],
    rarity: Rarity,
    weights: Sequence[float] = (),
    copies: Sequence[int] = (),
) -> list[float]:
    """Return each candidate's CIDEr against the retrieved captions, as a share of the best.

    The references are summed first, which leaves out CIDEr's clipping and costs one pass over each text.
    A retrieved caption gets no credit for matching itself, but does for the other `copies` that its `weights` include.
    """

    def unit(words: list[str]) -> dict[Gram, float]:
        vector, norms = rarity.weigh(count_ngrams(words))
        return {gram: value / norms[len(gram)] for gram, value in vector.items()}

    references = [words_of(text) for text in retrieved]
    weights, copies = weights or [1.0] * len(references), copies or [1] * len(references)
    total: dict[Gram, float] = defaultdict(float)
    lengths: dict[int, float] = defaultdict(float)
    one_copy = {}
    for words, weight, count in zip(references, weights, copies, strict=True):
        lengths[len(words)] += weight
        one_copy[tuple(words)] = weight / count
        for gram, value in unit(words).items():
            total[gram] += weight * value
    scores = []
    for words in map(words_of, candidates):
        counts, itself = count_ngrams(words), one_copy.get(tuple(words), 0.0)
        overlap = sum(
            value * (total.get(gram, 0.0) - itself * value) / counts[gram] for gram, value in unit(words).items()
        )
        scores.append(
            max(overlap, 0.0) * sum(weight * length_penalty(len(words) - length) for length, weight in lengths.items())
        )
    best = max(scores, default=0.0)
    return [score / best if best > 1e-9 else 0.0 for score in scores]


def repeats_noun(text: str, nouns: TermList) -> bool:
    """Return whether a text names one thing twice. A noun before another, as in "tennis court", names no thing."""
    mentions = nouns.mentions(text)
    starts = {mention.start for mention in mentions}
    things = [mention.term for mention in mentions if mention.end + 1 not in starts]
    return len(set(things)) < len(things)


def colour_support(text: str, retrieved: Sequence[Collection[str]]) -> float:
    """Return the share of retrieved captions, given as words, with the text's least named colour; 0 if it has none."""
    shares = (
        sum(colour in words for words in retrieved) / max(1, len(retrieved))
        for colour in ENGLISH.colours.intersection(words_of(text))
    )
    return min(shares, default=0.0)


def object_chances(nouns: Mapping[str, float]) -> list[float]:
    """Return one chance for each COCO class among these nouns."""
    return list({object_of(noun): chance for noun, chance in nouns.items() if object_of(noun)}.values())


def clean_signals(nouns: Mapping[str, float]) -> Signals:
    """Return the log odds that all of a caption's objects are present."""
    return {"clean_log_odds": log_odds_of(math.prod(object_chances(nouns)), 1e-3)}


def noun_model(noun: str) -> str:
    """Return "object" for a noun whose presence boxes can settle, and "other" for one that only captions can."""
    return "object" if object_of(noun) else "other"


def claim_model(claim: Claim) -> str:
    """Return the name of the logistic model that judges a claim by its word."""
    return claim.kind if claim.kind in CLAIM_MODELS else "noun"


def word_chance(weights: Weights, weighed: Weighed) -> float | None:
    """Return a claim's chance by its word alone, or None if no such claims were fitted."""
    return calibrated(weights, name, weighed.signals) if (name := claim_model(weighed.claim)) in weights else None


class Judge:
    """Judges texts by the evidence that a memory finds in their photos."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.settings, self._words = memory, memory.settings, Words(memory)
        self._warned: set[str] = set()

    def warn_of_calibration(self, checking: bool = False) -> None:
        """Say, once, if a confidence is not the chance that it is meant to be."""
        reason, lessons = (self.settings.confidence or {}).get("outdated"), self.memory.lessons
        warnings = {
            f"Confidence was calibrated {reason}, and may not hold. `nes-hf calibrate` fits it again.": reason,
            "The confidence of a taught sentence is not calibrated: it only ranks such captions.": (
                lessons and lessons.sentences
            ),
            "The model is not calibrated for checking, so it judges known nouns only. See `calibrate`.": (
                checking and self.claim_weights is None
            ),
        }
        for warning in (text for text, applies in warnings.items() if applies and text not in self._warned):
            self._warned.add(warning)
            logger.warning("%s", warning)

    # The nouns of a writer's own candidates, which are evidence for each other.

    def evidence(self, draft: Draft) -> Evidence:
        """Return what speaks for each noun in the draft's photo, its candidates included."""
        if draft.evidence is None or draft.evidence.recalled is not draft.recalled:
            draft.evidence = Evidence(draft.recalled, self.memory)
        return draft.evidence.among([self.memory.nouns.find(text) for text in draft.candidates])

    def noun_chance(self, evidence: Evidence, noun: str, model: str | None = None) -> float:
        """Return the chance that a noun is in the photo; before calibration, its share of the retrieved captions.

        For an object, `model` may name other weights, which are used if the checkpoint has them.
        """
        if (weights := self.settings.confidence) is None:
            return evidence.wide[object_of(noun) or noun]
        model = model if model in weights and object_of(noun) else None
        return calibrated(weights, model or noun_model(noun), evidence.noun_signals(noun))

    def noun_chances(self, draft: Draft, model: str | None = None) -> Callable[[str], dict[str, float]]:
        """Return a function from a text to its nouns' chances. One that the detector has passed becomes likelier."""
        evidence = self.evidence(draft)

        @cache
        def chance(noun: str) -> float:
            findings = draft.verdicts.on(noun).values() if draft.verdicts else ()
            own = self.noun_chance(evidence, noun, model)
            return own + self.settings.detector_trust * max([0.0, *(finding.score - own for finding in findings)])

        return lambda text: {noun: chance(noun) for noun in self.memory.nouns.find(text)}

    def _worth(self, chance: float) -> float:
        """A noun that is present is rewarded, or the safest caption would be one that names nothing."""
        return self.settings.coverage_weight * chance - self.settings.evidence_weight * (1 - chance)

    def rank(self, draft: Draft, length: str | None = None) -> None:
        """Order the candidates by agreement with the retrieved captions, and by the evidence for their objects."""
        draft.candidates = list(dict.fromkeys(draft.candidates))
        # The weights of `visible` also saw blacked-out objects, and so trust the context less.
        chances_in, settings, memory = self.noun_chances(draft, "visible"), self.settings, self.memory
        retrieved, scores = [entry.caption for entry in draft.recalled.retrieved], {}
        retrieved_words = [set(words_of(text)) for text in retrieved]
        for text, agreed in zip(draft.candidates, agreement(draft.candidates, retrieved, memory.rarity), strict=True):
            nouns = chances_in(text)
            others = (chance for noun, chance in nouns.items() if not object_of(noun))
            scores[text] = agreed + sum(map(self._worth, object_chances(nouns)))
            scores[text] += settings.other_noun_weight * sum(map(self._worth, others))
            scores[text] -= settings.retrieved_penalty * (text in retrieved)
            scores[text] -= settings.repeat_penalty * repeats_noun(text, memory.nouns)
            scores[text] += settings.colour_weight * colour_support(text, retrieved_words)
            scores[text] += settings.word_weight * len(text.split()) * (length == "full")
        draft.candidates.sort(key=lambda text: (text in draft.cut, -scores[text]))

    def _described(self, draft: Draft, text: str) -> Description:
        return Description(
            text,
            retrieved_captions=[one.caption for one in draft.recalled.retrieved[: self.settings.retrieved_captions]],
            verified=draft.verdicts.report(text) if draft.verdicts else None,
            truncated=text in draft.cut or None,
        )

    def describe(self, draft: Draft, text: str) -> Description:
        """Return one of NES's candidates with its entities and its confidence."""
        recalled, description = draft.recalled, self._described(draft, text)
        # The choice among candidates weighs more evidence than the first sorting, and so may overrule it.
        named = self.memory.nouns.find(text) if self.settings.caption_from == "candidates" else []
        description.entities = [*recalled.kept, *(name for name in recalled.rejected if name in named)]
        description.rejected_entities = [name for name in recalled.rejected if name not in named]
        description.entity_scores = {name: round(fit, 4) for name, fit in (recalled.kept | recalled.rejected).items()}
        if weights := self.settings.confidence:
            nouns = self.noun_chances(draft)(text)
            familiar = calibrated(weights, "familiar", self.evidence(draft).photo_signals())
            description.confidence = round(familiar * calibrated(weights, "caption", clean_signals(nouns)), 3)
            description.noun_confidence = {noun: round(familiar * chance, 3) for noun, chance in nouns.items()}
        return description

    # Tags.

    def _supported_nouns(self, draft: Draft, caption: str) -> dict[str, float]:
        evidence, settings = self.evidence(draft), self.settings
        counts = Counter(noun for entry in draft.recalled.retrieved for noun in entry.entities)
        words = {object_of(noun): noun for noun, _ in reversed(counts.most_common()) if object_of(noun) != "person"}
        words |= {object_of(noun): noun for noun in self.memory.nouns.find(caption)}
        chances = {
            words.get(name, name): self.noun_chance(evidence, name, "tag") for name in evidence.possible_objects()
        }
        others = (noun for noun in counts if not object_of(noun) and evidence.wide[noun] >= settings.least_tag_share)
        chances |= {noun: self.noun_chance(evidence, noun) for noun in others}
        ranked = sorted(chances, key=lambda noun: (not object_of(noun), -chances[noun]))
        return {noun: chances[noun] for noun in ranked if chances[noun] >= settings.least_tag_chance}

    def tags(self, draft: Draft, description: Description) -> dict[str, float]:
        """Return the taught names and the nouns that the evidence supports and nothing bars, with their chances."""
        found = self._supported_nouns(draft, description.caption)
        names = {
            name["name"]: name["confidence"]
            for name in description.taught_names or ()
            if name["confidence"] >= self.settings.least_parent_chance or name["name"] in description.entities
        }
        seen = dict.fromkeys(draft.verdicts.found() if draft.verdicts else (), 1.0)
        seen = {name: chance for name, chance in seen.items() if name not in map(object_of, found)}
        return {noun: chance for noun, chance in (names | found | seen).items() if not draft.bars(noun)}

    # The claims of anyone's caption.

    @property
    def claim_weights(self) -> Weights | None:
        """The logistic models of claims, which `nes-hf calibrate` fits."""
        return (self.settings.confidence or {}).get(CLAIM_WEIGHTS)

    def claims(self, caption: str) -> list[Claim]:
        """Return what a caption claims."""
        memory = self.memory
        names = memory.taught_names.terms if memory.taught_names else TermList({})
        return memory.language.claims(caption, memory.nouns, names, memory.common_words, kind_of)

    def _claim_evidence(self, recalled: Recollection) -> Evidence:
        """For a photo of a taught domain, that domain's sentences stand for the retrieved captions."""
        if recalled.sentences:
            texts = recalled.sentences.texts[: self.settings.consensus_captions]
            recalled = replace(recalled, retrieved=[Entry(text, self.memory.nouns.find(text)) for text in texts])
        return Evidence(recalled, self.memory)

    def weigh(self, drafts: Sequence[Draft], captions: Sequence[Sequence[str]]) -> list[list[list[Weighed]]]:
        """Return the claims of each of each photo's captions, with the signals of their words."""
        claims = {text: self.claims(text) for texts in captions for text in texts}
        found = [claim for own in claims.values() for claim in own]
        colours = sorted(self.memory.language.colours) if any(claim.kind == "attribute" for claim in found) else []
        self._words.learn([*(claim.term for claim in found), *colours])
        results = []
        for draft, texts in zip(drafts, captions, strict=True):
            evidence = self._claim_evidence(draft.recalled)
            results.append([[evidence.weigh(text, claim, self._words) for claim in claims[text]] for text in texts])
        return results

    def is_unsure(self, weights: Weights, chance: float | None) -> bool:
        """Return whether a chance by the word alone is worth two passes of the text tower."""
        return chance is not None and self.settings.surely_false < chance < weights["unsure_below"]

    def claim_chances(self, weights: Weights, claims: Sequence[Weighed]) -> list[float | None]:
        """Return each claim's chance: by its word and, where that leaves doubt, by its sentence too."""
        chances = [word_chance(weights, weighed) for weighed in claims]
        models = [claim_model(weighed.claim) + IN_SENTENCE for weighed in claims]
        unsure = [row for row, model in enumerate(models) if model in weights and self.is_unsure(weights, chances[row])]
        read = with_sentence_signals([claims[row] for row in unsure], self.memory.encoder)
        for row, weighed in zip(unsure, read, strict=True):
            chances[row] = calibrated(weights, models[row], weighed.signals)
        return chances

    def _unfitted_chances(self, draft: Draft, texts: Sequence[str]) -> list[dict[Claim, float]]:
        """The chances that captioning gives its own nouns, with the nearest captions standing for candidates."""
        evidence = self._claim_evidence(draft.recalled)
        nearest = evidence.recalled.retrieved[: self.settings.retrieved_candidates]
        evidence = evidence.among([entry.entities for entry in nearest])
        known = ([one for one in self.claims(text) if one.kind not in ("attribute", "rare_noun")] for text in texts)
        return [{claim: self.noun_chance(evidence, claim.term) for claim in claims} for claims in known]

    def _chances(self, drafts: Sequence[Draft], captions: Sequence[Sequence[str]]) -> list[list[dict[Claim, float]]]:
        if (weights := self.claim_weights) is None:
            return list(map(self._unfitted_chances, drafts, captions))
        photos = self.weigh(drafts, captions)
        claims = [one for photo in photos for caption in photo for one in caption if one.claim.kind != "name"]
        chances = iter(self.claim_chances(weights, claims))

        def judged(caption: list[Weighed]) -> dict[Claim, float]:
            found = {one.claim: 0.0 if one.claim.kind == "name" else next(chances) for one in caption}
            return {claim: chance for claim, chance in found.items() if chance is not None}

        return [list(map(judged, photo)) for photo in photos]

    def _with_detector(self, chance: float, claim: Claim, verdicts: Verdicts) -> float:
        """A noun's chance, moved by how far the detector's score lies from where it denies."""
        finding = next(iter(verdicts.on(claim.term).values()), None)
        if finding is None or claim.kind == "attribute":
            return chance
        say = self.settings.detector_log_odds
        most = 0.0 if claim.kind in ("person", "name") else say  # it tells no man from a woman, nor one breed
        lead = log_odds_of(finding.score, 1e-4) - log_odds_of(verdicts.detector.denied, 1e-4)
        return chance_of(log_odds_of(chance, 1e-4) + min(max(lead, -say), most))

    def _check(self, draft: Draft, text: str, chances: dict[Claim, float]) -> Check:
        settings, taught = self.settings, self.memory.taught_names
        named = {taught.names[row].name: chance for row, chance in draft.recalled.names} if taught else {}
        chances |= {one: named.get(one.term, settings.least_listed_chance) for one in chances if one.kind == "name"}
        if draft.verdicts:
            draft.verdicts.ask([text])
            chances = {claim: self._with_detector(chance, claim, draft.verdicts) for claim, chance in chances.items()}
        least = (self.claim_weights or {}).get("doubtful_below", settings.unfitted_doubt)
        thresholds = {claim: settings.least_name_chance if claim.kind == "name" else least for claim in chances}
        return Check(text, chances, [claim for claim in chances if chances[claim] < thresholds[claim]])

    @torch.no_grad()
    def check(self, drafts: Sequence[Draft], captions: Sequence[Sequence[str]]) -> list[list[Check]]:
        """Return a check of each of each photo's captions."""
        self.warn_of_calibration(checking=True)
        return [
            [self._check(draft, text, chances) for text, chances in zip(texts, own, strict=True)]
            for draft, texts, own in zip(drafts, captions, self._chances(drafts, captions), strict=True)
        ]

    def describe_check(self, draft: Draft, check: Check, suppressed: Sequence[str] = ()) -> Description:
        """Return another writer's caption with the nouns that pass, and with those that are doubted or `suppressed`."""
        description, nouns = self._described(draft, check.caption), check.row()["noun_confidence"]
        doubted = {claim.term for claim in check.doubted}
        description.entities = [noun for noun in nouns if noun not in doubted]
        description.rejected_entities = list(dict.fromkeys([*suppressed, *filter(doubted.__contains__, nouns)]))
        description.noun_confidence, description.confidence = nouns, 0.0 if description.truncated else check.confidence
        return description

    def rejected_forms(self, check: Check, forbidden: frozenset[str] = frozenset()) -> dict[str, frozenset[str]]:
        """Return each noun that the evidence rejects, with every word by which it could be named again.

        So is an unknown word that opens like a `forbidden` one, as "sofap" does, with the tokens it may open with.
        """
        rejected, least = {}, {"object": self.settings.least_object_chance, "attribute": 0.0}
        for claim, chance in check.chances.items():
            is_misspelt = claim.kind == "rare_noun" and any(claim.term[:3] == form[:3] for form in forbidden)
            if chance < least.get(claim.kind, self.settings.least_noun_chance) or is_misspelt:
                synonyms = OBJECTS.forms[object_of(claim.term) or ""] if claim.kind == "object" else ()
                openings = (claim.term[:length] for length in range(3, len(claim.term)) if is_misspelt)
                forms = self.memory.language.inflections(check.word(claim))
                rejected[claim.term] = frozenset({*forms, *synonyms, *openings})
        return rejected
