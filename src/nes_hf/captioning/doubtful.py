"""The list of photos that got no sidecar, since their captions were under the least confidence."""

from collections.abc import Iterable
from pathlib import Path

from nes_hf.data.destinations import set_aside
from nes_hf.data.outputs import Csv, Row
from nes_hf.modeling.storage import checksum, read_json, write_json

LIST_NAME = "doubtful.csv"


def list_doubtful(folder: Path, rows: Iterable[Row]) -> Path | None:
    """Write the list anew, least sure first, and return its path. With no such photo, remove our earlier list."""
    path, note = folder / LIST_NAME, folder / f".{LIST_NAME}.crc"
    rows = sorted(rows, key=lambda row: row["confidence"])
    is_ours = path.exists() and note.exists() and read_json(note) == checksum(path)
    if rows and path.exists() and not is_ours:
        set_aside(path, path.read_bytes(), f"The earlier {LIST_NAME}")
    if rows or is_ours:
        path.unlink(missing_ok=True)
        note.unlink(missing_ok=True)
    if not rows:
        return None
    Csv(path).add([{name: row[name] for name in ("file_name", "caption", "confidence")} for row in rows])
    write_json(note, checksum(path))
    return path
