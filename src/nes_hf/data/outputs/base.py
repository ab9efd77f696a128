"""What every output offers: the rows that it holds now, and ways to add and replace some."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import name_beside, replacing

Row = dict[str, Any]
Item = TypeVar("Item")


def encode_text(text: str) -> bytes:
    """Return UTF-8, in which a file name that is not valid Unicode becomes an escape that JSON reads back."""
    return text.encode("utf-8", "backslashreplace")


def filled(row: Row) -> Row:
    """Return a row without its empty cells."""
    return {name: value for name, value in row.items() if value is not None}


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


def columns_of(rows: Iterable[Row]) -> list[str]:
    """Return the rows' keys. A caption has `truncated` only where that holds, so its column is always there."""
    names = dict.fromkeys(name for row in flat(rows) for name in row if name != "truncated")
    return [*names, *["truncated"] * ("entities" in names)]


def spliced(items: Iterable[tuple[str | None, Item]], new: Mapping[str, Sequence[Item]]) -> list[Item]:
    """Return the items with the `new` ones in place of those of the same key, or else at the end."""
    left, result = dict(new), list[Item]()
    for key, item in items:
        result += left.pop(key, ()) if key is not None and key in new else [item]
    return result + [item for group in left.values() for item in group]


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
    drops_missing_photos = False
    remedy = "Mend that, or pass --overwrite to start over"  # for a file that cannot be read

    def __init__(self, path: Path, root: Path = Path()) -> None:
        self.path, self.root = path, root
        self.is_ours = False  # whether a ledger says that nes-hf began it
        self.columns: list[str] = []  # of all rows that were ever written to it, or to the parts beside it

    @classmethod
    def open(cls, path: Path | None, sources: Sequence[Path]) -> "Output":
        """Return the output at `path` for photos from these files and folders."""
        if path is None:
            raise NesError("This format needs --output.")
        return cls(path, sources[0] if len(sources) == 1 and sources[0].is_dir() else Path())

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

    def is_as_written(self, present: Row | None, row: Row) -> bool:
        """Return whether what `read` gave for a photo is the row that was written. A null is no value."""
        return present is not None and filled(present) == filled(self.as_stored(row))

    def status(self) -> list[int] | None:
        """Return what changes whenever the file does, or None if there is no file."""
        found = self.path.stat() if self.path.exists() else None
        return found and [found.st_size, found.st_mtime_ns, found.st_ctime_ns]

    @abstractmethod
    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the rows by key: all of them, or those of these photos if there is no list of all."""

    @abstractmethod
    def replace(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Give each key these rows, or none, in place of any that it has, and change no other."""

    def add_columns(self, names: Sequence[str]) -> None:  # noqa: B027  (most formats have no header)
        """Make room for keys that no earlier row had."""

    def repair(self, written: Sequence[Row]) -> None:  # noqa: B027  (most formats are never left half written)
        """Finish a row that a killed run cut short. `written` are the rows that it meant to write."""

    def holds_notes(self) -> bool:
        """Return whether the file holds anything of the user's that is no row."""
        return False

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _unreadable(self, problem: str) -> NesError:
        if not self.is_ours:
            problem = f"{self.path} exists and is not an output of nes-hf ({problem}). Name another file"
            return NesError(f"{problem}, or pass --overwrite.")
        return NesError(f"{self.path}: {problem}. Nothing was changed. {self.remedy}.")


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

    def holds_notes(self) -> bool:
        """Return whether the file holds anything of the user's that is no row, such as a title."""
        return any(key is None and row for _, key, row in self._parse(self._content()))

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

    def replace(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Write the file again, with these rows where their photos' rows stood."""
        pieces = self._parse(self._content())
        if not pieces and (given := [row for own in rows.values() for row in own]):
            return self._save(self._render(given, b""))
        opening = b"".join(piece for piece, _, _ in pieces[:64])
        lines = spliced(
            ((key, piece) for piece, key, _ in pieces),
            {key: [self._render(own, opening)] for key, own in rows.items() if own}
            | {key: [] for key, own in rows.items() if not own},
        )
        line_end = b"\r\n" if b"\r\n" in opening else b"\n"
        return self._save(b"".join(line if line.endswith((b"\n", b"\r")) else line + line_end for line in lines))

    def _save(self, content: bytes) -> None:
        with replacing(self.path) as draft:
            draft.write_bytes(content)

    def repair(self, written: Sequence[Row]) -> None:
        """Add the rest of a row whose beginning ends the file. Nothing is taken away, so no edit can be lost."""
        content = self._content()
        lines = content.splitlines(keepends=True)
        if content.endswith(b"\n") and self._keys_in(content) is not None:
            return
        for count in range(1, min(len(lines), 24) + 1):  # a file's name may hold line breaks
            head, tail = b"".join(lines[:-count]), b"".join(lines[-count:])
            present, opening = self._keys_in(head), head[: 1 << 16]
            if present is None:
                continue
            for row in flat(row for row in written if "rows" in row or self.key(row["file_name"]) not in present):
                if self._may_be_cut(row, opening) and (whole := self._render([row], opening)).startswith(tail):
                    return append_bytes(self.path, whole[len(tail) :])

    def _keys_in(self, content: bytes) -> set[str | None] | None:
        try:
            return {key for _, key, _ in self._parse(content)}
        except NesError:
            return None
