"""Lists with a header: a user's own table, or an export of iNaturalist, eBird or GBIF."""

import re
from collections.abc import Sequence
from itertools import pairwise

from nes_hf.data.headers import HEADER_WITHIN, Row, column_key, filled
from nes_hf.data.name_lists.kinds import TAXA, is_kind
from nes_hf.data.name_lists.labels import is_id, without_numbers
from nes_hf.data.name_lists.listing import Listing, name_key
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

# In order of preference.
COMMON = ("commonname", "primarycomname", "comname", "englishname", "vernacularname", "taxoncommonname")
SCIENTIFIC = ("species", "scientificname", "sciname", "taxonname")
NAMES = ("name", "names", *COMMON, "displayname", "classname", "labelname", "partname", "productname")
# These may be names themselves, so only a row that opens a table counts as its header by them.
MAYBE_NAMES = ("term", "terms", "breed", "breeds", *SCIENTIFIC, "label", "labels", "keyword", "keywords", "classes")
PARENTS = ("parent", "parents", "supercategory", "category", "kind", "type", "group")
DESCRIPTIONS = ("description", "descriptions", "lookslike")
NUMBERS = ("id", "no", "nr", "number", "index", "code", "sku")
OTHERS = (*NUMBERS, "count", "quantity", "price", "origin", "country", "notes", "comment", "url", "synonyms")
RANKS = ("iconictaxonname", "taxonclassname", "class", "taxonkingdomname", "kingdom")
# Columns that show an export. Its description is an observer's note, and its category a rank.
EBIRD = ("taxonorder", "taxonomicorder", "speciescode", "submissionid")
EXPORTS = (*EBIRD, "observedon", "qualitygrade", "iconictaxonname", "taxonid", "gbifid", "taxonkey", "occurrenceid")

_ENDS_IN_NAME = re.compile(r"(?<!file)(?<!image)(?<!user)(?<!mixed)(?:name|breed|species)s?$")
_WITHOUT_AUTHOR = re.compile(r"\w+(?: (?!(?:de|van|von|ex|et)\b)[a-z-]+\b(?!\.))*")
_UNDECIDED_BIRD = re.compile(r" sp\.|/| x ")  # eBird's "gull sp.", "Greater/Lesser Scaup" and hybrids


def _keys(row: Row) -> list[str]:
    return [column_key(cell) if len(cell) < 200 else "" for cell in row[1]]


def _opens_table(rows: Sequence[Row], place: int) -> bool:
    """Whether no more than a title is above a row, and its cells are no values of their columns."""
    row, above, below = rows[place], rows[:place], rows[place + 1 :]
    if filled(row) == 1:
        gaps = [lower[0] - upper[0] > 1 for upper, lower in pairwise(rows)]
        is_set_apart = place == 1 and gaps[0] and not all(gaps)
        return all(filled(other) <= 1 for other in below) and (not above or is_set_apart)
    cells = list(enumerate(row[1]))[1:]
    recurs = any(cell and other != row[1] and other[at : at + 1] == [cell] for _, other in below for at, cell in cells)
    return not (recurs or is_kind(row[1][1]) or any(filled(other) >= filled(row) for other in above))


def find_header(rows: Sequence[Row], column: str | None) -> Row | None:
    """Return the row that labels a list's columns, or None if it has none."""
    rows, found = rows[:HEADER_WITHIN], []
    for place, row in enumerate(rows):
        keys = _keys(row)
        known = [key for key in keys if key in (*NAMES, *MAYBE_NAMES, *PARENTS, *DESCRIPTIONS, *OTHERS, *EXPORTS)]
        is_sure = len(set(known)) > 1 or (column and column_key(column) in keys)
        is_sure = is_sure or (any(key in NAMES for key in keys) and (filled(row) > 1 or place <= 3))
        is_likely = any(key in MAYBE_NAMES or _ENDS_IN_NAME.search(key) for key in keys)
        is_likely = is_likely or (bool(known) and filled(row) > 1 and (keys[0] in NUMBERS or keys[0] not in known))
        if is_sure or (is_likely and _opens_table(rows, place)):
            found.append(((filled(row), bool(is_sure), -place), row))
    return max(found)[1] if found else None


def _name_column(header: Row, rows: Sequence[Row], column: str | None, listing: Listing) -> int:
    keys = _keys(header)
    if column:
        places = [at for at, key in enumerate(keys) if key == column_key(column) or str(at + 1) == column]
    else:
        worded = [at for at in range(len(keys)) if not all(is_id(cell(row, at)) for row in rows[:HEADER_WITHIN])]
        known = [at for name in (*NAMES, *MAYBE_NAMES) for at, key in enumerate(keys) if key == name]
        places = ([at for at in known if at in worded] or known)[:1]
        places = places or [at for at in worded if _ENDS_IN_NAME.search(keys[at])]
        places = places or [at for at in worded if keys[at] not in ("", *PARENTS, *DESCRIPTIONS, *OTHERS)]
    if len(places) != 1 or keys.count(keys[places[0]]) > 1:
        problem = f"no single column is named {column!r}" if column else "it is unclear which column has the names"
        columns = ", ".join(repr(label) for label in header[1][:30] if label)
        raise NesError(f"{listing.where(header[0])}: {problem}. The columns are {columns}. Choose one with --column.")
    return places[0]


def cell(row: Row, place: int | None) -> str:
    """Return a row's cell, or nothing if it has no such."""
    return row[1][place] if place is not None and place < len(row[1]) else ""


def _read_export(keys: list[str], rows: Sequence[Row], chosen: int, is_asked: bool, listing: Listing) -> None:
    """An observation without a common name goes by its scientific one."""
    places = [chosen, *(keys.index(key) for key in SCIENTIFIC if key in keys and not is_asked)]
    ranks, is_ebird = [keys.index(key) for key in RANKS if key in keys], any(key in EBIRD for key in keys)
    for row in rows:
        place = next((at for at in places if cell(row, at)), chosen)
        name = cell(row, place)
        if is_ebird:
            name = re.sub(r" \(.*\)$", "", name)  # a subspecies or a form
        if not name_key(name) or (is_ebird and _UNDECIDED_BIRD.search(name)):
            listing.leave_out(row[0], name or row[1][0], "not identified")
            continue
        if keys[place] == "scientificname" and (bare := _WITHOUT_AUTHOR.match(name)):
            name = bare[0]
        parents = filter(None, (TAXA.get(cell(row, at).lower()) for at in ranks))
        listing.add(row[0], Name(name, next(parents, "bird" if is_ebird else "")), first_wins=True)


def read_columns(header: Row, rows: Sequence[Row], column: str | None, listing: Listing) -> None:
    """Add the names in the rows under a header."""
    keys = _keys(header)
    chosen = _name_column(header, rows, column, listing)
    if any(key in EXPORTS for key in keys) and any(key in (*COMMON, *SCIENTIFIC) for key in keys):
        return _read_export(keys, rows, chosen, bool(column), listing)
    parent, description = (
        next((keys.index(key) for key in names if key in keys and keys.index(key) != chosen), None)
        for names in ((*PARENTS, *RANKS[:2]), DESCRIPTIONS)
    )
    for row, name in zip(rows, without_numbers([cell(row, chosen) for row in rows]), strict=True):
        described, kind = cell(row, description), cell(row, parent)
        if beyond := ", ".join(filter(None, row[1][len(keys) :])):
            if description == len(keys) - 1:
                described += f", {beyond}"
            else:
                listing.leave_out(row[0], beyond, "past the last column")
        listing.add(row[0], Name(name, TAXA.get(kind.lower(), kind), described))
