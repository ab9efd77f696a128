"""The records of one file of captions: a table, a workbook, plain text or JSON."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

from nes_hf.data.captions.headers import NO_HEADER, choose_header, find_header, infer_header, refuse_doubtful_header
from nes_hf.data.captions.json_layouts import read_json_layout, read_json_lines
from nes_hf.data.captions.records import Source
from nes_hf.data.splits import select_split
from nes_hf.data.tables import (
    HEADER_WITHIN,
    SEPARATORS,
    WORKBOOK_ENDINGS,
    Line,
    Record,
    column_key,
    open_sheets,
    sheet_lines,
    split_lines,
)
from nes_hf.data.text_files import refuse_stand_in
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.terms import check_length

logger = logging.getLogger(__name__)

_FLICKR_LINE = re.compile(r"(\S+)#\d+\t(.*)", re.DOTALL)
_ENTITY_MARK = re.compile(r"\[/EN#\S+ ([^]]*)]")


def _table_records(lines: Iterator[Line], source: Source, separator: str, where: str) -> Iterator[Record]:
    """A sheet has no separator."""
    if not (opening := list(islice(lines, HEADER_WITHIN))):
        return
    header = choose_header(opening, source.columns, bool(separator), where)
    columns, keys = [cell.strip() for cell in header.cells], header.keys
    for name, key in zip(columns, keys, strict=True):
        if key in source.columns and keys.count(key) > 1:
            raise NesError(f"{where} has several columns named {name!r}. Rename all but one.")
    for line in chain(opening, lines):
        number, cells, last = *line, len(columns) - 1
        if number <= header.number or (cells == header.cells and header.filled > 1):
            continue
        if separator and line.joined("", last + 1).strip():  # a caption with the separator in it, and no quotes
            if keys[last] not in (*source.columns, "caption"):
                raise NesError(f"{where}, line {number}: {len(cells)} cells under {last + 1} columns. Quote the text.")
            cells = [*cells[:last], line.joined(f"{separator} " if separator in ",;" else separator, last)]
        elif header == NO_HEADER:
            cells = [line.joined(" ")]
        yield f"line {number}", dict(zip(columns, chain(cells, repeat("")), strict=False))


def _split(texts: Iterable[str], separator: str, source: Source, is_quoted: bool, strict: bool) -> Iterator[Line]:
    dialect = {"quoting": csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE, "skipinitialspace": separator in ",;"}
    return split_lines(texts, separator, source.name, strict=strict, **dialect)


def _is_quoted_tsv(source: Source) -> bool:
    """Spreadsheets quote a TSV's cells, and other programs do not. There, a stray mark would swallow lines."""
    try:
        lines = _split(source.texts(), "\t", source, is_quoted=True, strict=True)
        return not any("\n" in cell and ("\t" in cell or len(cells) == 1) for _, cells in lines for cell in cells)
    except NesError:
        return False


def _sniff(source: Source) -> tuple[str, Line | None]:
    """The separator under which the file has the widest header, and that header."""
    opening = [text[:1000] for text in islice(source.texts(), 2 * HEADER_WITHIN)]
    marks = sorted(SEPARATORS, key=lambda mark: mark != "\t") if ".tsv" in source.path.name.lower() else SEPARATORS
    tried = {mark: list(_split(opening, mark, source, mark != "\t", strict=False))[:HEADER_WITHIN] for mark in marks}
    for find in (partial(find_header, names=source.columns), infer_header):
        if headers := {mark: header for mark, lines in tried.items() if (header := find(lines))}:
            return max(headers.items(), key=lambda item: (item[1].filled, len(item[1].cells)))
    # With no known header, a separator is what splits most lines; a sentence's commas split only some.
    marked = [mark for mark, lines in tried.items() if sum(len(cells) > 1 for _, cells in lines) > 0.6 * len(lines)]
    return max(marked, key=lambda mark: len(tried[mark][-1].cells), default=marks[0]), None


