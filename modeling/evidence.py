"""What speaks for a noun in one photo, as named signals, and the logistic models that weigh them."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch

from .encoders import TRUE_PAIR_SCORE
from .memory import Memory, Recollection
from .objects import OBJECTS, object_of
from .terms import Vocabulary

Signals = dict[str, float]
# Logistic models by name, each a list of weights and a bias, and under "signals" the name of each weight.
Weights = dict[str, Any]

UNRELATED_SCORE = 0.5  # the CLIPScore that the nearest captions have with a photo that none of them describes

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


@lru_cache(maxsize=4)
def _words_for_objects(vocabulary: Vocabulary) -> dict[str, list[int]]:
    """The vocabulary's rows for each COCO class."""
    rows: dict[str, list[int]] = {}
    for row, noun in enumerate(vocabulary.names):
        if name := object_of(noun):
            rows.setdefault(name, []).append(row)
    return rows


class Evidence:
    """The evidence in one photo: its regions, in each of which a noun competes with all others, and its captions."""

    def __init__(self, recalled: Recollection, memory: Memory) -> None:
        self.recalled, self.memory, self.settings = recalled, memory, memory.settings
        self.vectors = recalled.photo.views
        self.cosines = self.vectors @ memory.vocabulary.vectors.T  # (1 + regions, vocabulary)
        self._log_totals = (self.cosines / memory.temperature).logsumexp(1)
        self.parts = slice(min(1, len(self.vectors) - 1), None)  # the regions, or the whole if there are none
        retrieved = [entry.entities for entry in recalled.retrieved]
        self.wide, self.near = map(memory.noun_shares, (retrieved, retrieved[: self.settings.near_captions]))
        self.said: Counter[str] = Counter()
        self._nouns: dict[str, Signals] = {}

    def among(self, candidates: Sequence[Sequence[str]]) -> "Evidence":
        """Return the evidence with that of some candidate captions, each given as its nouns."""
        evidence = copy.copy(self)
        evidence.said = self.memory.noun_shares(candidates)
        return evidence

    def fit(self, words: torch.Tensor) -> tuple[float, float, float]:
        """Return the log share of words (n, width) in the whole and in their best region, and their best cosine."""
        cosines = self.vectors @ words.T
        shares = (cosines / self.memory.temperature).logsumexp(1) - self._log_totals
        shares = shares.clamp(self.settings.least_log_share, 0)
        return float(shares[0]), float(shares[self.parts].max()), float(cosines[self.parts].max())

    def photo_signals(self) -> Signals:
        """Return how near the nearest captions are, which is far for an image unlike the datastore's."""
        nearest = self.recalled.cosines[: self.settings.near_captions]
        return {"nearness": sum(nearest) / max(1, len(nearest))}

    @cached_property
    def familiarity(self) -> float:
        """How well the nearest captions fit the photo, from 0 for unrelated ones to 1 for true ones."""
        photo, rows = self.recalled.photo, self.recalled.rows[: self.settings.near_captions]
        nearness = self.photo_signals()["nearness"]
        if photo.query is not None and rows:  # those cosines are the retrieval encoder's, on another scale
            nearness = float((self.memory.captions.features_of(torch.tensor(rows)) @ photo.vector).mean())
        score = self.memory.encoder.calibration.score_scale * nearness
        return min(1.0, max(0.0, (score - UNRELATED_SCORE) / (TRUE_PAIR_SCORE - UNRELATED_SCORE)))

    def noun_signals(self, noun: str) -> Signals:
        """Return how many retrieved captions and candidates name a noun, and its fit to the photo and its parts."""
        if noun not in self._nouns:
            self._nouns[noun] = self._noun_signals(noun)
        return self._nouns[noun] | {"candidate_share": self.said[self.memory.object_of(noun) or noun]}

    def _noun_signals(self, noun: str) -> Signals:
        name, vocabulary = self.memory.object_of(noun) or noun, self.memory.vocabulary
        vector = vocabulary[[vocabulary.terms.lookup(noun) or vocabulary.terms.lookup(name) or noun]][0]
        words = _words_for_objects(vocabulary).get(self.memory.object_of(noun) or "")
        in_whole, in_region, region_cosine = self.fit(vocabulary.vectors[words] if words else vector[None])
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

    def unfitted_chance(self, noun: str) -> float:
        """Return a noun's chance by the `noun_weights`, or without those its share of the retrieved captions."""
        name = self.memory.object_of(noun) or noun
        if not self.settings.noun_weights:
            return self.wide[name]
        # A noun that most of the datastore has is retrieved for any photo, so only its lift above that counts.
        lift: float = self.wide[name] - self.memory.usual_noun_shares[name]
        lift = min(lift, lift * self.familiarity)  # captions that are far from the photo vouch for nothing
        for_region, for_whole, for_lift, bias = self.settings.noun_weights
        for_share = for_region if len(self.vectors) > 1 else for_whole
        return chance_of(for_share * self.noun_signals(noun)["region_log_share"] + for_lift * lift + bias)

    def subject_signals(self, names: Collection[str]) -> Signals:
        """Return what share of their best regions a caption's known nouns have: all of them, and the most seen."""
        shares = [self.noun_signals(name)["region_log_share"] for name in names if self.memory.nouns.lookup(name)]
        return {"all_log_share": sum(shares), "subject_share": max(map(math.exp, shares), default=0.0)}

    def possible_objects(self) -> dict[str, Signals]:
        """Return the signals of each COCO class that a retrieved caption or a region of the photo suggests."""
        classes = filter(self.memory.object_of, OBJECTS.forms)
        known = (name for name in classes if self.wide[name] or self.memory.vocabulary.terms.lookup(name))
        signals, least = {name: self.noun_signals(name) for name in known}, self.settings.least_tag_log_share
        return {name: own for name, own in signals.items() if own["wide_share"] or own["region_log_share"] > least}
