"""CSV that a spreadsheet can open, and that goes on in whatever way the spreadsheet saved it."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from nes_hf.data.outputs.base import LineOutput, Row, columns_of, encode_text
from nes_hf.data.photo_keys import PHOTO_ENDING
from nes_hf.data.tables import HEADER_WITHIN, SEPARATORS, column_key


def as_text(value: object) -> str:
    """Return a cell's text, after an apostrophe if a spreadsheet would otherwise run it as a formula."""
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = "; ".join(value)
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


class _Layout(NamedTuple):
    header_line: int
    columns: list[str]  # as keys
    separator: str
    line_end: str


def _find_layout(opening: bytes) -> _Layout | None:
    for number, line in enumerate(opening[: 1 << 16].splitlines(keepends=True)[:HEADER_WITHIN], 1):
        text = line.decode("utf-8-sig", "replace")
        for separator in SEPARATORS:
            columns = list(map(column_key, next(csv.reader([text], delimiter=separator), [])))
            if {"filename", "caption"} <= set(columns):
                return _Layout(number, columns, separator, text[len(text.rstrip("\r\n")) :] or "\r\n")
    return None


def _is_same_cell(cell: str, value: object) -> bool:
    """A spreadsheet saves 0.0 as 0, 0.5 perhaps as 0,5, and true as TRUE."""
    if isinstance(value, float):
        return bool(re.fullmatch(r"\d+([.,]\d+)?", cell)) and float(cell.replace(",", ".")) == value
    return (cell.lower() if isinstance(value, bool) else cell) == encode_text(as_text(value)).decode()


class Csv(LineOutput):
    """A table with a header."""

    endings = (".csv",)
    _saved_columns: Sequence[str] = ()  # as the file had them when it was last read

    def key(self, file_name: str) -> str:
        """Return a file name as its cell reads."""
        return encode_text(as_text(file_name)).decode()

    def as_stored(self, row: Row) -> Row:
        """Return the row's filled cells."""
        return {column_key(name): encode_text(text).decode() for name, value in row.items() if (text := as_text(value))}

    def is_as_written(self, present: Row | None, row: Row) -> bool:
        """Return whether the cells are the row's, in those of its columns that the user has not deleted."""
        values = {column_key(name): value for name, value in row.items()}
        return present is not None and all(
            _is_same_cell(present.get(name, ""), values.get(name))
            for name in {*self._saved_columns, *present}
            if not self._is_row_number(name, present.get(name, ""))
        )

    def _is_row_number(self, column: str, cell: str) -> bool:
        """pandas saves its index as a first column without a name, and calls that "Unnamed: 0" on the next save."""
        opens_unnamed = not self._saved_columns[0].removeprefix("unnamed0")
        return opens_unnamed and column.startswith("unnamed") and cell.removesuffix(".0").isdecimal()

    def add_columns(self, names: Sequence[str]) -> None:
        """Add the columns that the header lacks, at its end."""
        content = self._content()
        if not (layout := _find_layout(content)):
            return
        if lacking := [name for name in names if column_key(name) not in layout.columns]:
            lines: list[bytes] = []
            for piece, _, _ in self._parse(content):
                cells, text = [""] * len(lacking) if lines else lacking, piece.rstrip(b"\r\n")
                added = "".join(layout.separator + cell for cell in cells).encode()
                lines.append(text + added + piece[len(text) :] if text else piece)
            self._save(b"".join(lines))

    def _may_be_cut(self, row: Row, opening: bytes) -> bool:
        """Once columns were moved or deleted, a last row that is shorter than ours was shortened by the user."""
        layout = _find_layout(opening)
        ours = (list(map(column_key, names)) for names in (row, self._header([row])))
        return layout is None or layout.columns in ours

    def _parse(self, content: bytes) -> list[tuple[bytes, str | None, Row]]:
        lines, layout = content.splitlines(keepends=True), _find_layout(content)
        if not content.removeprefix(b"\xef\xbb\xbf").strip():
            return []
        if layout is None or not ("rejectedentities" in layout.columns or self.is_ours):
            raise self._unreadable("it has no header with our columns in UTF-8")
        self._saved_columns = layout.columns
        title = b"".join(lines[: layout.header_line - 1])
        pieces: list[tuple[bytes, str | None, Row]] = [
            (title + lines[layout.header_line - 1], None, {"title": title} if title else {})
        ]
        body, start = lines[layout.header_line :], 0
        reader = csv.reader((line.decode() for line in body), delimiter=layout.separator, strict=True)
        # Two stray quotation marks make one valid cell of the rows between them.
        swallowed = re.compile(rf"[\r\n].*{PHOTO_ENDING.pattern[:-1]}{re.escape(layout.separator)}", re.IGNORECASE)
        try:
            for cells in reader:
                if any(map(swallowed.search, cells)):
                    raise csv.Error
                names = [*layout.columns, *map(str, range(len(cells)))]
                row = {name or "unnamed": cell for name, cell in zip(names, cells, strict=False) if cell}
                key = self.key(row["filename"]) if "filename" in row else None
                pieces.append((b"".join(body[start : reader.line_num]), key, row))
                start = reader.line_num
        except (csv.Error, UnicodeError) as error:
            problem = (
                "has a quotation mark out of place"
                if isinstance(error, csv.Error)
                else "is not UTF-8 (save it as CSV UTF-8)"
            )
            raise self._unreadable(f"line {layout.header_line + start + 1} {problem}") from None
        return pieces

    def _header(self, rows: Sequence[Row]) -> list[str]:
        return list(dict.fromkeys([*self.columns, *columns_of(rows)]))

    def _render(self, rows: Sequence[Row], opening: bytes) -> bytes:
        text, layout = io.StringIO(), _find_layout(opening)
        if layout is None:
            text.write("" if opening else "\ufeff")  # the mark tells Excel that this is UTF-8
            csv.writer(text).writerow(self._header(rows))
            layout = _Layout(1, list(map(column_key, self._header(rows))), ",", "\r\n")
        for cells in map(self.as_stored, rows):
            # Written with both line ends, so that a cell with either is quoted.
            csv.writer(line := io.StringIO(), delimiter=layout.separator).writerow(
                cells.get(name, "") for name in layout.columns
            )
            text.write(line.getvalue().removesuffix("\r\n") + layout.line_end)
        return encode_text(text.getvalue())
