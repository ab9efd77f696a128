"""Metrics kept as sums over images, which is what a paired bootstrap resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

Formula = Callable[[np.ndarray], np.ndarray]  # from sums (..., columns) to the metric
Interval = tuple[float, float]


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / np.maximum(sums[..., 1], 1e-12)


@dataclass
class Tally:
    """Metrics by name, each as rows for the images and a formula on their sums."""

    metrics: dict[str, tuple[np.ndarray, Formula]] = field(default_factory=dict)

    @classmethod
    def pooled(cls, tallies: Sequence["Tally"]) -> "Tally":
        """Return one tally of several seeds on the same images, so that an image is resampled with all its seeds."""
        first = tallies[0].metrics
        return cls({name: (np.mean([one.metrics[name][0] for one in tallies], 0), first[name][1]) for name in first})

    def add_ratio(self, name: str, counts: ArrayLike, totals: ArrayLike = 1) -> None:
        """Add the sum of `counts` over that of `totals`, which without `totals` is a mean."""
        self.metrics[name] = (np.stack(np.broadcast_arrays(counts, totals), -1).astype(float), _ratio)

    def scores(self) -> dict[str, float]:
        """Return each metric, times 100."""
        return {name: 100 * float(formula(rows.sum(0))) for name, (rows, formula) in self.metrics.items()}

    def counts(self) -> dict[str, list[list[float]]]:
        """Return each metric's rows as plain lists."""
        return {name: rows.tolist() for name, (rows, _) in self.metrics.items()}

    def sample_sizes(self) -> dict[str, int]:
        """Return what each ratio is out of."""
        return {name: int(rows[:, 1].sum()) for name, (rows, formula) in self.metrics.items() if formula is _ratio}

    def resample(self, name: str, samples: int = 1000, seed: int = 0) -> np.ndarray:
        """Return the metric on images drawn with replacement; one seed gives every system the same draws."""
        rows, formula = self.metrics[name]
        random = np.random.default_rng(seed)
        draws = (np.bincount(random.integers(len(rows), size=len(rows)), minlength=len(rows)) for _ in range(samples))
        return 100 * formula(np.stack([weights @ rows for weights in draws]))


def interval(values: np.ndarray) -> Interval:
    """Return the range of the middle 95% of the values."""
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """Return the chance that a positive outscores a negative, with ties as halves."""
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / 2 / len(ordered))
