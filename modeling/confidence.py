"""The evidence for each noun, and the probabilities that `nes-hf calibrate` fits to it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch

from .entities import Reading, Vocabulary
from .objects import OBJECTS

Signals = dict[str, float]
# Logistic models ("object", "other", "caption", "familiar", perhaps "visible" and "tag"), each a list of weights and a
# bias, and under "signals" the name of each weight. Lists, because an older checkpoint's code reads them by place.
Weights = dict[str, Any]

LEAST_LOG_SHARE = -14.0
NEAREST = 9  # captions that count as near
FIRST_NOUN_SIGNALS = (
    "wide_share",
    "log_wide_share",
    "near_share",
    "candidate_share",
    "cosine",
    "is_person",
    "nearness",
)
_UNNAMED = {
    "object": FIRST_NOUN_SIGNALS,
    "other": FIRST_NOUN_SIGNALS,
    "caption": ("clean_log_odds",),
    "familiar": ("nearness",),
}


@lru_cache(maxsize=8192)
def object_of(noun: str) -> str | None:
    """Return the COCO class that a noun names, or None."""
    return OBJECTS.lookup(noun)


def kind_of(noun: str) -> str:
    """Return "object" for a noun whose presence boxes can settle, and "other" for one that only captions can."""
    return "object" if object_of(noun) else "other"


def probability(weights: Sequence[float], signals: Sequence[float]) -> float:
    """Return the output of a logistic model whose last weight is its bias."""
    logit = sum(weight * signal for weight, signal in zip(weights, [*signals, 1.0], strict=True))
    return 1 / (1 + math.exp(-max(-30.0, min(30.0, logit))))


def calibrated(weights: Weights, model: str, signals: Signals) -> float:
    """Return the chance that one of the stored models gives, each weight taking the signal of its name."""
    return probability(weights[model], [signals[name] for name in weights.get("signals", _UNNAMED)[model]])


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


class RegionEvidence:
    """A photo and its regions, in each of which a noun competes with the whole vocabulary."""

    def __init__(self, reading: Reading, vocabulary: Vocabulary, temperature: float) -> None:
        whole = reading.features[None]
        self.vectors = whole if reading.regions is None else torch.cat([whole, reading.regions.float()])
        self.vocabulary, self.temperature = vocabulary, temperature

    @cached_property
    def cosines(self) -> torch.Tensor:
        """Each noun's cosine with the whole photo and with each region, (1 + regions, vocabulary)."""
        return self.vectors @ self.vocabulary.vectors.T

    @cached_property
    def _log_totals(self) -> torch.Tensor:
        return (self.cosines / self.temperature).logsumexp(1)

    def of(self, words: torch.Tensor) -> tuple[float, float, float]:
        """Return the log share of words (n, width) in the whole and in their best region, and their best cosine."""
        cosines = self.vectors @ words.T
        shares = ((cosines / self.temperature).logsumexp(1) - self._log_totals).clamp(LEAST_LOG_SHARE, 0)
        parts = slice(min(1, len(shares) - 1), None)
        return float(shares[0]), float(shares[parts].max()), float(cosines[parts].max())


class Evidence:
    """What speaks for each noun in one photo. `candidates` are the nouns of each caption, whoever wrote it."""

    def __init__(
        self,
        reading: Reading,
        candidates: Sequence[Sequence[str]],
        vocabulary: Vocabulary,
        weights: Weights | None,
        temperature: float = 0.01,
    ) -> None:
        retrieved = [entry.entities for entry in reading.retrieved]
        self.reading, self.vocabulary, self.weights = reading, vocabulary, weights
        self.wide, self.near, self.said = _shares(retrieved), _shares(retrieved[:NEAREST]), _shares(candidates)
        self.regions = RegionEvidence(reading, vocabulary, temperature)

    def photo_signals(self) -> Signals:
        """Return how near the nearest captions are, which is far for an image unlike the datastore's."""
        nearest = self.reading.cosines[:NEAREST]
        return {"nearness": sum(nearest) / max(1, len(nearest))}

    def noun_signals(self, noun: str) -> Signals:
        """Return how many retrieved captions and candidates name a noun, and its fit to the photo and its parts."""
        name = object_of(noun) or noun
        known = self.vocabulary.terms.lookup(noun) or self.vocabulary.terms.lookup(name) or noun
        vector = self.vocabulary[[known]][0]
        words = _words_for_objects(self.vocabulary).get(name)
        in_whole, in_region, region_cosine = self.regions.of(self.vocabulary.vectors[words] if words else vector[None])
        return {
            "wide_share": self.wide[name],
            "log_wide_share": math.log(self.wide[name] + 0.01),
            "near_share": self.near[name],
            "candidate_share": self.said[name],
            "cosine": float(vector @ self.reading.features),
            "whole_log_share": in_whole,
            "region_log_share": in_region,
            "region_cosine": region_cosine,
            "is_person": float(name == "person"),
        } | self.photo_signals()

    def noun_chance(self, noun: str) -> float:
        """Return the chance that a noun is in the photo; before calibration, its share of the retrieved captions."""
        if self.weights is None:
            return self.wide[object_of(noun) or noun]
        return calibrated(self.weights, kind_of(noun), self.noun_signals(noun))

    def visible_chance(self, noun: str) -> float:
        """Return that chance by weights that also saw blacked-out objects, and so trust the context less."""
        if self.weights and "visible" in self.weights and object_of(noun):
            return calibrated(self.weights, "visible", self.noun_signals(noun))
        return self.noun_chance(noun)

    def familiar_chance(self) -> float:
        """Return the chance that the image is a photo like those that the datastore describes."""
        return calibrated(self.weights, "familiar", self.photo_signals()) if self.weights else 1.0


def object_chances(nouns: Mapping[str, float]) -> list[float]:
    """Return one chance for each COCO class among these nouns."""
    return list({object_of(noun): chance for noun, chance in nouns.items() if object_of(noun)}.values())


def clean_signals(nouns: Mapping[str, float]) -> Signals:
    """Return the log odds that all of a caption's objects are present."""
    clean = min(max(math.prod(object_chances(nouns)), 1e-3), 1 - 1e-3)
    return {"clean_log_odds": math.log(clean / (1 - clean))}
