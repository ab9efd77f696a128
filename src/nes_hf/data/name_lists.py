"""A user's list of names to teach: a name a row, perhaps with its parent and a description."""

import logging
import unicodedata
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from nes_hf.data.headers import HEADER_WITHIN, Row, column_key, filled
from nes_hf.data.tables import headerless_rows, split_lines
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name
from nes_hf.modeling.terms import words_of

logger = logging.getLogger(__name__)

MOST_NAMES, LONGEST_NAME, LONGEST_DESCRIPTION = 100_000, 100, 500
COLUMNS = (
    ("name", "names", "term", "terms", "label", "labels", "commonname", "partname", "productname", "species", "breed"),
    ("parent", "parents", "category", "kind", "type", "group"),
    ("description", "descriptions", "lookslike"),
)


def name_key(name: str) -> str:
    """Return what two spellings of one name have in common."""
    return " ".join(words_of(name))


def _header(rows: list[Row]) -> tuple[int, list[int | None]] | None:
    """The header's line, and the places of the name, parent and description."""
    for place, (line, cells) in enumerate(rows[:HEADER_WITHIN]):
        keys = list(map(column_key, cells))
        places = [next((keys.index(key) for key in names if key in keys), None) for names in COLUMNS]
        alone = filled((line, cells)) == 1  # then it may be a name itself, unless no more than a title is above it
        if places[0] is not None and (not alone or place <= 1 or line - rows[place - 1][0] > 1):
            return line, places
    return None


def _name(cells: list[str], places: list[int | None], where: str) -> Name:
    found = ("" if place is None or place >= len(cells) else cells[place] for place in places)
    name = Name(*(" ".join(unicodedata.normalize("NFC", cell).split()) for cell in found))
    if not name_key(name.name):
        raise NesError(f"{where} has no name, or one without a letter or digit.")
    if max(len(name.name), len(name.parent)) > LONGEST_NAME or len(name.description) > LONGEST_DESCRIPTION:
        raise NesError(
            f"{where} is too long: a name has {LONGEST_NAME} characters at most, and a description "
            f"{LONGEST_DESCRIPTION}. Sentences go to --captions."
        )
    if name_key(name.parent).isdigit():
        raise NesError(f"{where}: {name.parent!r} is no parent. Add a first row that labels the names' column 'name'.")
    return name._replace(parent="") if name_key(name.parent) in ("", name_key(name.name)) else name


def _names_in(rows: Iterable[Row], source: str) -> list[Name]:
    listed = list(islice(rows, MOST_NAMES + HEADER_WITHIN))
    header = _header(listed)
    if not header:  # empty columns at the left of a sheet count for nothing
        margin = min(
            (next(place for place, cell in enumerate(cells) if cell.strip()) for _, cells in listed), default=0
        )
        listed = [
            (line, [*cells[margin : margin + 2], ", ".join(filter(None, cells[margin + 2 :]))])
            for line, cells in listed
        ]
    first, places = header or (0, [0, 1, 2])
    names: dict[str, tuple[int, Name]] = {}
    for line, cells in (row for row in listed if row[0] > first):
        name = _name(cells, places, f"{source}, line {line}")
        earlier_line, earlier = names.setdefault(key := name_key(name.name), (line, name))
        if any(
            ours and theirs and name_key(ours) != name_key(theirs) for ours, theirs in zip(name, earlier, strict=True)
        ):
            raise NesError(
                f"{source}, line {line}: {name.name!r} is on line {earlier_line} too, "
                "with another parent or description. Remove one."
            )
        if earlier_line != line:
            logger.warning(
                "%s, line %d: %r is on line %d already, and counts once.", source, line, name.name, earlier_line
            )
            names[key] = earlier_line, Name(*(theirs or ours for ours, theirs in zip(name, earlier, strict=True)))
    if not names:
        raise NesError(f"{source} holds no names. Write one a line.")
    if len(listed) >= MOST_NAMES + HEADER_WITHIN or len(names) > MOST_NAMES:
        raise NesError(f"{source} has over {MOST_NAMES:,} names, which is the limit.")
    return [name for _, name in names.values()]


def read_names(path: str | Path, encoding: str = "utf-8") -> list[Name]:
    """Return the names of a text, CSV or xlsx file."""
    return _names_in(headerless_rows(Path(path), encoding), str(path))


def parse_names(text: str) -> list[Name]:
    """Return the names of a text that is laid out as such a file."""
    return _names_in(split_lines(text.splitlines(), Path("The list")), "The list")
