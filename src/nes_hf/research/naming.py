"""How often captions name their photo's subject, for photos that have a label and no references."""

from collections.abc import Sequence
from pathlib import Path

from nes_hf.evaluation.running import predict_encodings
from nes_hf.evaluation.tally import Tally
from nes_hf.modeling.constraints import holds
from nes_hf.modeling.storage import read_json
from nes_hf.writers.base import Captioner


def _has_any(caption: str, names: Sequence[str]) -> bool:
    return any(holds(caption, name + ending) for name in names for ending in ("", "s", "es"))


def tally_named(captioner: Captioner, labels: str | Path, images: str | Path, **options: object) -> Tally:
    """Return the share of captions with one of their photo's `names`, and with at least a broader word."""
    known = read_json(Path(labels))
    photos, tally, exact, named = [Path(images, name) for name in known], Tally(), [], []
    rows = predict_encodings(captioner, captioner.encode_photos(photos, []), photos, **options)
    for row, label in zip(rows, known.values(), strict=True):
        exact.append(_has_any(row["caption"], label["names"]))
        looser = [*(name.split()[-1] for name in label["names"]), *label["broader"]]
        named.append(exact[-1] or _has_any(row["caption"], looser))
    tally.add_ratio("named", named)
    tally.add_ratio("exact", exact)
    return tally
