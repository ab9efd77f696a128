"""Varied entity prompts, and what counts for or against a candidate's wording."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from .entities import Reading, count_votes
from .ngrams import Gram, Rarity, count_ngrams, length_penalty
from .terms import TermList, words_of

COLOURS = frozenset("red blue green yellow white black brown orange pink purple gray grey silver".split())  # noqa: SIM905


def varied_prompts(reading: Reading, most: int, retrieved: int, denied: Sequence[str] = ()) -> list[list[str]]:
    """Return up to `most` lists: the kept entities, none, and those that retrieved captions name most."""
    voted = [name for name, _ in count_votes(reading.retrieved[:retrieved]).most_common() if name not in denied]
    prompts = [list(reading.kept), [], voted[:2], voted[:3], voted[:1], voted[1:3], voted[:4], voted[:4:3], voted[2:4]]
    distinct: dict[frozenset[str], list[str]] = {}
    for prompt in prompts:
        distinct.setdefault(frozenset(prompt), prompt)
    return list(distinct.values())[: max(1, most)]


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
        for colour in COLOURS.intersection(words_of(text))
    )
    return min(shares, default=0.0)
