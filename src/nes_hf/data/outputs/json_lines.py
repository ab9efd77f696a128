"""JSON Lines: in a file, or as the metadata of an image folder."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from nes_hf.data.destinations import set_aside
from nes_hf.data.outputs.base import LineOutput, Output, Row, encode_text
from nes_hf.modeling.errors import NesError

_ROW_START = b'{"file_name": '


def print_rows(rows: Iterable[Row]) -> None:
    """Write rows to standard output, with the letters of any language as they are where it takes UTF-8."""
    is_plain = (sys.stdout.encoding or "").lower() != "utf-8"
    for line in (json.dumps(row, ensure_ascii=is_plain) for row in rows):
        shown = (
            line if line.isprintable() else "".join(one if one.isprintable() else json.dumps(one)[1:-1] for one in line)
        )
        sys.stdout.write(shown + "\n")


class JsonLines(LineOutput):
    """A JSON object a line."""

    endings: tuple[str, ...] = (".jsonl", ".ndjson")

    def _parse(self, content: bytes) -> list[tuple[bytes, str | None, Row]]:
        pieces: list[tuple[bytes, str | None, Row]] = []
        for number, line in enumerate(content.splitlines(keepends=True), 1):
            try:
                row = json.loads(text) if (text := line.decode("utf-8-sig").strip()) else {}
                pieces.append((line, str(row["file_name"]) if "file_name" in row.keys() else None, row))  # noqa: SIM118
            except (ValueError, AttributeError, RecursionError):
                raise self._unreadable(f"line {number} is not a JSON object in UTF-8") from None
        rows = [row for _, _, row in pieces if row]
        if rows and not self.is_ours and not any("rejected_entities" in row for row in rows):
            raise self._unreadable("its rows have other keys")
        return pieces

    def _render(self, rows: Sequence[Row], opening: bytes) -> bytes:
        return encode_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))

    def repair(self, written: Sequence[Row]) -> None:
        """Finish a row that was cut short or, if its rest is not known, move it to a file of its own."""
        super().repair(written)
        head, line_end, tail = self._content().rpartition(b"\n")
        unfinished = tail and _ROW_START.startswith(tail[: len(_ROW_START)]) and b"}" not in tail.rstrip()[-1:]
        if unfinished and (head or self.is_ours) and self._keys_in(head) is not None:
            set_aside(self.path, tail, f"The unfinished last line of {self.path}")
            os.truncate(self.path, len(head + line_end))

    def rows(self) -> list[Row]:
        """Return every row, in order."""
        self.repair([])
        return [row for _, _, row in self._parse(self._content()) if row]


class Metadata(JsonLines):
    """The metadata.jsonl by which `datasets` loads a folder of photos."""

    endings = ("metadata.jsonl",)
    needs_files = True
    drops_missing_photos = True  # one row without its photo would keep the whole folder from loading

    @classmethod
    def open(cls, path: Path | None, sources: Sequence[Path]) -> Output:
        """Return the file at `path`, or else one in the folder of photos. File names start from its folder."""
        path = path or super().open(Path(), sources).root / "metadata.jsonl"
        return cls(path, Path(os.path.abspath(path.parent)))

    def conflicts(self, file_names: Sequence[str]) -> dict[str, str]:
        """Refuse photos outside the file's folder."""
        if any(name.startswith("../") for name in file_names):
            raise NesError(f"`datasets` needs {self.path} in the folder of the photos, or above it.")
        return {}