def _delimited_records(source: Source) -> Iterator[Record]:
    separator, _ = _sniff(source)
    lines = _split(source.texts(), separator, source, separator != "\t" or _is_quoted_tsv(source), strict=True)
    return _table_records(lines, source, separator, str(source.path))


def _choose_sheets(sheets: list[Any], source: Source, title: str | None) -> list[Any]:
    """The one visible sheet that can hold the captions, or all such."""

    def titles(some_sheets: list[Any]) -> str:
        return ", ".join(sheet.title + " (hidden)" * (sheet not in visible) for sheet in some_sheets)

    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    headed = [one for one in visible if find_header(list(islice(sheet_lines(one), HEADER_WITHIN)), source.columns)]
    chosen = headed or visible
    if sheets and (not chosen or (len(chosen) > 1 and title != "all")):
        raise NesError(
            f"{source.path} has the sheets {titles(sheets)}. Choose one with --split NAME, or pass --split all."
        )
    if others := [sheet for sheet in sheets if sheet not in chosen]:
        message = "%s: reading the sheet %s, and not %s. --split NAME chooses another."
        logger.warning(message, source.path, titles(chosen), titles(others))
    return chosen


def _workbook_records(source: Source, title: str | None) -> Iterator[Record]:
    """A sheet that is chosen by its title is that split."""
    with open_sheets(source.path) as sheets:
        named = [sheet for sheet in sheets if title and column_key(sheet.title) == column_key(title)]
        for sheet in named or _choose_sheets(sheets, source, title):
            for where, record in _table_records(sheet_lines(sheet), source, "", f"{source.path}, sheet {sheet.title}"):
                yield where, {"split": title} | record if named else record


def _text_records(source: Source) -> Iterator[Record]:
    """A caption a line, the layouts of Flickr30k, or a table that was saved as .txt."""
    numbered = enumerate(islice(source.texts(), HEADER_WITHIN), 1)
    opening, column = [Line(number, [text]) for number, text in numbered if text.strip()], source.caption_column
    is_flickr = any(_FLICKR_LINE.fullmatch(line.cell(0)) for line in opening)
    if not is_flickr and (header := _sniff(source)[1]) and header.filled > 1:
        yield from _delimited_records(source)
        return
    if not (header := find_header(opening, source.columns)):
        refuse_doubtful_header(opening, source.columns, str(source.path))
    for number, text in islice(enumerate(source.texts(), 1), (header or NO_HEADER).number, None):
        if flickr := _FLICKR_LINE.fullmatch(text):
            yield f"line {number}", {"file_name": flickr[1], column: flickr[2]}
        elif "[/EN#" in text:
            plain = _ENTITY_MARK.sub(r"\1", check_length(text, str(source.path)))
            yield f"line {number}", {"image_id": source.path.stem, column: plain}
        elif text.strip():
            yield f"line {number}", {column: text}


def file_records(source: Source, usual: str) -> Iterator[Record]:
    """Yield the records of a file: those of its named or else the usual split."""
    if (ending := source.ending) in (".xls", ".ods", ".numbers", ".docx", ".pdf", ".pkl", ".pickle", ".pt", ".zip"):
        raise NesError(f"{ending} files are not read. Save {source.path.name} as .xlsx, .csv, .jsonl or .txt.")
    refuse_stand_in(source.path)
    read: Callable[[], Iterable[Record]]  # choosing a split may take a pass of its own
    if ending == ".json":
        read = read_json_layout(source)[0].copy
    elif ending in (".jsonl", ".ndjson"):
        read = partial(read_json_lines, source)
    elif ending in WORKBOOK_ENDINGS:
        read = list(_workbook_records(source, source.split or (usual if usual == "all" else None))).copy
    else:
        read = partial(_delimited_records if ending in (".csv", ".tsv") else _text_records, source)
    return select_split(read, source.split, usual, source.name, required=ending != ".json")
