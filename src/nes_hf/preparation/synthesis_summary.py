"""How good a set of synthetic images is: Table 11 of the NES paper, a histogram, and the best and worst."""

from typing import Any

import numpy as np

from nes_hf.data.contact_sheets import write_sheet
from nes_hf.data.prepared import PreparedData
from nes_hf.modeling.errors import require
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.storage import replacing, write_json

SHOWN = 12  # of the best, and of the worst
HIGH, USABLE = 0.8, 0.6  # Table 11's two thresholds


def write_summary(shards: PreparedData) -> dict[str, Any]:
    """Write the figures, the histogram and the sheet into the folder's `summary/`, and return the figures."""
    rows = shards.read(["caption", "clip_score", "blanked", "thumbnail"]).to_pylist()
    kept = sorted((row for row in rows if not row["blanked"]), key=lambda row: -row["clip_score"])
    summary: dict[str, Any] = {
        "images": len(rows),
        "blanked": len(rows) - len(kept),
        "shards_left": len(shards.missing()),
    }
    folder = shards.folder / "summary"
    if kept:
        scores = np.array([row["clip_score"] for row in kept])
        figures = {"mean": scores.mean(), "min": scores.min(), "max": scores.max()}
        figures |= {
            "percent_high": (scores > HIGH).sum() / len(rows),
            "percent_usable": (scores >= USABLE).sum() / len(rows),
        }
        summary |= {name: round(100 * float(value), 1) for name, value in figures.items()}

        pictured = [row for row in kept if row["thumbnail"]]
        shown = pictured[:SHOWN] + pictured[SHOWN:][-SHOWN:]
        cells = [(load_photo(row["thumbnail"]["bytes"]), f"{row['clip_score']:.2f} {row['caption']}") for row in shown]
        write_sheet(folder / "best_and_worst.jpg", cells)

        figure = require("matplotlib.figure", "plots").Figure(figsize=(6, 3), layout="constrained")
        axes = figure.subplots(subplot_kw={"xlabel": "CLIPScore", "ylabel": "images"})
        axes.hist(scores, bins=50, range=(0, 1))
        axes.axvline(USABLE, color="black", linestyle="--")
        with replacing(folder / "histogram.png") as draft:
            figure.savefig(draft, format="png")
    write_json(folder / "summary.json", summary)
    return summary
