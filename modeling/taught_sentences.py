"""Taught sentences: whether a photo is of their domain, and which of them it supports."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from .ngrams import Rarity, count_ngrams
from .selection import agreement
from .terms import TermList, words_of
from .wording import FUNCTION_WORDS

RETRIEVED = 150
SOFTNESS = 2.0  # the temperature of their weights, as a multiple of the encoder's own
NEAREST = 3  # sentences and everyday captions, whose cosines are compared
DOMAIN_LEAD = -2.0  # in logits: how the nearest sentences may trail the everyday captions on a photo of their domain
OWN_LEAD = 2.0  # in logits: the lead over captions and names by which a sentence needs no other to agree with it
LEAST_SUPPORT, LEAST_LIFT = 0.25, 0.05
AGREED = 0.5  # the share of the neighbours' weight that has a name, for the photo to show it
FRAMES = frozenset(("photo", "photograph", "picture", "image", "here"))  # which say nothing of a photo


class Neighbours(NamedTuple):
    """The sentences nearest to a photo, with their cosines and their weights, which sum to 1."""

    rows: list[int]
    texts: list[str]
    cosines: list[float]
    weights: list[float]


def nearness(cosines: Sequence[float]) -> float:
    """Return the mean of the few highest cosines."""
    highest = sorted(cosines)[-NEAREST:]
    return sum(highest) / max(1, len(highest))


def _weight_shares(neighbours: Neighbours, find: Callable[[str], Sequence[str]]) -> dict[str, float]:
    """The weight of the sentences in which `find` finds each word or name."""
    shares: dict[str, float] = {}
    for text, weight in zip(neighbours.texts, neighbours.weights, strict=True):
        for found in set(find(text)):
            shares[found] = shares.get(found, 0.0) + weight
    return shares


def agreed_names(neighbours: Neighbours, names: TermList) -> set[str]:
    """Return the names that most of a photo's nearest sentences have."""
    return {name for name, share in _weight_shares(neighbours, names.find).items() if share >= AGREED}


@dataclass(eq=False)
class TaughtSentences:
    """Distinct sentences, with how often each was given, their vectors and their hubness."""

    counts: dict[str, int]
    vectors: torch.Tensor  # (sentences, width)
    hubness: torch.Tensor  # (sentences,)

    @cached_property
    def texts(self) -> list[str]:
        """The sentences, by row."""
        return list(self.counts)

    @cached_property
    def _sample(self) -> list[list[str]]:
        return [words_of(text) for text in self.texts[:: len(self.texts) // 5000 + 1]]

    @cached_property
    def _rarity(self) -> Rarity:
        return Rarity(map(count_ngrams, self._sample))

    @cached_property
    def _word_counts(self) -> Counter[str]:
        return Counter(word for words in self._sample for word in set(words))

    @cached_property
    def _log_counts(self) -> torch.Tensor:
        return torch.tensor(list(self.counts.values())).log()

    def retrieve(self, photo: torch.Tensor, temperature: float) -> Neighbours:
        """Return the sentences nearest to a photo's features. One that was given more often weighs more."""
        cosines = self.vectors @ photo
        scores, rows = (cosines - self.hubness).topk(min(RETRIEVED, len(cosines)))
        weights = (scores / (SOFTNESS * temperature) + self._log_counts[rows]).softmax(0)
        texts = [self.texts[row] for row in rows.tolist()]
        return Neighbours(rows.tolist(), texts, cosines[rows].tolist(), weights.tolist())

    def by_agreement(self, candidates: Sequence[str], neighbours: Neighbours) -> list[str]:
        """Return the candidates in the order of their agreement with the neighbours."""
        copies = [self.counts[text] for text in neighbours.texts]
        scores = agreement(candidates, neighbours.texts, self._rarity, neighbours.weights, copies)
        return [text for _, text in sorted(zip(scores, candidates, strict=True), key=lambda pair: -pair[0])]

    def support(self, candidates: Sequence[str], neighbours: Neighbours, names: TermList) -> dict[str, float]:
        """Return the candidates whose details the photo's other neighbours share, more than any sentences would.

        A sentence that was retrieved for its name alone fails this, since others with that name say other things.
        """
        weights, supported = dict(zip(neighbours.texts, neighbours.weights, strict=True)), {}
        shares = _weight_shares(neighbours, words_of)
        for text in candidates:
            named = {word for _, start, end in names.mentions(text) for word in words_of(text[start:end])}
            if details := set(words_of(text)) - FUNCTION_WORDS - FRAMES - named:
                share = sum(shares.get(word, 0.0) for word in details) / len(details)
                share -= weights.get(text, 0.0) / self.counts.get(text, 1)  # its other copies do count
                usual = sum(self._word_counts[word] for word in details) / len(details) / len(self._sample)
                if share >= max(LEAST_SUPPORT, usual + LEAST_LIFT):
                    supported[text] = share
        return supported
