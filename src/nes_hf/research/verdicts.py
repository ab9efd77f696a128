"""A verdict on each of a paper's claims, from the paired difference between two rows of a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nes_hf.evaluation.comparison import compare
from nes_hf.evaluation.tally import Interval, Tally

CONFIRMED, NOT_CONFIRMED, CONTRADICTED, NOT_TESTABLE = "confirmed", "not confirmed", "contradicted", "not testable here"
HEADER = ("claim", "the paper", "ours", "how our setting differs", "verdict")


class Verdict(NamedTuple):
    """A claim as the plan gives it, the verdict, and the figures behind that."""

    claim: dict[str, Any]
    verdict: str
    scores: tuple[float, ...] = ()  # of the row, and of the one that it is held against
    interval: Interval | None = None
    by_seed: Sequence[float] = ()

    @property
    def cells(self) -> list[str]:
        """Its row of the table."""
        ours = "{:.1f} against {:.1f} ({:+.1f}, {:+.1f})".format(*self.scores, *self.interval) if self.interval else ""
        ours += f"; by seed {', '.join(f'{one:+.1f}' for one in self.by_seed)}" * (len(self.by_seed) > 1)
        return [self.claim["claim"], self.claim["paper"], ours, self.claim["differs"], self.verdict]


def verdict_of(interval: Interval, by_seed: Sequence[float], expected: str, margin: float = 0.0) -> str:
    """Return the verdict on a difference that is `expected` to be higher or lower than 0, give or take a margin.

    Either verdict needs the whole interval and every seed on its side.
    """
    gains = [(value if expected == "higher" else -value) + margin for value in (*interval, *by_seed)]
    return CONFIRMED if min(gains) > 0 else CONTRADICTED if max(gains) < 0 else NOT_CONFIRMED


def judge_claim(claim: dict[str, Any], row: Sequence[Tally], against: Sequence[Tally]) -> Verdict:
    """Return the verdict on a claim, from each seed's tally of its two rows."""
    metric = claim["metric"]
    theirs, ours = (
        cells[metric]
        for cells in compare({"against": Tally.pooled(against), "row": Tally.pooled(row)}, [metric]).values()
    )
    pairs = zip(row, against, strict=True) if len(row) == len(against) else ()
    by_seed = [own.scores()[metric] - other.scores()[metric] for own, other in pairs]
    verdict = verdict_of(ours["difference_interval"], by_seed, claim["expected"], claim.get("margin", 0.0))
    return Verdict(claim, verdict, (ours["score"], theirs["score"]), ours["difference_interval"], by_seed)
