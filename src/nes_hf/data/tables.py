"""The lines of a table, from delimited text or from a workbook's sheets."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import regex

from nes_hf.data.photo_keys import composed
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.terms import LONGEST_TEXT

SEPARATORS = ",;\t|"
HEADER_WITHIN = 30  # lines; titles and notes may stand above the header
WORKBOOK_ENDINGS = (".xlsx", ".xlsm")

Record = tuple[str, dict[str, Any]]  # where it stands, and its values by column


def column_key(name: object) -> str:
    """Return the same key for `Image ID`, `image-id` and `image_id`."""
    return regex.sub(r"[\W_]+", "", composed(str(name))).casefold()


class Line(NamedTuple):
    """A line of a table, before its columns have names."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many of its cells hold anything."""
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def keys(self) -> list[str]:
        """Its cells as the keys of columns. A long text names no column."""
        return [column_key(cell) if len(cell) < 200 else "" for cell in self.cells]

    def cell(self, place: int | None) -> str:
        """Return a cell, or nothing if it has no such."""
        return self.cells[place] if place is not None and place < len(self.cells) else ""

    def joined(self, glue: str = ", ", start: int = 0) -> str:
        """Return its filled cells from `start` on as one text."""
        return glue.join(filter(None, self.cells[start:]))


def split_lines(texts: Iterable[str], separator: str, where: str, **dialect: Any) -> Iterator[Line]:
    """Yield the filled lines of delimited text. One with a line break in a cell has the number at which it starts."""
    reader, start = csv.reader(texts, delimiter=separator, **dialect), 1
    try:
        for cells in reader:
            if (line := Line(start, cells)).filled:
                yield line
            start = reader.line_num + 1
    except csv.Error as error:
        problem = f"a quotation mark is out of place ({error})"
        if "field limit" in str(error):
            problem = f"a cell is past the limit of {LONGEST_TEXT:,} characters, or a quotation mark is not closed"
        raise NesError(f"{where}, line {start}: {problem}.") from error


def sheet_lines(sheet: Any) -> Iterator[Line]:
    """Yield the filled lines of a sheet."""
    sheet.reset_dimensions()  # some writers record a wrong size, which would hide rows
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if (line := Line(number, ["" if value is None else str(value) for value in values])).filled:
            yield line


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Any]]:
    """Open a workbook, and give those of its sheets that hold anything."""
    import openpyxl

    with loading(str(path)), path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        yield [sheet for sheet in sheets if any(sheet_lines(sheet))]
