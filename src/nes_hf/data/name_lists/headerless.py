"""Lists without a header, whose layout shows in their cells alone."""

import re
from collections.abc import Sequence

from nes_hf.data.headers import Row, filled
from nes_hf.data.name_lists.columns import cell
from nes_hf.data.name_lists.hierarchies import outline_paths, read_leaves, split_paths
from nes_hf.data.name_lists.kinds import TAXA, is_kind, parent_share
from nes_hf.data.name_lists.labels import SYNSET, UUID, is_id, without_numbers
from nes_hf.data.name_lists.listing import ADD_HEADER, Listing, name_key
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

NO_ANIMAL = ("blank", "no cv result")  # among SpeciesNet's labels
_LATIN = re.compile(r"[A-Z][a-z]+(?:us|a|um|is|es|o|x) [a-z]+(?:us|a|um|is|es|o|x|i|ae|ns|or)")
_DESCRIPTION = re.compile(r"(?:an?|the|some) .*|\S+(?: \S+){3,}", re.IGNORECASE)


def _read_speciesnet(rows: Sequence[Row], listing: Listing) -> None:
    """Its columns are an id, the class, order, family, genus and species, and the common name."""
    for row in rows:
        name = cell(row, 6) or f"{cell(row, 4).title()} {cell(row, 5)}".strip()
        if name in ("", *NO_ANIMAL):
            listing.leave_out(row[0], name or row[1][0], "not identified")
        else:
            listing.add(row[0], Name(name, TAXA.get(cell(row, 1), "")), first_wins=True)


def _are_numbers_names(rows: Sequence[Row]) -> bool:
    """Numbers in the first column may be names, of aircraft or parts. Then parents or descriptions follow them."""
    if not all(cells[0].isdigit() and cells[0].lstrip("0") not in ("", "1") for _, cells in rows):
        return False
    is_described = any(_DESCRIPTION.fullmatch(cell(row, 2)) for row in rows)
    return is_described or parent_share([cell(row, 1) for row in rows]) > 0.5


def _opens_with_ids(rows: Sequence[Row]) -> bool:
    has_ids = all(is_id(cells[0]) or not cells[0] for _, cells in rows)
    return has_ids and any(cell(row, 1) for row in rows) and not _are_numbers_names(rows)


def _has_synonyms(rows: Sequence[Row]) -> bool:
    """Whether what follows the names are other names for them, as in "pug, pug-dog", more often than parents."""
    pairs = [(row[1][0], cell(row, 1)) for row in rows if cell(row, 1)]
    alike = sum(
        f" {name_key(name)} " in f" {name_key(other)} " or bool(_LATIN.fullmatch(other)) for name, other in pairs
    )
    return alike > parent_share([other for _, other in pairs]) * len(pairs)


def _is_line_of_names(cells: Sequence[str], is_prose: bool) -> bool:
    """Whether a list's only row is more than a name with its parent and description."""
    if sum(map(bool, cells)) < (3 if is_prose else 4):
        return False
    is_described = any(_DESCRIPTION.fullmatch(text) or name_key(cells[1]) in name_key(text) for text in cells[2:3])
    has_parent = len(cells) == 3 and is_kind(cells[1]) and not is_kind(cells[0])
    return bool(cells[1]) and not is_described and not has_parent


def _read_lone_column(rows: Sequence[Row], listing: Listing) -> None:
    for mark in ("|", " > ", "/"):
        if paths := split_paths(rows, mark, listing):
            return read_leaves(paths, listing)
        if mark == "|" and any(mark in text for _, cells in rows for text in cells):
            table = [(line, [part.strip() for part in "".join(cells).split(mark)]) for line, cells in rows]
            return read_headerless(table, listing)
    read_leaves(outline_paths(rows, listing), listing)


def _below_title(rows: Sequence[Row], listing: Listing) -> Sequence[Row]:
    """Above rows that all open with an id, a few without one are a title, or a header in words that are not known."""
    has_id = [bool(re.match(SYNSET, row[1][0])) or (is_id(row[1][0]) and filled(row) > 1) for row in rows]
    titles = has_id.count(False)
    if titles > 3 or titles >= len(rows) - 1 or any(has_id[:titles]) or _are_numbers_names(rows[titles:]):
        return rows
    for line, cells in rows[:titles]:
        listing.leave_out(line, ", ".join(filter(None, cells)), "the header or a title")
    return rows[titles:]


def read_headerless(rows: Sequence[Row], listing: Listing, is_prose: bool = False) -> None:
    """Add the names in rows that have no header. `is_prose` says that a space follows each comma."""
    rows = _below_title(rows, listing)
    if all(filled(row) == 1 for row in rows):
        return _read_lone_column(rows, listing)
    if all(re.fullmatch(UUID, cells[0]) for _, cells in rows) and max(len(cells) for _, cells in rows) == 7:
        return _read_speciesnet(rows, listing)
    are_synsets = all(re.match(SYNSET, cells[0]) for _, cells in rows)
    while _opens_with_ids(rows):
        rows = [(line, cells[1:] or [""]) for line, cells in rows]
        are_synsets = are_synsets or all(re.match(SYNSET, cells[0]) for _, cells in rows)
    if are_synsets:
        rows = [(line, [part.strip() for part in ",".join(cells).split(",")]) for line, cells in rows]
    elif len(rows) == 1 and _is_line_of_names(rows[0][1], is_prose):
        rows = [(rows[0][0], [text]) for text in rows[0][1] if text]
    has_synonyms = are_synsets or _has_synonyms(rows)
    has_parents = parent_share([cell(row, 1) for row in rows]) > 0.5
    for row, name in zip(rows, without_numbers([cells[0] for _, cells in rows]), strict=True):
        line, parent, rest = row[0], cell(row, 1), ", ".join(filter(None, row[1][2:]))
        if is_id(parent) and not parent[0].isdigit():
            parent = ""
        if has_synonyms and filled(row) > 1:
            listing.leave_out(line, ", ".join(filter(None, row[1][1:])), "synonyms")
            parent = rest = ""
        elif filled(row) > 3 and not (has_parents or _DESCRIPTION.fullmatch(cell(row, 2))):
            raise NesError(f"{listing.where(line)} has {filled(row)} cells. Write one name a line. Or: {ADD_HEADER}")
        listing.add(line, Name(name, TAXA.get(parent.lower(), parent), rest))
