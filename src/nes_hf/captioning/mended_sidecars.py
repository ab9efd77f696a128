"""Putting mended captions into the sidecars that they were read from."""

import io
import json
import stat
from collections.abc import Sequence
from pathlib import Path

from nes_hf.data.captions import Source
from nes_hf.data.captions.folders import METADATA_FILES, sidecar_of, sidecar_texts
from nes_hf.data.captions.records import Fail, as_read
from nes_hf.data.destinations import check_writable, set_aside
from nes_hf.data.outputs import Row
from nes_hf.data.outputs.base import append_bytes
from nes_hf.data.photo_shards import is_sharded
from nes_hf.data.xmp.packet import Packet
from nes_hf.data.xmp.sidecar import Sidecar
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing

BACKUP = "sidecars.jsonl"


class MendedSidecars:
    """Rewrites each sidecar whose captions a row mends, after adding all its captions to the run's one backup."""

    def __init__(self, source: Source, images: str | Path | None, fail: Fail) -> None:
        has_table = any((source.path / name).is_file() for name in METADATA_FILES)
        if images or has_table or not source.path.is_dir() or is_sharded(source.name):
            raise NesError(
                "--in-place rewrites the .txt, .caption or .xmp files beside the photos of a folder. "
                "For any other captions, take the column `mended` from the output."
            )
        check_writable(source.path)
        self.source, self.fail = source, fail
        self._mended: dict[str, dict[str, str]] = {}
        self._backup: Path | None = None

    def _keep(self, file_name: str, captions: Sequence[str]) -> None:
        lines = b"".join(json.dumps({"file_name": file_name, "caption": text}).encode() + b"\n" for text in captions)
        if self._backup:
            return append_bytes(self._backup, lines)
        self._backup = set_aside(self.source.path / BACKUP, lines, "The text of mended sidecars")

    def _text_file(self, path: Path, new: dict[str, str]) -> bytes:
        """The file with its own encoding and line endings. A line that is mended to nothing goes."""
        with io.TextIOWrapper(path.open("rb"), self.source.encoding, newline="") as file:
            content = file.read()
        mark, content = "\ufeff" * content.startswith("\ufeff"), content.removeprefix("\ufeff")
        is_one = len(sidecar_texts(path, self.source)) == 1
        pieces, end = [], "\r\n" if "\r\n" in content else "\n"
        for piece in [content] if is_one else io.StringIO(content, newline=""):
            mended = new.get(piece.replace("\r\n", "\n").strip())
            pieces.append(
                piece if mended is None else mended and piece.replace(piece.strip(), mended.replace("\n", end))
            )
        return (mark + "".join(pieces)).encode(self.source.encoding)

    def _rewrite(self, file_name: str, mended: dict[str, str]) -> bool:
        photo = self.source.path / file_name
        if not (path := sidecar_of(photo)):
            return False
        texts = [text.strip() for text in sidecar_texts(path, self.source, photo)]
        if not (new := {text: mended[read] for text in texts if (read := as_read(text, self.source)) in mended}):
            return False
        if not any(new.get(text, text) for text in texts):
            raise NesError("Nothing would be left of its caption.")
        if path.is_symlink() or not path.stat().st_mode & stat.S_IWUSR:
            raise NesError(f"{path.name} is {'a link' if path.is_symlink() else 'read-only'}.")
        if path.suffix.lower() == ".xmp":
            if not (sidecar := Sidecar(photo, Packet(path))).caption:
                raise NesError("The caption stands in the photo itself.")
            sidecar.set_caption(*new.values())
            content = sidecar.to_bytes()
        else:
            content = self._text_file(path, new)
        self._keep(file_name, texts)
        with replacing(path) as draft:
            draft.write_bytes(content)
        return True

    def add(self, rows: list[Row]) -> None:
        """Take note of the rows that mend a caption."""
        for row in (row for row in rows if row.get("doubtful") and row.keys() >= {"file_name", "caption", "mended"}):
            self._mended.setdefault(row["file_name"], {})[row["caption"]] = row["mended"]

    def rewrite(self) -> int:
        """Rewrite the sidecars that still hold those captions, and return how many."""
        count = 0
        for file_name, mended in self._mended.items():
            try:
                count += self._rewrite(file_name, mended)
            except (NesError, OSError, UnicodeError) as error:
                self.fail(file_name, f"Its sidecar was not mended. {error}")
        return count
