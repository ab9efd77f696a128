"""Keyword hierarchies: indented, as Lightroom exports them, or as paths, as darktable and digiKam write them."""

import re
from collections.abc import Sequence

from nes_hf.data.name_lists.labels import parent_share, without_numbers
from nes_hf.data.name_lists.listing import Listing
from nes_hf.data.tables import Line
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

_SYNONYM, _HEADING = re.compile(r"\{.*\}"), re.compile(r"\[.*\]|.*:")


def outline_paths(lines: Sequence[Line], listing: Listing) -> list[Line]:
    """Return each keyword after those that it is indented under, from lines with one filled cell."""
    paths, above = [], dict[int, str]()
    places = [next((depth, text) for depth, text in enumerate(cells) if text) for _, cells in lines]
    labels = without_numbers([text for _, text in places])
    for (number, _), (depth, _), label in zip(lines, places, labels, strict=True):
        if _SYNONYM.fullmatch(label):
            listing.leave_out(number, label, "synonyms")
        else:
            above = {level: text for level, text in above.items() if level < depth} | {depth: label}
            paths.append(Line(number, list(above.values())))
    return paths


def split_paths(lines: Sequence[Line], mark: str, listing: Listing) -> list[Line] | None:
    """Return lines as paths, or None if the mark is part of their names or sets off the parent after each name."""
    paths = [Line(line.number, [part.strip() for part in line.joined().strip(mark).split(mark)]) for line in lines]
    deep = [parts for _, parts in paths if len(parts) > 1]
    firsts, seconds = (parent_share([parts[place] for parts in deep]) for place in (0, 1))
    if mark == "/":  # also in "AC/DC" and "B7-220/9"
        is_worded = all(re.search(r"[^\W\d]{2}", parts[-1]) and not re.search(r"\d", parts[0]) for parts in deep)
        return paths if is_worded and firsts > 0.5 and 2 * len(deep) >= len(paths) else None
    if mark == "|" and deep and not firsts and not seconds:
        number, parts = next(path for path in paths if len(path.cells) > 1)
        raise NesError(
            f"{listing.where(number)}: either {parts[0]!r} or {parts[-1]!r} could be the name. Add a first line "
            "such as 'name|parent' or 'parent|name'."
        )
    has_common_root = len({parts[0] for parts in deep}) < len(deep)
    return paths if deep and (mark != "|" or has_common_root or firsts > seconds) else None


def read_leaves(paths: Sequence[Line], listing: Listing) -> None:
    """Add the end of each path as a name under the keyword before it, unless other keywords are under it."""
    branches = {tuple(parts[:end]) for _, parts in paths for end in range(1, len(parts))}
    for number, parts in paths:
        if tuple(parts) in branches or _HEADING.fullmatch(parts[-1]):
            listing.leave_out(number, parts[-1], "parents or headings")
            continue
        parent = next(filter(None, reversed(parts[:-1])), "").strip("[]:")
        listing.add(number, Name(parts[-1], parent), first_wins=True)
