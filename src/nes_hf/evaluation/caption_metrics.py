"""BLEU, ROUGE-L and CIDEr-D with the values of the official COCO scorers, kept per image for the bootstrap."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU

from nes_hf.modeling.terms import ORDERS, Rarity, count_ngrams, length_penalty

Tokens = list[str]
ROUGE_BETA = 1.2


def bleu_counts(said: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> np.ndarray:
    """Return (images, 10): matches and n-grams for each order, the length, and the nearest reference's."""
    scorer = BLEU(tokenize="none", effective_order=True)
    scores = (
        scorer.sentence_score(" ".join(words), [" ".join(other) for other in others])
        for words, others in zip(said, references, strict=True)
    )
    return np.array([[*score.counts, *score.totals, score.sys_len, score.ref_len] for score in scores], dtype=float)


def bleu(sums: np.ndarray, order: int) -> np.ndarray:
    """Return corpus BLEU from summed `bleu_counts`, (..., 10). The tiny terms are the official scorer's."""
    precisions = (sums[..., :order] + 1e-15) / (sums[..., 4 : 4 + order] + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - sums[..., 9] / (sums[..., 8] + 1e-9)))
    return brevity * precisions.prod(-1) ** (1 / order)


def rouge_l(said: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Return COCO's ROUGE-L for each image, whose best precision and recall may be of different references."""
    scores = []
    for words, others in zip(said, references, strict=True):
        common = [LCSseq.similarity(words, other) for other in others]
        precision = max(common) / max(1, len(words))
        recall = max(length / max(1, len(other)) for length, other in zip(common, others, strict=True))
        scores.append(precision and (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision))
    return scores


def cider(said: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> list[float]:
    """Return CIDEr-D for each image, with n-grams weighted by their rarity among these references."""
    counted = [[count_ngrams(other) for other in others] for others in references]
    rarity = Rarity((gram for counts in image_counts for gram in counts) for image_counts in counted)
    scores = []
    for words, others, reference_counts in zip(said, references, counted, strict=True):
        vector, norms = rarity.weigh(count_ngrams(words))
        total = 0.0
        for other, counts in zip(others, reference_counts, strict=True):
            theirs, their_norms = rarity.weigh(counts)
            overlap = sum(
                min(value, theirs[gram]) * theirs[gram] / (norms[len(gram)] * their_norms[len(gram)])
                for gram, value in vector.items()
                if gram in theirs
            )
            total += overlap * length_penalty(len(words) - len(other))
        scores.append(10 * total / len(ORDERS) / len(others))
    return scores
