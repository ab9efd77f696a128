"""The n-gram weights of CIDEr, shared by the metric and by the choice among candidates."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

ORDERS = (1, 2, 3, 4)
LENGTH_DEVIATION = 6.0

Gram = tuple[str, ...]


def count_ngrams(words: Sequence[str]) -> Counter[Gram]:
    """Return how often each run of one to four words occurs."""
    return Counter(tuple(words[start : start + n]) for n in ORDERS for start in range(len(words) - n + 1))


def length_penalty(difference: float) -> float:
    """Return CIDEr-D's factor for a difference in length."""
    return math.exp(-(difference**2) / (2 * LENGTH_DEVIATION**2))


class Rarity:
    """Inverse document frequencies of n-grams."""

    def __init__(self, documents: Iterable[Iterable[Gram]]) -> None:
        counts: Counter[Gram] = Counter()
        total = 0
        for document in documents:
            counts.update(set(document))
            total += 1
        self.unseen = math.log(max(total, 1))
        self.weights = {gram: self.unseen - math.log(count) for gram, count in counts.items() if count > 1}

    def weigh(self, counts: Counter[Gram]) -> tuple[dict[Gram, float], list[float]]:
        """Return the TF-IDF vector, and its norm within each order, indexed by n."""
        weights, unseen, squares = self.weights, self.unseen, [0.0] * (len(ORDERS) + 1)
        vector = {gram: count * weights.get(gram, unseen) for gram, count in counts.items()}
        for gram, value in vector.items():
            squares[len(gram)] += value * value
        return vector, [math.sqrt(square) or 1.0 for square in squares]
