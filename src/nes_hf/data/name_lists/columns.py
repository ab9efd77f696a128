"""Lists with a header: a user's own table, or an export of iNaturalist, eBird or GBIF."""

import re
from collections.abc import Sequence
from itertools import pairwise

from nes_hf.data.name_lists.labels import TAXA, is_id, is_kind, name_key, without_numbers
from nes_hf.data.name_lists.listing import Listing
from nes_hf.data.tables import HEADER_WITHIN, Line, column_key
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

# In order of preference.
COMMON = ("commonname", "primarycomname", "comname", "englishname", "vernacularname", "taxoncommonname")
SCIENTIFIC = ("species", "scientificname", "sciname", "taxonname")
NAMES = ("name", "names", *COMMON, "displayname", "classname", "labelname", "partname", "productname")
# These may be names themselves, so only a row that opens a table counts as its header by them.
MAYBE_NAMES = ("term", "terms", "breed", "breeds", *SCIENTIFIC, "label", "labels", "keyword", "keywords", "classes")
KINDS = ("parent", "parents", "supercategory", "category", "kind", "type", "group")
DESCRIPTIONS = ("description", "descriptions", "lookslike")
NUMBERS = ("id", "no", "nr", "number", "index", "code", "sku")
OTHERS = (*NUMBERS, "count", "quantity", "price", "origin", "country", "notes", "comment", "url", "synonyms")
RANKS = ("iconictaxonname", "taxonclassname", "class", "taxonkingdomname", "kingdom")
# Columns that show an export. Its description is an observer's note, and its category a rank.
EBIRD = ("taxonorder", "taxonomicorder", "speciescode", "submissionid")
EXPORTS = (*EBIRD, "observedon", "qualitygrade", "iconictaxonname", "taxonid", "gbifid", "taxonkey", "occurrenceid")
_KNOWN = {*NAMES, *MAYBE_NAMES, *KINDS, *DESCRIPTIONS, *OTHERS, *EXPORTS}

_ENDS_IN_NAME = re.compile(r"(?<!file)(?<!image)(?<!user)(?<!mixed)(?:name|breed|species)s?$")
_WITHOUT_AUTHOR = re.compile(r"\w+(?: (?!(?:de|van|von|ex|et)\b)[a-z-]+\b(?!\.))*")
_UNDECIDED_BIRD = re.compile(r" sp\.|/| x ")  # eBird's "gull sp.", "Greater/Lesser Scaup" and hybrids


def _opens_table(lines: Sequence[Line], place: int) -> bool:
    """Whether no more than a title is above a line, and its cells are no values of their columns."""
    line, above, below = lines[place], lines[:place], lines[place + 1 :]
    if line.filled == 1:
        gaps = [lower.number - upper.number > 1 for upper, lower in pairwise(lines)]
        is_set_apart = place == 1 and gaps[0] and not all(gaps)
        return all(other.filled <= 1 for other in below) and (not above or is_set_apart)
    cells = [(at, cell) for at, cell in enumerate(line.cells) if at and cell]
    recurs = any(other.cells != line.cells and other.cell(at) == cell for other in below for at, cell in cells)
    return not (recurs or is_kind(line.cell(1)) or any(other.filled >= line.filled for other in above))


def find_labels(lines: Sequence[Line], column: str | None) -> Line | None:
    """Return the line that labels a list's columns, or None if it has none."""
    lines, found = lines[:HEADER_WITHIN], []
    for place, line in enumerate(lines):
        keys, known = line.keys, _KNOWN.intersection(line.keys)
        is_sure = len(known) > 1 or bool(column and column_key(column) in keys)
        is_sure = is_sure or (any(key in NAMES for key in keys) and (line.filled > 1 or place <= 3))
        is_likely = any(key in MAYBE_NAMES or _ENDS_IN_NAME.search(key) for key in keys)
        is_likely = is_likely or (bool(known) and line.filled > 1 and (keys[0] in NUMBERS or keys[0] not in known))
        if is_sure or (is_likely and _opens_table(lines, place)):
            found.append(((line.filled, is_sure, -place), line))
    return max(found)[1] if found else None


def _name_column(header: Line, lines: Sequence[Line], column: str | None, listing: Listing) -> int:
    keys = header.keys
    if column:
        places = [at for at, key in enumerate(keys) if key == column_key(column) or str(at + 1) == column]
    else:
        worded = [at for at in range(len(keys)) if not all(is_id(line.cell(at)) for line in lines[:HEADER_WITHIN])]
        known = [at for name in (*NAMES, *MAYBE_NAMES) for at, key in enumerate(keys) if key == name]
        places = ([at for at in known if at in worded] or known)[:1]
        places = places or [at for at in worded if _ENDS_IN_NAME.search(keys[at])]
        places = places or [at for at in worded if keys[at] not in ("", *KINDS, *DESCRIPTIONS, *OTHERS)]
    if len(places) != 1 or keys.count(keys[places[0]]) > 1:
        problem = f"no single column is named {column!r}" if column else "it is unclear which column has the names"
        columns = ", ".join(repr(label) for label in header.cells[:30] if label)
        where = listing.where(header.number)
        raise NesError(f"{where}: {problem}. The columns are {columns}. Choose one with --column.")
    return places[0]


def _places(keys: list[str], wanted: Sequence[str]) -> list[int]:
    return [keys.index(key) for key in wanted if key in keys]


def _read_export(keys: list[str], lines: Sequence[Line], places: list[int], listing: Listing) -> None:
    """An observation goes by the first of `places` that it has a name in."""
    ranks, is_ebird = _places(keys, RANKS), any(key in EBIRD for key in keys)
    for line in lines:
        place = next(filter(line.cell, places), places[0])
        name = line.cell(place)
        if is_ebird:
            name = re.sub(r" \(.*\)$", "", name)  # a subspecies or a form
        if not name_key(name) or (is_ebird and _UNDECIDED_BIRD.search(name)):
            listing.leave_out(line.number, name or line.cell(0), "not identified")
            continue
        if keys[place] == "scientificname" and (bare := _WITHOUT_AUTHOR.match(name)):
            name = bare[0]
        parents = filter(None, (TAXA.get(line.cell(at).lower()) for at in ranks))
        listing.add(line.number, Name(name, next(parents, "bird" if is_ebird else "")), first_wins=True)


def read_columns(header: Line, lines: Sequence[Line], column: str | None, listing: Listing) -> None:
    """Add the names in the lines under a header."""
    keys, chosen = header.keys, _name_column(header, lines, column, listing)
    if _places(keys, EXPORTS) and _places(keys, COMMON + SCIENTIFIC):
        return _read_export(keys, lines, [chosen] if column else [chosen, *_places(keys, SCIENTIFIC)], listing)
    parent = next((at for at in _places(keys, KINDS + RANKS[:2]) if at != chosen), None)
    description = next((at for at in _places(keys, DESCRIPTIONS) if at != chosen), None)
    for line, name in zip(lines, without_numbers([line.cell(chosen) for line in lines]), strict=True):
        described, beyond = line.cell(description), line.joined(start=len(keys))
        if beyond and description == len(keys) - 1:
            described += f", {beyond}"
        elif beyond:
            listing.leave_out(line.number, beyond, "past the last column")
        listing.add(line.number, Name(name, line.cell(parent), described))
