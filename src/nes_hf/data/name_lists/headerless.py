"""Lists without a header, whose layout shows in their cells alone."""

import re
from collections.abc import Sequence

from nes_hf.data.name_lists.hierarchies import outline_paths, read_leaves, split_paths
from nes_hf.data.name_lists.labels import SYNSET, TAXA, UUID, is_id, is_kind, name_key, parent_share, without_numbers
from nes_hf.data.name_lists.listing import ADD_HEADER, Listing
from nes_hf.data.tables import Line
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

NO_ANIMAL = ("blank", "no cv result")  # among SpeciesNet's labels
_LATIN = re.compile(r"[A-Z][a-z]+(?:us|a|um|is|es|o|x) [a-z]+(?:us|a|um|is|es|o|x|i|ae|ns|or)")
_DESCRIPTION = re.compile(r"(?:an?|the|some) .*|\S+(?: \S+){3,}", re.IGNORECASE)


def _read_speciesnet(lines: Sequence[Line], listing: Listing) -> None:
    """Its columns are an id, the class, order, family, genus and species, and the common name."""
    for line in lines:
        name = line.cell(6) or f"{line.cell(4).title()} {line.cell(5)}".strip()
        if name in ("", *NO_ANIMAL):
            listing.leave_out(line.number, name or line.cell(0), "not identified")
        else:
            listing.add(line.number, Name(name, TAXA.get(line.cell(1), "")), first_wins=True)


def _have_parents(lines: Sequence[Line]) -> bool:
    return parent_share([line.cell(1) for line in lines]) > 0.5


def _are_synsets(lines: Sequence[Line]) -> bool:
    return all(re.match(SYNSET, line.cell(0)) for line in lines)


def _are_numbers_names(lines: Sequence[Line]) -> bool:
    """Numbers in the first column may be names, of aircraft or parts. Then parents or descriptions follow them."""
    if not all(cells[0].isdigit() and cells[0].lstrip("0") not in ("", "1") for _, cells in lines):
        return False
    return any(_DESCRIPTION.fullmatch(line.cell(2)) for line in lines) or _have_parents(lines)


def _opens_with_ids(lines: Sequence[Line]) -> bool:
    has_ids = all(is_id(cells[0]) or not cells[0] for _, cells in lines)
    return has_ids and any(line.cell(1) for line in lines) and not _are_numbers_names(lines)


def _has_synonyms(lines: Sequence[Line]) -> bool:
    """Whether what follows the names are other names for them, as in "pug, pug-dog", more often than parents."""
    pairs = [line.cells[:2] for line in lines if line.cell(1)]
    alike = [
        other for name, other in pairs if f" {name_key(name)} " in f" {name_key(other)} " or _LATIN.fullmatch(other)
    ]
    return len(alike) > parent_share([other for _, other in pairs]) * len(pairs)


def _is_line_of_names(line: Line, is_prose: bool) -> bool:
    """Whether a list's only line is more than a name with its parent and description."""
    if line.filled < (3 if is_prose else 4):
        return False
    name, parent, description = line.cells[:3]
    is_described = _DESCRIPTION.fullmatch(description) or name_key(parent) in name_key(description)
    has_parent = len(line.cells) == 3 and is_kind(parent) and not is_kind(name)
    return not is_described and not has_parent


def _read_lone_column(lines: Sequence[Line], listing: Listing) -> None:
    for mark in ("|", " > ", "/"):
        if paths := split_paths(lines, mark, listing):
            return read_leaves(paths, listing)
        if mark == "|" and any(mark in line.joined() for line in lines):
            table = [Line(line.number, [part.strip() for part in line.joined().split(mark)]) for line in lines]
            return read_headerless(table, listing)
    read_leaves(outline_paths(lines, listing), listing)


def _below_title(lines: Sequence[Line], listing: Listing) -> Sequence[Line]:
    """Above lines that all open with an id, a few without one are a title, or a header in words that are not known."""
    has_id = [_are_synsets([line]) or (is_id(line.cell(0)) and line.filled > 1) for line in lines]
    titles = has_id.count(False)
    if titles > 3 or titles >= len(lines) - 1 or any(has_id[:titles]) or _are_numbers_names(lines[titles:]):
        return lines
    listing.leave_out_titles(lines[:titles])
    return lines[titles:]


def _read_in_order(lines: Sequence[Line], has_synonyms: bool, listing: Listing) -> None:
    """A name is followed by its parent and its description, or else by synonyms."""
    has_parents = _have_parents(lines)
    for line, name in zip(lines, without_numbers([line.cell(0) for line in lines]), strict=True):
        parent, description = line.cell(1), line.joined(start=2)
        if is_id(parent) and not parent[0].isdigit():
            parent = ""
        if has_synonyms and line.filled > 1:
            listing.leave_out(line.number, line.joined(start=1), "synonyms")
            parent = description = ""
        elif line.filled > 3 and not (has_parents or _DESCRIPTION.fullmatch(line.cell(2))):
            where = listing.where(line.number)
            raise NesError(f"{where} has {line.filled} cells. Write one name a line. Or: {ADD_HEADER}")
        listing.add(line.number, Name(name, parent, description))


def read_headerless(lines: Sequence[Line], listing: Listing, is_prose: bool = False) -> None:
    """Add the names in lines that have no header. `is_prose` says that a space follows each comma."""
    lines = _below_title(lines, listing)
    if all(line.filled == 1 for line in lines):
        return _read_lone_column(lines, listing)
    if all(re.fullmatch(UUID, cells[0]) for _, cells in lines) and max(len(cells) for _, cells in lines) == 7:
        return _read_speciesnet(lines, listing)
    are_synsets = _are_synsets(lines)
    while _opens_with_ids(lines):
        lines = [Line(number, cells[1:] or [""]) for number, cells in lines]
        are_synsets = are_synsets or _are_synsets(lines)
    if are_synsets:
        lines = [Line(number, [part.strip() for part in ",".join(cells).split(",")]) for number, cells in lines]
    elif len(lines) == 1 and _is_line_of_names(lines[0], is_prose):
        lines = [Line(lines[0].number, [cell]) for cell in lines[0].cells if cell]
    _read_in_order(lines, are_synsets or _has_synonyms(lines), listing)
