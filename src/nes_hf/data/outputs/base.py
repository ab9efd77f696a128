"""What every output offers: the rows that it holds now, and ways to add and remove some."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nes_hf.data.destinations import set_aside
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import name_beside, replacing

Row = dict[str, Any]


def encode_text(text: str) -> bytes:
    """Return UTF-8, in which a file name that is not valid Unicode becomes an escape that JSON reads back."""
    return text.encode("utf-8", "backslashreplace")


def flat(rows: Iterable[Row]) -> list[Row]:
    """Return the rows, with each that holds a photo's several `rows` replaced by those."""
    return [one for row in rows for one in row.get("rows", [row])]


def keyed(rows: Iterable[tuple[str | None, Row]]) -> dict[str, Row]:
    """Return rows by their keys. Several with one key come back as one that holds their `rows`."""
    groups: dict[str, list[Row]] = {}
    for key, row in rows:
        if key is not None:
            groups.setdefault(key, []).append(row)
    return {key: group[0] if len(group) == 1 else {"rows": group} for key, group in groups.items()}


def append_bytes(path: Path, data: bytes) -> None:
    """Add all of `data` to a file or, on a full disk, none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


class Output(ABC):
    """A place for captions, which its user may edit between runs. `root` is where its file names start from."""

    endings: tuple[str, ...] = ()  # of the names that stand for this format
    needs_files = False  # of photos, so that it cannot take a dataset
    written_whole = False  # then rows wait in a journal until the run stops
    holds_one_run = True  # and so refuses the captions of another model or other options
    drops_missing_photos = False
    merges = False  # into what is there, so that only its log says which photos are done
    leaves_out_doubtful = False  # rows that are marked for review
    usual_tags = 0

    def __init__(self, path: Path, root: Path = Path()) -> None:
        self.path, self.root = path, root
        self.earlier: Mapping[str, Row] = {}  # the rows that earlier runs wrote, by file name

    @classmethod
    def open(cls, path: Path | None, sources: Sequence[Path]) -> "Output":
        """Return the output at `path` for photos from these files and folders."""
        if path is None:
            raise NesError("This format needs --output.")
        return cls(path, sources[0] if len(sources) == 1 and sources[0].is_dir() else Path())

    def configure(self, extension: str | None = None, existing: str | None = None) -> None:
        """Take the options of sidecars, or refuse them."""
        if extension or existing:
            raise NesError(
                "--extension is for --format txt." if extension else "--existing is for --format txt and xmp."
            )

    def hidden_file(self, ending: str) -> Path:
        """Return the path of a file that keeps something about this output."""
        return name_beside(self.path.resolve(), f".{{}}.{ending}")

    def conflicts(self, file_names: Sequence[str]) -> dict[str, str]:
        """Return the photos that this output cannot take, each with the reason."""
        return {}

    def key(self, file_name: str) -> str:
        """Return a file name as this output holds it."""
        return file_name

    def as_stored(self, row: Row) -> Row:
        """Return a row as `read` gives it back if nobody edits it."""
        return row

    def is_as_written(self, present: Row, row: Row) -> bool:
        """Return whether what `read` gave for a photo is the row that was written."""
        return flat([present]) == list(map(self.as_stored, flat([row])))

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the rows by key: all of them, or those of these photos if there is no list of all."""
        return {}

    @abstractmethod
    def add(self, rows: Sequence[Row]) -> None:
        """Write further rows, and change none that is there."""

    def remove(self, keys: Collection[str]) -> None:
        """Take these photos' rows out, and change no other."""
        raise NotImplementedError

    def withdraw(self, rows: Mapping[str, Row]) -> None:
        """Take out these rows, given by key, which are still as they were written."""
        self.remove(rows.keys())

    def repair(self, written: Sequence[Row]) -> None:  # noqa: B027  (most formats are never left half written)
        """Finish a row that a killed run cut short. `written` are the rows that it meant to write."""

    def holds_edits(self, written: Sequence[Row]) -> bool:
        """Return whether the file holds anything but these rows."""
        ours = {self.key(row["file_name"]): row for row in written}
        return any(key not in ours or not self.is_as_written(row, ours[key]) for key, row in self.read().items())

    def clear(self, written: Sequence[Row], file_names: Collection[str]) -> None:
        """Start over, keeping a copy if the user wrote any of it."""
        try:
            edited = self.holds_edits(written)
        except NesError:
            edited = True
        if edited:
            set_aside(self.path, self.path.read_bytes(), f"The earlier {self.path.name}")
        self.path.resolve().unlink(missing_ok=True)

    def resume(self) -> set[str]:
        """Return the keys of the photos already written."""
        self.repair([])
        return set(self.read())

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _unreadable(self, problem: str) -> NesError:
        if not self.hidden_file("settings").exists():
            problem = f"{self.path} exists and is not an output of nes-hf ({problem}). Name another file"
            return NesError(f"{problem}, or pass --overwrite.")
        return NesError(f"{self.path}: {problem}. Nothing was changed. Mend that, or pass --overwrite to start over.")


