"""A file beside each photo: what all such outputs share, and the text files of a training set."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nes_hf.data.destinations import check_writable, set_aside
from nes_hf.data.folders import PICTURE_ENDINGS
from nes_hf.data.outputs.base import Output, Row, append_bytes
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing

EXISTING = ("skip", "append", "prepend", "replace")
_MARK = "\ufeff"


def joined(existing: str, caption: str, how: str) -> str:
    """Return an existing text with a caption after or before it, on the same line and only once."""
    if caption in existing:
        return existing
    first, second = (existing, caption) if how == "append" else (caption, existing)
    return first + (" " if first.endswith((".", "!", "?", ",", ";")) else ", ") * bool(existing) + second


def without(text: str, caption: str) -> str:
    """Return a text without a caption that `joined` put into it."""
    return re.sub(rf"^{re.escape(caption)}(?:,? )?|(?:,? )?{re.escape(caption)}", "", text, count=1)


class BesidePhotos(Output):
    """An output with a file for each photo. `path` is the folder that file names are relative to."""

    needs_files = True
    holds_one_run = False
    leaves_out_doubtful = True
    existing = "skip"
    _backup: Path | None = None

    @classmethod
    def open(cls, path: Path | None, sources: Sequence[Path]) -> Output:
        """Return the sidecars in the deepest folder that holds all the photos."""
        if path:
            raise NesError("This format writes beside each photo, so it takes no --output.")
        folder = Path(os.path.commonpath([os.path.abspath(item if item.is_dir() else item.parent) for item in sources]))
        return cls(folder, folder)

    def configure(self, extension: str | None = None, existing: str | None = None) -> None:
        """Take what is to be done with a caption that is there."""
        super().configure(extension)
        if existing not in (None, *EXISTING):
            raise NesError(f"Unknown --existing {existing!r}. Choose from: {', '.join(EXISTING)}.")
        self.existing = existing or "skip"

    @abstractmethod
    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""

    @abstractmethod
    def check_sidecar(self, path: Path) -> None:
        """Refuse an existing sidecar that cannot be added to."""

    def conflicts(self, file_names: Sequence[str]) -> dict[str, str]:
        """Return the photos whose sidecar would be another's, as with a.jpg and a.png, or cannot be added to."""
        owners, refused = {self.target(name): name for name in reversed(file_names)}, {}
        for folder in {target.parent for target in owners}:
            check_writable(folder)
        for name in file_names:
            try:
                if (owner := owners[target := self.target(name)]) != name:
                    raise NesError(f"Its {target.suffix} would be that of {owner}.")
                if self.merges and os.path.lexists(target):
                    self.check_sidecar(target)
            except (NesError, OSError) as error:
                refused[name] = str(error)
        return refused

    def clear(self, written: Sequence[Row], file_names: Collection[str]) -> None:
        """Take these photos' captions away, after copying those that the user wrote or edited into one file."""
        self.earlier, present = {row["file_name"]: row for row in written}, self.read(file_names)
        for name, row in present.items():
            if name not in self.earlier or not self.is_as_written(row, self.earlier[name]):
                self.keep_replaced(name, row["caption"])
        self.remove(present)

    def keep_replaced(self, file_name: str, caption: str) -> None:
        """Add a caption that nes-hf did not write to this run's one backup, before it is replaced."""
        line = json.dumps({"file_name": file_name, "caption": caption}).encode() + b"\n"
        if self._backup:
            return append_bytes(self._backup, line)
        self._backup = set_aside(self.path / "sidecars.jsonl", line, "The text of replaced sidecars")


class Sidecars(BesidePhotos):
    """A text file beside each photo, with the caption and then any tags."""

    extension = ".txt"

    def configure(self, extension: str | None = None, existing: str | None = None) -> None:
        """Take the files' ending, and what is to be done with one that is there."""
        super().configure(None, existing)
        self.merges = self.existing != "skip"
        self.extension = "." + (extension or "txt").removeprefix(".")
        if not re.fullmatch(r"\.[\w-]+", self.extension) or self.extension.lower() in (*PICTURE_ENDINGS, ".xmp"):
            raise NesError(f"{extension!r} cannot end a caption's file. Give an ending such as .txt or .caption.")

    def hidden_file(self, ending: str) -> Path:
        """Return a path inside the folder."""
        return self.path / f".sidecars{'' if self.extension == '.txt' else self.extension}.{ending}"

    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""
        return (self.path / file_name).with_suffix(self.extension)

    def check_sidecar(self, path: Path) -> None:
        """Refuse a file that is not text in UTF-8 or another encoding that extends ASCII."""
        if b"\0" in path.read_bytes():
            raise NesError(f"{path.name} is not UTF-8 text. Save it as that.")

    @staticmethod
    def line(row: Row) -> str:
        """Return what is written of a row."""
        return f"{row['caption']} {', '.join(row['tags'])}" if row.get("tags") else row["caption"]

    def as_stored(self, row: Row) -> Row:
        """Return the row's caption as its file holds it."""
        return {"caption": self.line(row) + "\n"}

    def is_as_written(self, present: Row, row: Row) -> bool:
        """Return whether a sidecar still has the row's caption: alone, or beside the text that it was added to."""
        added = self.existing in ("append", "prepend")
        return self.line(row) in present["caption"] if added else super().is_as_written(present, row)

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the sidecars that these photos have."""
        found = (name for name in file_names if os.path.isfile(self.target(name)))
        return {name: {"caption": self.target(name).read_text("utf-8", "surrogateescape")} for name in found}

    def _parts(self, name: str) -> tuple[str, str, str]:
        """A sidecar's byte-order mark, its text, and the white space that ends it."""
        path = self.target(name)
        whole = path.read_bytes().decode("utf-8", "surrogateescape") if path.exists() else "\n"
        text = whole.removeprefix(_MARK)
        return whole[: len(whole) - len(text)], text.rstrip(), text[len(text.rstrip()) :]

    def _write(self, name: str, *parts: str) -> None:
        with replacing(self.target(name)) as draft:
            draft.write_bytes("".join(parts).encode("utf-8", "surrogateescape"))

    def add(self, rows: Sequence[Row]) -> None:
        """Write each caption, or join it to the text that is there."""
        for row in rows:
            name, line = row["file_name"], self.line(row)
            if self.existing == "skip" and os.path.lexists(self.target(name)):
                continue
            mark, text, end = self._parts(name)
            if self.existing in ("append", "prepend"):
                self._write(name, mark, joined(text, line, self.existing), end)
                continue
            if text not in ("", line, self.line(self.earlier.get(name, row))):
                self.keep_replaced(name, text)
            self._write(name, line, "\n")

    def remove(self, keys: Collection[str]) -> None:
        """Delete these photos' sidecars."""
        for name in keys:
            self.target(name).unlink(missing_ok=True)

    def withdraw(self, rows: Mapping[str, Row]) -> None:
        """Take these rows' captions out of their sidecars."""
        for name, row in rows.items():
            mark, text, end = self._parts(name)
            if rest := without(text, self.line(row)):
                self._write(name, mark, rest, end)
            else:
                self.remove([name])
