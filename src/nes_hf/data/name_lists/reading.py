"""From a file or a text to its lines, and from those to the reader of their layout."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

from nes_hf.data.folders import some
from nes_hf.data.name_lists.columns import NAMES, find_labels, read_columns
from nes_hf.data.name_lists.documents import is_document, read_document
from nes_hf.data.name_lists.headerless import read_headerless
from nes_hf.data.name_lists.listing import Listing
from nes_hf.data.tables import WORKBOOK_ENDINGS, Line, open_sheets, sheet_lines, split_lines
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


def _tab_indented(texts: list[str]) -> list[str]:
    """Spaces are an indent if most lines have them, in even steps. Any others are a slip."""
    indents = [len(text) - len(text.lstrip(" ")) for text in texts if text.strip()]
    step = min(filter(None, indents), default=0)
    if step < 2 or indents[0] or any(indent % step for indent in indents) or 2 * indents.count(0) > len(indents):
        return texts
    return ["\t" * ((len(text) - len(text.lstrip(" "))) // step) + text.lstrip(" ") for text in texts]


def _split(texts: list[str], separator: str, listing: Listing) -> list[Line]:
    """A cell may span lines, as an observer's note does. A stray quotation mark must not swallow the names after it."""
    lines = []
    for line in split_lines(texts, separator, listing.source, skipinitialspace=True):
        breaks = line.joined().count("\n")
        spanned = texts[line.number - 1 : line.number + breaks]
        is_unclosed = breaks and "".join(spanned).count('"') % 2
        if is_unclosed or (len(spanned) > 1 and (len(line.cells) == 1 or all("\t" in text for text in spanned))):
            if separator != "\t":  # programs that write tabs do not quote
                raise NesError(f"{listing.where(line.number)}: a quotation mark is not closed. Close or remove it.")
            return list(split_lines(texts, separator, listing.source, quoting=csv.QUOTE_NONE))
        lines.append(line)
    return lines


def _cleaned(lines: Iterable[Line], listing: Listing) -> list[Line]:
    """Lines without comments, spaces around their cells, and the empty columns at the left of a sheet."""
    kept = []
    for number, cells in lines:
        line = Line(number, [cell.strip() for cell in cells])
        if _COMMENT.match(line.cell(0)) and (line.cell(0) != "#" or line.filled == 1):
            listing.leave_out(number, " ".join(cells), "comments")
        else:
            kept.append(line)
    margin = min((next(place for place, cell in enumerate(cells) if cell) for _, cells in kept), default=0)
    return [Line(number, cells[margin:]) for number, cells in kept]


def _read_table(lines: list[Line], column: str | None, listing: Listing, is_prose: bool = False) -> None:
    if header := find_labels(lines, column):
        is_plain = any(key in NAMES for key in header.keys)  # any other might have been a name
        listing.leave_out_titles(
            line for line in lines if line.number < header.number or (line.cells == header.cells and not is_plain)
        )
        lines = [line for line in lines if line.number > header.number and line.cells != header.cells]
    elif column and column.isdigit():
        header = Line(1, [str(place + 1) for place in range(max((len(line.cells) for line in lines), default=0))])
    elif column:
        raise NesError(f"{listing.source} has no header with {column!r}. Without one, give a number: --column 2.")
    if header and (column or header.filled > 1):
        read_columns(header, lines, column, listing)
    elif lines:
        read_headerless(lines, listing, is_prose)


def _read_text(texts: list[str], suffix: str, column: str | None, listing: Listing) -> None:
    if is_document(whole := "".join(texts), suffix):
        return read_document(whole, suffix, column, listing)
    texts = _tab_indented(texts)
    counts = {mark: sum(mark in text for text in texts) for mark in "\t;|,"}
    separator = max(counts, key=counts.__getitem__) if any(counts.values()) else ","
    lines = _cleaned(_split(texts, separator, listing), listing)
    if separator == "|" and not column and not find_labels(lines, None):  # then it may as well join a path
        lines = [Line(number, ["|".join(cells)]) for number, cells in lines]
    is_prose = all(texts[line.number - 1].count(f"{separator} ") >= line.filled - 1 for line in lines)
    _read_table(lines, column, listing, is_prose)


def _workbook_lines(path: Path) -> Iterator[Line]:
    with open_sheets(path) as sheets:
        if len(visible := [sheet for sheet in sheets if sheet.sheet_state == "visible"]) > 1:
            raise NesError(f"{path} has the sheets {', '.join(sheet.title for sheet in visible)}. Save one by itself.")
        for sheet in visible:
            yield from sheet_lines(sheet)


def read_names(path: str | Path, encoding: str = "utf-8", column: str | None = None) -> list[Name]:
    """Return the names of a text, CSV, xlsx, JSON or YAML file, from the column of that label or number if given."""
    path, listing = Path(path), Listing(str(path))
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".numbers", ".zip"):
        raise NesError(f"{path} is in a format that is not read. Unpack it, or save it as .xlsx or .csv.")
    if suffix in WORKBOOK_ENDINGS:
        _read_table(_cleaned(_limited(_workbook_lines(path), listing), listing), column, listing)
    else:
        _read_text(_limited(read_lines(path, encoding), listing), suffix, column, listing)
    names = listing.finish()
    logger.info("Read %d name%s from %s: %s", len(names), "s" * (len(names) > 1), path, with_parents(names))
    return names


def parse_names(text: str) -> list[Name]:
    """Return the names of a text that is laid out as such a file."""
    listing = Listing("The list")
    _read_text(_limited((f"{line}\n" for line in text.splitlines()), listing), "", None, listing)
    return listing.finish()
