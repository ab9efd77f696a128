"""A file beside each photo, in which a caption may stand beside the user's own text."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from nes_hf.data.destinations import check_writable, set_aside
from nes_hf.data.outputs.base import Output, Row, append_bytes
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing

EXISTING = ("skip", "append", "prepend", "replace")
JOINING = ("append", "prepend")
# Under this key a row notes what became of it: the sidecar's whole `text`, the part of that which is the user's `own`,
# `how` the two were joined, and any text of the user's that was `replaced`. After --overwrite, `own` `gives_way`.
NOTE = "sidecar"


def note_before(text: str, earlier: Row | None, takes_back: bool) -> Row:
    """Return the note of the row that gives way or else one by which the sidecar's whole text is the user's."""
    return earlier[NOTE] if earlier and takes_back else {"own": text, "how": "skip"}


def _as_tag(words: str) -> re.Pattern[str]:
    """Matches words that open a text, or stand by themselves between its commas."""
    tag = re.escape(words.strip(" ,;"))
    return re.compile(rf"^{tag}(?!\w)[,; ]*|[,;] *{tag} *(?=[,;]|$)")


def joined(own: str, caption: str, how: str, prefix: str = "", suffix: str = "") -> str:
    """Return the user's text with a caption after or before it on the same line. No part of that stands twice."""
    if caption in own:
        return own
    if prefix.strip(" ,;") and _as_tag(prefix).search(own):
        if how == "append":
            caption = caption.removeprefix(prefix).lstrip()
        else:  # a trigger word has to come first
            own = _as_tag(prefix).sub("", own, count=1)
    if suffix.strip(" ,;") and _as_tag(suffix).search(own):
        caption = caption.removesuffix(suffix).rstrip()
    if not own or caption in own:
        return own or caption
    first, second = (own, caption) if how == "append" else (caption, own)
    return first + (" " if first.endswith((".", "!", "?", ",", ";")) else ", ") + second


class Sidecars(Output):
    """An output with a file for each photo. `path` is the folder that file names are relative to."""

    needs_files = True
    usual_tags = 0
    existing, prefix, suffix = "skip", "", ""
    _backup: Path | None = None

    def __init__(self, path: Path, root: Path = Path()) -> None:
        super().__init__(path, root)
        self._composed: dict[str, bytes | None] = {}  # the coming content of each sidecar; None removes it

    @classmethod
    def open(cls, path: Path | None, sources: Sequence[Path]) -> Output:
        """Return the sidecars in the deepest folder that holds all the photos."""
        if path:
            raise NesError("This format writes beside each photo, so it takes no --output.")
        folder = Path(os.path.commonpath([os.path.abspath(item if item.is_dir() else item.parent) for item in sources]))
        return cls(folder, folder)

    def configure(self, extension: str | None, existing: str | None, prefix: str, suffix: str) -> None:
        """Take what is to be done with a text that is there, and what is pasted on each caption."""
        if extension:
            raise NesError("--extension is for --format txt.")
        if existing not in (None, *EXISTING):
            raise NesError(f"Unknown --existing {existing!r}. Choose from: {', '.join(EXISTING)}.")
        self.existing, self.prefix, self.suffix = existing or "skip", prefix, suffix

    @property
    def adds_to_users_text(self) -> bool:
        """Whether a photo is captioned although its sidecar holds the user's text."""
        return self.existing != "skip"

    @abstractmethod
    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""

    @abstractmethod
    def compose(self, row: Row, earlier: Row | None, takes_back: bool) -> Row:
        """Make a row's sidecar ready for `replace`, and return the row with its note.

        `earlier` is the row that was last written there, whose caption gives way if `takes_back`.
        """

    def line(self, row: Row) -> str:
        """Return what a sidecar's text gets of a row."""
        return row["caption"]

    def mend(self, file_name: str, row: Row | None) -> tuple[Row | None, bool]:
        """Put right a sidecar that hides something, and return its row and whether the photo needs a new one."""
        return row, False

    def conflicts(self, file_names: Sequence[str]) -> dict[str, str]:
        """Return the photos whose sidecar would be another's, as with a.jpg and a.png."""
        owners = {self.target(name): name for name in reversed(file_names)}
        for folder in {target.parent for target in owners}:
            check_writable(folder)
        shared = ((name, self.target(name)) for name in file_names if owners[self.target(name)] != name)
        return {name: f"Its {target.suffix} would be that of {owners[target]}." for name, target in shared}

    def is_as_written(self, present: Row | None, row: Row) -> bool:
        """Return whether the sidecar's text is what the row left there."""
        return NOTE in row and (present["caption"] if present else "") == row[NOTE]["text"]

    def _note(self, row: Row, before: Row, held: str = "", follows: bool = False) -> Row:
        """What a sidecar's text becomes with this row, after the note `before`.

        `held` is the caption in the photo itself, which is the user's text if the sidecar `follows` the photo.
        """
        own, line, replaced = held if follows else before["own"], self.line(row), before.get("replaced")
        # An earlier --existing was said of the text that was there then.
        how = before["how"] if self.existing == "skip" and own in (before["own"], replaced) else self.existing
        if row.get("review"):
            return {"text": own or held, "own": own or held, "how": how if own else "skip"}
        if before.get("gives_way") and own != held:
            self.keep_replaced(row["file_name"], own)
            own = held
        if own and how != "replace":
            text = own if how == "skip" else joined(own, line, how, self.prefix, self.suffix)
            return {"text": text, "own": own, "how": how}
        if own not in (line, replaced):
            self.keep_replaced(row["file_name"], own)
        return {"text": line, "own": "", "how": how, "replaced": own or replaced}

    def given_up(self, present: Row, row: Row) -> Row:
        """Return a row by which a sidecar's whole text gives way to the next caption."""
        note = row.get(NOTE, {})
        own = note["own"] if present["caption"] == note.get("text") else present["caption"]
        return row | {NOTE: note | {"text": present["caption"], "own": own, "how": "skip", "gives_way": True}}

    def keep_replaced(self, file_name: str, caption: str) -> None:
        """Add a text that nes-hf did not write to this run's one backup, before it is replaced."""
        if not caption:
            return
        line = json.dumps({"file_name": file_name, "caption": caption}).encode() + b"\n"
        if self._backup:
            return append_bytes(self._backup, line)
        self._backup = set_aside(self.path / "sidecars.jsonl", line, "The text of replaced sidecars")

    def replace(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Write the sidecars that were composed for these photos."""
        for name in rows.keys() & self._composed.keys():
            self._save(name, self._composed.pop(name))

    def _save(self, file_name: str, content: bytes | None) -> None:
        if content is None:
            return self.target(file_name).unlink(missing_ok=True)
        with replacing(self.target(file_name)) as draft:
            draft.write_bytes(content)
