"""A text file beside each photo."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from nes_hf.data.destinations import check_writable, set_aside
from nes_hf.data.outputs.base import Output, Row
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing


class Sidecars(Output):
    """A .txt beside each photo. `path` is the folder that file names are relative to."""

    needs_files = True
    holds_one_run = False

    @classmethod
    def open(cls, path: Path | None, sources: Sequence[Path]) -> Output:
        """Return the sidecars in the deepest folder that holds all the photos."""
        if path:
            raise NesError("--format txt writes beside each photo, so it takes no --output.")
        folder = Path(os.path.commonpath([os.path.abspath(item if item.is_dir() else item.parent) for item in sources]))
        return cls(folder, folder)

    def hidden_file(self, ending: str) -> Path:
        """Return a path inside the folder."""
        return self.path / f".sidecars.{ending}"

    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""
        return (self.path / file_name).with_suffix(".txt")

    def conflicts(self, file_names: Sequence[str]) -> dict[str, str]:
        """Return the photos whose sidecar would be another's, as with a.jpg and a.png."""
        owners = {self.target(name): name for name in reversed(file_names)}
        for folder in {target.parent for target in owners}:
            check_writable(folder)
        taken = {name: owners[self.target(name)] for name in file_names}
        return {name: f"Its .txt would be that of {owner}." for name, owner in taken.items() if owner != name}

    def as_stored(self, row: Row) -> Row:
        """Return the row's caption as its file holds it."""
        return {"caption": row["caption"] + "\n"}

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the sidecars that these photos have."""
        found = (name for name in file_names if os.path.isfile(self.target(name)))
        return {name: {"caption": self.target(name).read_text("utf-8", "surrogateescape")} for name in found}

    def add(self, rows: Sequence[Row]) -> None:
        """Write each caption, unless its file has appeared in the meantime."""
        for row in rows:
            if not os.path.lexists(self.target(row["file_name"])):
                with replacing(self.target(row["file_name"])) as draft:
                    draft.write_text(row["caption"] + "\n", encoding="utf-8")

    def remove(self, keys: Collection[str]) -> None:
        """Delete these photos' sidecars."""
        for name in keys:
            self.target(name).unlink(missing_ok=True)

    def clear(self, written: Sequence[Row], file_names: Collection[str]) -> None:
        """Delete these photos' sidecars, after copying those that the user wrote or edited into one file."""
        ours, present = {row["file_name"]: self.as_stored(row) for row in written}, self.read(file_names)
        if edited := [{"file_name": name} | row for name, row in present.items() if ours.get(name) != row]:
            lines = "".join(json.dumps(row) + "\n" for row in edited)
            set_aside(self.path / "sidecars.jsonl", lines.encode(), f"The text of {len(edited)} replaced sidecars")
        self.remove(present)
