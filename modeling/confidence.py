"""The evidence for each noun, and the probabilities that `nes-hf calibrate` fits to it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from .entities import Reading, Vocabulary
from .objects import OBJECTS

Signals = dict[str, float]
# Logistic models ("object", "other", "caption", "familiar"), each a list of weights and a bias, and under "signals"
# the name of each weight. Lists, because the code that an older checkpoint carries reads them by position.
Weights = dict[str, Any]

NEAREST = 9  # captions that count as near
_NOUN_SIGNALS = ("wide_share", "log_wide_share", "near_share", "candidate_share", "cosine", "is_person", "nearness")
_UNNAMED = {"object": _NOUN_SIGNALS, "other": _NOUN_SIGNALS, "caption": ("clean_log_odds",), "familiar": ("nearness",)}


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


class Evidence:
    """What speaks for each noun in one photo. `candidates` are the nouns of each caption, whoever wrote it."""

    def __init__(
        self, reading: Reading, candidates: Sequence[Sequence[str]], vocabulary: Vocabulary, weights: Weights | None
    ) -> None:
        retrieved = [entry.entities for entry in reading.retrieved]
        self.reading, self.vocabulary, self.weights = reading, vocabulary, weights
        self.wide, self.near, self.said = _shares(retrieved), _shares(retrieved[:NEAREST]), _shares(candidates)

    def photo_signals(self) -> Signals:
        """Return how near the nearest captions are, which is far for an image unlike the datastore's."""
        nearest = self.reading.cosines[:NEAREST]
        return {"nearness": sum(nearest) / max(1, len(nearest))}

    def noun_signals(self, noun: str) -> Signals:
        """Return how many retrieved captions and candidates name a noun, and its cosine with the photo."""
        name = object_of(noun) or noun
        known = self.vocabulary.terms.lookup(noun) or self.vocabulary.terms.lookup(name) or noun
        return {
            "wide_share": self.wide[name],
            "log_wide_share": math.log(self.wide[name] + 0.01),
            "near_share": self.near[name],
            "candidate_share": self.said[name],
            "cosine": float(self.vocabulary[[known]][0] @ self.reading.features),
            "is_person": float(name == "person"),
        } | self.photo_signals()

    def noun_chance(self, noun: str) -> float:
        """Return the chance that a noun is in the photo; before calibration, its share of the retrieved captions."""
        if self.weights is None:
            return self.wide[object_of(noun) or noun]
        return calibrated(self.weights, kind_of(noun), self.noun_signals(noun))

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
