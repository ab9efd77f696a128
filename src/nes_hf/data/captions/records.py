"""A source of captions, and the captions in one of its records."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from nes_hf.data.photo_keys import DistinctNames, composed, image_key
from nes_hf.data.tables import column_key
from nes_hf.data.text_files import read_lines
from nes_hf.modeling.errors import NesError, without_login
from nes_hf.modeling.terms import check_length

CAPTION_COLUMNS = ("caption", "captions", "text", "sentence", "sentences", "comment", "description", "generatedtext")
OTHER_CAPTION_COLUMNS = ("captionstr", "prompt", "prompts", "alttext", "alt", "descriptions")  # if it has none of those
ID_COLUMNS = ("imageid", "cocoid", "imgid")
FILE_COLUMNS = ("filename", "imagename", "imagepath", "image", "file", "photo")
REJECTION_COLUMNS = ("is_precanned", "is_rejected")  # VizWiz's marks for a stock sentence and for spam
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_LIST_CELL = re.compile(rf"\[(?:\s*+(?:{_STRING})\s*+,?)*+\s*]")  # as pandas saves a list, or an array

Fail = Callable[[str, str], None]  # told a photo's or a shard's name, and why it is left out


class Caption(NamedTuple):
    """A caption, with whatever its source says of its photo."""

    text: str
    image_id: str | int | float | None = None  # as the file has it; `image` is the form to compare
    file_name: str | None = None
    domain: str | None = None  # nocaps only

    @property
    def image(self) -> str | None:
        """The key of its photo, or None."""
        named = self.file_name if self.image_id is None else self.image_id
        return None if named is None else image_key(named)


@dataclass(frozen=True)
class Source:
    """A caption file, a folder of Parquet shards or a Hub dataset id, and how to read it."""

    name: str
    column: str | None = None
    encoding: str = "utf-8"
    split: str | None = None
    keeps_layout: bool = False  # whether a caption keeps its lines and spaces, as Markdown needs

    def __repr__(self) -> str:
        return f"Source({self.label!r}, column={self.column!r}, encoding={self.encoding!r}, split={self.split!r})"

    @classmethod
    def of(cls, source: "Source | str | Path") -> "Source":
        """Return a source as it is, and a name as a source with the defaults."""
        return source if isinstance(source, Source) else cls(str(source))

    @property
    def label(self) -> str:
        """Its name with no login or query, for messages."""
        return without_login(self.name)

    @property
    def columns(self) -> tuple[str, ...]:
        """The keys that its caption column may have."""
        return (column_key(self.column),) if self.column else CAPTION_COLUMNS

    @property
    def path(self) -> Path:
        """Its name as a path."""
        return Path(self.name)

    @property
    def ending(self) -> str:
        """Its file's ending in lower case, under any `.gz`."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def caption_column(self) -> str:
        """What its captions are filed under in a record, where the source itself names no columns."""
        return self.column or "caption"

    def texts(self) -> Iterator[str]:
        """Yield the lines of its file."""
        return read_lines(self.path, self.encoding)


@lru_cache(maxsize=64)
def _find_columns(names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """The columns that may hold the captions, the ids and the file names."""

    def matching(keys: Iterable[str]) -> list[str]:
        return [name for key in keys for name in names if column_key(name) == key]

    texts = matching(wanted) or matching(OTHER_CAPTION_COLUMNS if wanted == CAPTION_COLUMNS else ())
    return texts, matching(ID_COLUMNS), matching(FILE_COLUMNS)


def _first(record: dict[str, Any], columns: list[str]) -> Any:
    values = (record[name].strip() if isinstance(record[name], str) else record[name] for name in columns)
    return next((value for value in values if isinstance(value, str | int | float) and value != ""), None)


def _texts(value: object) -> list[Any]:
    if isinstance(value, str) and _LIST_CELL.fullmatch(value.strip()):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(text) for text in re.findall(_STRING, value)] or [""]
    return value if isinstance(value, list) else [value]


def is_rejected(record: dict[str, Any]) -> bool:
    """Return whether a record is marked as no real caption, which VizWiz's own scorer leaves out."""
    return any(str(record[name]).strip().lower() in ("true", "1") for name in REJECTION_COLUMNS if name in record)


def has_captions(record: dict[str, Any], source: Source) -> bool:
    """Return whether a record has a column for the source's captions."""
    return bool(_find_columns(tuple(record), source.columns)[0])


def as_read(text: str, source: Source) -> str:
    """Return a caption as it is read from a source: with composed accents, and as a rule on one line."""
    return composed(text.strip() if source.keeps_layout else " ".join(text.split()))


def captions_of(
    record: dict[str, Any], source: Source, where: str, names: DistinctNames | None = None
) -> Iterator[Caption]:
    """Yield a record's captions. `names` keeps photos apart whose file names have one key."""
    texts, ids, files = _find_columns(tuple(record), source.columns)
    if len(texts) != 1:
        problem = (
            "several columns could hold the captions" if texts else f"no column is named {source.caption_column!r}"
        )
        columns = ", ".join(repr(name) for name in record if name)
        raise NesError(f"{source.label}, {where}: {problem}. The columns are {columns}. Choose one with --column.")
    image_id, file_name = _first(record, ids), _first(record, files)
    file_name = None if file_name is None else str(file_name)
    if names and image_id is None and file_name is not None:
        image_id = names.clash(file_name)
    for text in _texts(record[texts[0]]):
        text = text.get("raw", text) if isinstance(text, dict) else text
        if not isinstance(text, str | None):
            raise NesError(f"{source.label}, {where}: the caption is not text: {str(text)[:40]}.")
        text = check_length(text or "", f"{source.label}, {where},").encode(errors="replace").decode()
        yield Caption(as_read(text, source), image_id, file_name, record.get("domain"))
