"""How far a candidate's wording agrees with the retrieved captions, and with itself."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from .language import Language
from .terms import Gram, Rarity, TermList, count_ngrams, length_penalty, words_of


def consensus(
    candidates: Sequence[str],
    retrieved: Sequence[str],
    rarity: Rarity,
    weights: Sequence[float] = (),
    copies: Sequence[int] = (),
) -> list[float]:
    """Return each candidate's CIDEr against the retrieved captions, up to a factor.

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
    return [score / max(sum(weights), 1e-9) ** 2 for score in scores]


def shares_of_best(scores: Sequence[float]) -> list[float]:
    """Return each candidate's `consensus` as a share of the best."""
    best = max(scores, default=0.0)
    return [score / best if best > 1e-12 else 0.0 for score in scores]


def repeats_noun(text: str, nouns: TermList, language: Language) -> bool:
    """Return whether a text names one thing twice."""
    things = [mention.term for mention in language.heads(nouns.mentions(text))]
    return len(set(things)) < len(things)


def colour_support(text: str, retrieved: Sequence[Collection[str]], language: Language) -> float:
    """Return the share of retrieved captions, given as words, with the text's least named colour; 0 if it has none."""
    shares = (
        sum(colour in words for words in retrieved) / max(1, len(retrieved))
        for colour in language.colours.intersection(words_of(text))
    )
    return min(shares, default=0.0)
