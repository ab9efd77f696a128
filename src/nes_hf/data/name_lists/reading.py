"""From a file or a text to its rows, and from those to the reader of their layout."""

import csv
import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

from nes_hf.data.folders import some
from nes_hf.data.headers import Row, column_key, filled
from nes_hf.data.name_lists.columns import NAMES, find_header, read_columns
from nes_hf.data.name_lists.documents import is_document, read_document
from nes_hf.data.name_lists.headerless import read_headerless
from nes_hf.data.name_lists.listing import Listing
from nes_hf.data.tables import sheet_rows
from nes_hf.data.text_files import read_lines
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

logger = logging.getLogger(__name__)

T = TypeVar("T")
MOST_LINES = 500_000  # an export has a line for each observation, and so many more lines than names
_COMMENT = re.compile(r"#+(?:\s|$)|sep=.?$")


def with_parents(names: Sequence[Name]) -> str:
    """Return the first few names, each with any parent, for a message."""
    return some([f"{name.name} ({name.parent})" if name.parent else name.name for name in names[:6]])


def _limited(lines: Iterable[T], listing: Listing) -> list[T]:
    if len(listed := list(islice(lines, MOST_LINES + 1))) > MOST_LINES:
        raise NesError(f"{listing.source} has over {MOST_LINES:,} lines, which is the limit. Keep a line a name.")
    return listed


def _tab_indented(lines: list[str]) -> list[str]:
    """Spaces are an indent if most lines have them, in even steps. Any others are a slip."""
    indents = [len(line) - len(line.lstrip(" ")) for line in lines if line.strip()]
    step = min(filter(None, indents), default=0)
    if step < 2 or indents[0] or any(indent % step for indent in indents) or 2 * indents.count(0) > len(indents):
        return lines
    return ["\t" * ((len(line) - len(line.lstrip(" "))) // step) + line.lstrip(" ") for line in lines]


def _split(lines: list[str], separator: str, listing: Listing) -> list[Row]:
    """A cell may span lines, as an observer's note does. A stray quotation mark must not swallow the names after it."""
    rows, reader = list[Row](), csv.reader(lines, delimiter=separator, skipinitialspace=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            raise NesError(f"{listing.where(start + 1)} cannot be read ({error}).") from error
        spanned = lines[start : reader.line_num]
        is_unclosed = "".join(spanned).count('"') % 2 and any("\n" in cell for cell in cells)
        if is_unclosed or (len(spanned) > 1 and (len(cells) == 1 or all("\t" in line for line in spanned))):
            if separator != "\t":  # programs that write tabs do not quote
                raise NesError(f"{listing.where(start + 1)}: a quotation mark is not closed. Close or remove it.")
            return [(number, line.split("\t")) for number, line in enumerate(lines, 1)]
        rows.append((start + 1, cells))
    return rows


def _cleaned(rows: Iterable[Row], listing: Listing) -> list[Row]:
    """Rows without comments, empty rows, and the empty columns at the left of a sheet."""
    kept = []
    for line, cells in rows:
        row = line, [cell.strip() for cell in cells]
        if filled(row) and _COMMENT.match(row[1][0]) and (row[1][0] != "#" or filled(row) == 1):
            listing.leave_out(line, " ".join(cells), "comments")
        elif filled(row):
            kept.append(row)
    margin = min((next(place for place, cell in enumerate(cells) if cell) for _, cells in kept), default=0)
    return [(line, cells[margin:]) for line, cells in kept]


def _read_rows(rows: list[Row], column: str | None, listing: Listing, is_prose: bool = False) -> None:
    if header := find_header(rows, column):
        is_plain = any(column_key(label) in NAMES for label in header[1])  # any other might have been a name
        for line, cells in rows:
            if line < header[0] or (cells == header[1] and not is_plain):
                listing.leave_out(line, ", ".join(filter(None, cells)), "the header or a title")
        rows = [row for row in rows if row[0] > header[0] and row[1] != header[1]]
    elif column and column.isdigit():
        header = 1, [str(place + 1) for place in range(max((len(cells) for _, cells in rows), default=0))]
    elif column:
        raise NesError(f"{listing.source} has no header with {column!r}. Without one, give a number: --column 2.")
    if header and (column or filled(header) > 1):
        read_columns(header, rows, column, listing)
    elif rows:
        read_headerless(rows, listing, is_prose)


def _read_lines(lines: list[str], suffix: str, column: str | None, listing: Listing) -> None:
    if is_document(text := "".join(lines), suffix):
        return read_document(text, suffix, column, listing)
    lines = _tab_indented(lines)
    counts = {mark: sum(mark in line for line in lines) for mark in ",|;\t"}
    separator = max(reversed(counts), key=counts.__getitem__) if any(counts.values()) else ","
    rows = _cleaned(_split(lines, separator, listing), listing)
    if separator == "|" and not column and not find_header(rows, None):  # then it may as well join a path
        rows = [(line, ["|".join(cells)]) for line, cells in rows]
    is_prose = all(lines[line - 1].count(f"{separator} ") >= filled((line, cells)) - 1 for line, cells in rows)
    _read_rows(rows, column, listing, is_prose)


def read_names(path: str | Path, encoding: str = "utf-8", column: str | None = None) -> list[Name]:
    """Return the names of a text, CSV, xlsx, JSON or YAML file, from the column of that label or number if given."""
    path, listing = Path(path), Listing(str(path))
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".numbers", ".zip"):
        raise NesError(f"{path} is in a format that is not read. Unpack it, or save it as .xlsx or .csv.")
    if suffix in (".xlsx", ".xlsm"):
        _read_rows(_cleaned(_limited(sheet_rows(path), listing), listing), column, listing)
    else:
        _read_lines(_limited(read_lines(path, encoding), listing), suffix, column, listing)
    names = listing.finish()
    logger.info("Read %d name%s from %s: %s", len(names), "s" * (len(names) > 1), path, with_parents(names))
    return names


def parse_names(text: str) -> list[Name]:
    """Return the names of a text that is laid out as such a file."""
    listing = Listing("The list")
    _read_lines(_limited((f"{line}\n" for line in text.splitlines()), listing), "", None, listing)
    return listing.finish()
