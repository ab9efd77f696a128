"""Lines and JSON from users' text files."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import LFS_POINTER

_STAND_INS = {
    LFS_POINTER: "a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`.",
    b"{\\rtf": "rich text (RTF). Save it as plain text; in TextEdit, that is Format > Make Plain Text.",
    b"<!doctype html": "a web page. Download the file itself, not the page that shows it.",
    b"<html": "a web page. Download the file itself, not the page that shows it.",
    b"<?xml": "XML. Save it as .csv, .xlsx, .jsonl or .txt.",
    b"%pdf-": "a PDF. Save its text as .txt.",
}


def refuse_stand_in(path: Path) -> None:
    """Refuse a file that only has the name of a data file, such as a Git LFS pointer."""
    with path.open("rb") as file:
        opening = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for start, what in _STAND_INS.items():
        if opening.startswith(start):
            raise NesError(f"{path} is {what}")


def _is_utf8_beyond_ascii(file: IO[bytes]) -> bool:
    """Text in another encoding is almost never valid UTF-8, while cp1252 would read UTF-8 with no error."""
    try:
        with file:
            return sum(not line.decode().isascii() for line in file) > 0
    except UnicodeError:
        return False


def _lines(open_file: Callable[[], IO[bytes]], encoding: str, where: str) -> Iterator[str]:
    advice = f"{where} is not {encoding} text. Name its encoding, for example --encoding cp1252 or --encoding utf-16."
    try:
        if not codecs.lookup(encoding).name.startswith("utf-8") and _is_utf8_beyond_ascii(open_file()):
            raise NesError(
                f"{where} is UTF-8 text, not {encoding}. Save all the files as UTF-8, and leave out --encoding."
            )
        with io.TextIOWrapper(open_file(), encoding) as text:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise NesError(f"Line {number} holds a NUL character. {advice}")
                yield line.removeprefix("\ufeff")
    except UnicodeError:
        raise NesError(advice) from None
    except (OSError, EOFError, LookupError, zlib.error) as error:
        raise NesError(f"Cannot read {where}: {error}") from error


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield the lines of a text file, which may be gzipped."""

    def open_file() -> Any:
        refuse_stand_in(path)
        return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")

    return _lines(open_file, encoding, str(path))


def decode(content: bytes, encoding: str, where: str) -> str:
    """Return bytes as text, or refuse them by their place."""
    return "".join(_lines(lambda: io.BytesIO(content), encoding, where))


def parse_json(text: str, where: str) -> Any:
    """Return the value of a JSON text, or refuse it by its place."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise NesError(f"{where} is not valid JSON: {error}.") from error


def read_json_file(path: Path, encoding: str = "utf-8") -> Any:
    """Return the value of a JSON file."""
    return parse_json("".join(read_lines(path, encoding)), str(path))
