"""Systems side by side, each against the first, with 95% paired-bootstrap intervals."""

from collections.abc import Sequence
from html import escape
from typing import Any

from nes_hf.evaluation.tally import Tally, interval
from nes_hf.modeling.errors import printable

Comparison = dict[str, dict[str, dict[str, Any]]]  # system, metric, then score, interval and difference
HEADLINE = (
    *("bleu4", "rouge_l", "cider", "clip_score", "chair_s", "chair_i", "recall", "retrieval_share", "misled"),
    *("named", "exact"),
    *("masked_chair_s", "p_at_5", "ndcg_at_5", "masked_object", "gender_error", "masked_gender_error", "attribution"),
)


def compare(systems: dict[str, Tally], metrics: Sequence[str] = HEADLINE) -> Comparison:
    """Return each system's scores and its differences from the first. All are of the same images, in order."""
    first = next(iter(systems.values()))
    shared = [name for name in metrics if all(name in tally.metrics for tally in systems.values())]
    base, base_draws = first.scores(), {name: first.resample(name) for name in shared}
    comparison: Comparison = {}
    for label, tally in systems.items():
        scores, comparison[label] = tally.scores(), {}
        for name in shared:
            draws = tally.resample(name)
            cell = comparison[label][name] = {"score": scores[name], "interval": interval(draws)}
            if tally is not first:
                cell |= {
                    "difference": scores[name] - base[name],
                    "difference_interval": interval(draws - base_draws[name]),
                }
    return comparison


def _cell(cell: dict[str, Any]) -> str:
    if "difference" not in cell:
        return "{:.1f} [{:.1f}, {:.1f}]".format(cell["score"], *cell["interval"])
    return "{:.1f} ({:+.1f}, {:+.1f})".format(cell["score"], *cell["difference_interval"])


def table_rows(comparison: Comparison) -> list[list[str]]:
    """Return a table, with the first system's interval in square brackets and differences' in round ones."""
    metrics = list(next(iter(comparison.values())))
    return [
        ["system", *metrics],
        *([label, *(_cell(cells[name]) for name in metrics)] for label, cells in comparison.items()),
    ]


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """Return rows as a Markdown table, the first as its header."""
    header, *body = ([escape(printable(cell), quote=False).replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
