"""A text file beside each photo, as the trainers of image generators read them."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from nes_hf.data.folders import PICTURE_ENDINGS
from nes_hf.data.outputs.base import Row
from nes_hf.data.outputs.sidecars import NOTE, Sidecars, note_before
from nes_hf.modeling.errors import NesError, loading

_MARK = "\ufeff"
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")  # how bytes of another encoding are carried through


class TextSidecars(Sidecars):
    """A text file beside each photo, with the caption and then any tags."""

    extension = ".txt"

    def configure(self, extension: str | None, existing: str | None, prefix: str, suffix: str) -> None:
        """Take the files' ending too."""
        super().configure(None, existing, prefix, suffix)
        self.extension = "." + (extension or "txt").removeprefix(".")
        if not re.fullmatch(r"\.[\w-]+", self.extension) or self.extension.lower() in (*PICTURE_ENDINGS, ".xmp"):
            raise NesError(f"{extension!r} cannot end a caption's file. Give an ending such as .txt or .caption.")

    def hidden_file(self, ending: str) -> Path:
        """Return a path inside the folder."""
        return self.path / f".sidecars{'' if self.extension == '.txt' else self.extension}.{ending}"

    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""
        return (self.path / file_name).with_suffix(self.extension)

    def line(self, row: Row) -> str:
        """Return the caption, and then any tags."""
        return f"{row['caption']} {', '.join(row['tags'])}" if row.get("tags") else row["caption"]

    def _parts(self, file_name: str) -> tuple[str, str, str]:
        """A sidecar's byte-order mark, its text, and the white space that ends it."""
        path = self.target(file_name)
        with loading(path.name):
            whole = path.read_bytes().decode("utf-8", "surrogateescape") if os.path.lexists(path) else ""
        text = whole.removeprefix(_MARK)
        return whole[: len(whole) - len(text)], text.rstrip(), text[len(text.rstrip()) :] if text else "\n"

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the texts that these photos have."""
        texts = ((name, self._parts(name)[1]) for name in file_names if os.path.isfile(self.target(name)))
        return {name: {"caption": text} for name, text in texts if text}

    def compose(self, row: Row, earlier: Row | None, takes_back: bool) -> Row:
        """Join the row's caption to the text that is there, or put it in that text's place."""
        mark, text, end = self._parts(name := row["file_name"])
        note = self._note(row, note_before(text, earlier, takes_back))
        if note["text"] == text:
            return row | {NOTE: note}
        if "\0" in note["own"] or (_NOT_UTF_8.search(note["own"]) and not self.line(row).isascii()):
            raise NesError(f"{self.target(name).name} is not UTF-8 text. Save it as that.")
        whole = mark + note["text"] + end if note["own"] else note["text"] + "\n"
        self._composed[name] = whole.encode("utf-8", "surrogateescape") if note["text"] else None
        return row | {NOTE: note}
