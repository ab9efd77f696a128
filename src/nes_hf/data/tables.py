"""Rows from CSV, TSV and xlsx files, as people save them."""

import csv
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nes_hf.data.headers import (
    HEADER_WITHIN,
    Row,
    column_key,
    filled,
    find_header,
    infer_header,
    refuse_doubtful_header,
)
from nes_hf.data.text_files import read_lines
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.terms import LONGEST_TEXT

logger = logging.getLogger(__name__)

SEPARATORS = ",;\t|"

Record = tuple[str, dict[str, Any]]  # where it stands, and its values by column


def _parse(lines: Iterable[str], separator: str, path: Path, strict: bool, quoted: bool = True) -> Iterator[Row]:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=separator in ",;", quoting=quoting)  # type: ignore[arg-type]
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield reader.line_num, cells
    except csv.Error as error:
        problem = f"a quotation mark is out of place ({error})"
        if "field limit" in str(error):
            problem = f"a cell is past the limit of {LONGEST_TEXT:,} characters, or a quotation mark is not closed"
        raise NesError(f"{path}, line {reader.line_num}: {problem}.") from error


def _is_quoted_tsv(path: Path, encoding: str) -> bool:
    """Spreadsheets quote a TSV's cells, and other programs do not. There, a stray mark would swallow rows."""
    try:
        rows = _parse(read_lines(path, encoding), "\t", path, True)
        return not any("\n" in cell and ("\t" in cell or len(cells) == 1) for _, cells in rows for cell in cells)
    except NesError:
        return False


def sniff(path: Path, encoding: str, names: Sequence[str]) -> tuple[str, Row | None]:
    """Return the separator under which the file has the widest header, and that header."""
    opening = [line[:1000] for line in islice(read_lines(path, encoding), 2 * HEADER_WITHIN)]
    marks = sorted(SEPARATORS, key=lambda mark: mark != "\t") if ".tsv" in path.name.lower() else SEPARATORS
    tried = {mark: list(islice(_parse(opening, mark, path, False, mark != "\t"), HEADER_WITHIN)) for mark in marks}
    for find in (lambda rows: find_header(rows, names), infer_header):
        if headers := {mark: header for mark, rows in tried.items() if (header := find(rows))}:
            return max(headers.items(), key=lambda item: (filled(item[1]), len(item[1][1])))
    # With no known header, a separator is what splits most rows; a sentence's commas split only some.
    splitting = [mark for mark, rows in tried.items() if sum(len(row[1]) > 1 for row in rows) > 0.6 * len(rows)]
    return max(splitting, key=lambda mark: len(tried[mark][-1][1]), default=marks[0]), None


def _header(opening: list[Row], names: Sequence[str], separator: str, where: str) -> Row:
    if header := find_header(opening, names) or infer_header(opening):
        return header
    # A lone column of sentences needs no header; anything else is for the caller to refuse, by its columns.
    first = max(opening[:5], key=filled)
    if filled(first) > 1 and not (separator and any(len(row[1]) == 1 for row in opening[2:])):
        return first
    refuse_doubtful_header(opening, names, where)
    words = [row for row in opening[:3] if len(" ".join(row[1]).split()) == 1 and not find_header([row], names)]
    return words[0] if words else (0, ["caption"])


def _records(rows: Iterator[Row], names: Sequence[str], separator: str, where: str) -> Iterator[Record]:
    opening = list(islice(rows, HEADER_WITHIN))
    if not opening:
        return
    header = _header(opening, names, separator, where)
    columns = [cell.strip() for cell in header[1]]
    keys = [column_key(name) for name in columns]
    if repeated := [name for name, key in zip(columns, keys, strict=True) if key in names and keys.count(key) > 1]:
        raise NesError(f"{where} has several columns named {repeated[0]!r}. Rename all but one.")
    for line, cells in chain(opening, rows):
        if line <= header[0] or (cells == header[1] and filled(header) > 1):
            continue
        if separator and any(cell.strip() for cell in cells[len(columns) :]):
            if keys[-1] not in (*names, "caption"):
                raise NesError(
                    f"{where}, line {line}: {len(cells)} cells under {len(columns)} columns. Quote the text."
                )
            glue = f"{separator} " if separator in ",;" else separator
            cells = [*cells[: len(columns) - 1], glue.join(filter(None, cells[len(columns) - 1 :]))]
        elif header == (0, ["caption"]):
            cells = [" ".join(filter(None, cells))]
        yield f"line {line}", dict(zip(columns, chain(cells, [""] * len(columns)), strict=False))


def read_delimited(path: Path, encoding: str, names: Sequence[str]) -> Iterator[Record]:
    """Yield the rows of a CSV or TSV file. `names` are those that its caption column may have."""
    separator, _ = sniff(path, encoding, names)
    quoted = separator != "\t" or _is_quoted_tsv(path, encoding)
    return _records(_parse(read_lines(path, encoding), separator, path, True, quoted), names, separator, str(path))


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers record a wrong size, which would hide rows
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else str(value) for value in values]
        if any(cell.strip() for cell in cells):
            yield line, cells


def _choose_sheets(sheets: list[Any], names: Sequence[str], title: str | None, path: Path) -> list[Any]:
    if named := [sheet for sheet in sheets if title and column_key(sheet.title) == column_key(title)]:
        return named
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    headed = [sheet for sheet in visible if find_header(islice(_sheet_rows(sheet), HEADER_WITHIN), names)]
    chosen = headed or visible
    if sheets and (not chosen or (len(chosen) > 1 and title != "all")):
        titles = ", ".join(sheet.title + " (hidden)" * (sheet not in visible) for sheet in sheets)
        raise NesError(f"{path} has the sheets {titles}. Choose one with --split NAME, or pass --split all.")
    if others := [sheet.title + " (hidden)" * (sheet not in visible) for sheet in sheets if sheet not in chosen]:
        message = "%s: reading the sheet %s, and not %s. --split NAME chooses another."
        logger.warning(message, path, ", ".join(sheet.title for sheet in chosen), ", ".join(others))
    return chosen


def read_workbook(path: Path, names: Sequence[str], sheet_title: str | None = None) -> Iterator[Record]:
    """Yield the rows of the sheet with that title, or else of the one visible sheet that can hold the captions."""
    import openpyxl

    with loading(str(path)), path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in _choose_sheets([sheet for sheet in sheets if any(_sheet_rows(sheet))], names, sheet_title, path):
            records = _records(_sheet_rows(sheet), names, "", f"{path}, sheet {sheet.title}")
            is_split = sheet_title and column_key(sheet.title) == column_key(sheet_title)
            yield from ((where, {"split": sheet_title} | record if is_split else record) for where, record in records)


def sheet_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a workbook's one visible sheet, any header among them."""
    import openpyxl

    with loading(str(path)), path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible" and any(_sheet_rows(sheet))]
        if len(sheets) > 1:
            raise NesError(f"{path} has the sheets {', '.join(sheet.title for sheet in sheets)}. Save one by itself.")
        yield from chain.from_iterable(map(_sheet_rows, sheets))