class LineOutput(Output):
    """A text file that grows at its end. Whatever stands in it keeps its bytes."""

    @abstractmethod
    def _parse(self, content: bytes) -> list[tuple[bytes, str | None, Row]]:
        """Cut the content into pieces, each with its key and values if it is a row."""

    @abstractmethod
    def _render(self, rows: Sequence[Row], opening: bytes) -> bytes:
        """The bytes that add these rows to a file that begins with `opening`."""

    def _may_be_cut(self, row: Row, opening: bytes) -> bool:
        return True

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the rows by key. Several rows of one photo come back as one."""
        return keyed((key, row) for _, key, row in self._parse(self._content()))

    def holds_edits(self, written: Sequence[Row]) -> bool:
        """Return whether the file holds anything but these rows, such as a line of notes."""
        return super().holds_edits(written) or any(key is None and row for _, key, row in self._parse(self._content()))

    def add(self, rows: Sequence[Row]) -> None:
        """Append rows, after a line end if an editor left none."""
        opening = last = b""
        if self.path.exists() and self.path.stat().st_size:
            with open(self.path, "rb") as file:
                opening, _, last = file.read(1 << 16), file.seek(-1, os.SEEK_END), file.read(1)
        if rows:
            data = self._render(rows, opening)
            line_end = data[len(data.rstrip(b"\r\n")) :]
            append_bytes(self.path, data if last in b"\r\n" else line_end + data)

    def remove(self, keys: Collection[str]) -> None:
        """Write the file again without these photos' rows."""
        kept = b"".join(piece for piece, key, _ in self._parse(self._content()) if key not in keys)
        with replacing(self.path) as draft:
            draft.write_bytes(kept)

    def repair(self, written: Sequence[Row]) -> None:
        """Add the rest of a row whose beginning ends the file. Nothing is taken away, so no edit can be lost."""
        content = self._content()
        lines = content.splitlines(keepends=True)
        if content.endswith(b"\n") and self._keys_in(content) is not None:
            return
        for count in range(1, min(len(lines), 24) + 1):  # a photo may have several rows, and its name line breaks
            head, tail = b"".join(lines[:-count]), b"".join(lines[-count:])
            present, opening = self._keys_in(head), head[: 1 << 16]
            for row in written if present is not None else ():
                if self.key(row["file_name"]) not in (present or ()) and self._may_be_cut(flat([row])[0], opening):
                    whole = self._render(flat([row]), opening)
                    if whole.startswith(tail):
                        return append_bytes(self.path, whole[len(tail) :])

    def _keys_in(self, content: bytes) -> set[str | None] | None:
        try:
            return {key for _, key, _ in self._parse(content)}
        except NesError:
            return None
