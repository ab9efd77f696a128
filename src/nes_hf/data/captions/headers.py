"""Finding the line of a table of captions that names its columns."""

import re
from collections.abc import Sequence

from nes_hf.data.captions.records import FILE_COLUMNS, ID_COLUMNS, OTHER_CAPTION_COLUMNS
from nes_hf.data.photo_keys import PHOTO_ENDING
from nes_hf.data.tables import Line
from nes_hf.modeling.errors import NesError

_TITLE_LINES = 5
_EVERYDAY_WORDS = ("text", "comment", "description", "descriptions", "prompt", "prompts", "alt")  # a cell may say these
_NOTE = re.compile(r"sep=.?|#.*|[\w ]{1,30}:.*[^.]")  # as exports put above a header
_ADDRESS = re.compile(r"(?:https?|s3|gs)://\S+")
NO_HEADER = Line(0, ["caption"])  # of a lone column of sentences


def names_photo(cell: str) -> bool:
    """Return whether a cell is a photo's file name or an address."""
    return bool(PHOTO_ENDING.search(cell.strip()) or _ADDRESS.fullmatch(cell.strip()))


def _certainty(line: Line, names: Sequence[str]) -> int:
    """0 for no header, 1 for an everyday word that could be one, 2 for a name that is one, 3 with a photo column."""
    chosen = len(names) == 1  # by --column
    found = [key for key in line.keys if key in names or (not chosen and key in OTHER_CAPTION_COLUMNS)]
    if not found or any(map(names_photo, line.cells)):
        return 0
    if any(key in ("id", "url", *ID_COLUMNS, *FILE_COLUMNS) for key in line.keys) and line.filled > 1:
        return 3
    return 2 if chosen or any(key not in _EVERYDAY_WORDS for key in found) else 1


def _is_under_title(lines: Sequence[Line], place: int, is_sure: bool, is_chosen: bool) -> bool:
    """Whether what stands above a lone word is a title or notes, and not captions."""
    line, above = lines[place], lines[:place]
    are_notes = all(_NOTE.fullmatch(other.joined(" ").strip()) for other in above)
    are_sentences = any(other.joined("").rstrip().endswith((".", "!", "?", "。")) for other in above)
    has_gap_above = place <= _TITLE_LINES and above[-1].number + 1 < line.number < 2 * place + _TITLE_LINES
    has_gap_below = place + 1 < len(lines) and lines[place + 1].number > line.number + 1
    return are_notes or (has_gap_above and not has_gap_below) or (is_sure and (is_chosen or not are_sentences))


def find_header(lines: Sequence[Line], names: Sequence[str]) -> Line | None:
    """Return the line that names a caption column, unless the lines above it are data and not a title."""
    wide, ranked = [line for line in lines if line.filled > 1], []
    for place, line in enumerate(lines):
        certainty, is_wide = _certainty(line, names), line.filled > 1
        if certainty == 1 and is_wide:
            is_header = line is wide[0] and len(wide) - 1 >= len(lines[place + 1 :]) / 2
        elif certainty and place and not is_wide:
            is_header = _is_under_title(lines, place, certainty == 2, len(names) == 1)
        else:
            is_header = certainty > 0
        if is_header:
            ranked.append(((is_wide, certainty, line.filled, -place if is_wide else place), line))
    return max(ranked)[1] if ranked else None


def refuse_doubtful_header(lines: Sequence[Line], names: Sequence[str], where: str) -> None:
    """Refuse a lone column in which a word such as "Text" could be a caption, or a header under a title."""
    for place, line in enumerate(lines[1:3], 1):
        above, below = (lines[at].joined(" ").rstrip() for at in (place - 1, min(place + 1, len(lines) - 1)))
        if line.filled == 1 and _certainty(line, names) and below.endswith(".") and not above.endswith((".", "!", "?")):
            word = line.joined("").strip()
            raise NesError(
                f"{where}, line {line.number}: {word!r} could be a header or a caption. If it is the header, pass "
                f"--column {word}; if not, add a first line that reads 'caption'."
            )


def infer_header(lines: Sequence[Line]) -> Line | None:
    """Return a header for lines of photo names or addresses and one column of text, or None if they are not that."""
    data = [line for line in lines if any(map(names_photo, line.cells))]
    if len(data) <= 0.6 * len(lines) or any(line.filled > 1 for line in lines[: lines.index(data[0])]):
        return None
    columns = list(zip(*(line.cells for line in data), strict=False))
    photos = [place for place, cells in enumerate(columns) if all(map(names_photo, cells))]
    texts = [
        place for place, cells in enumerate(columns) if place not in photos and any(map(str.isalpha, "".join(cells)))
    ]
    if len(texts) > 1:  # a label or a split has one word
        texts = [place for place in texts if any(" " in cell.strip() for cell in columns[place])]
    if not photos or len(texts) != 1:
        return None
    labels = {photos[0]: "file_name", texts[0]: "caption"}
    return Line(data[0].number - 1, [labels.get(place, f"column {place + 1}") for place in range(len(columns))])


def choose_header(lines: Sequence[Line], names: Sequence[str], is_delimited: bool, where: str) -> Line:
    """Return a table's header. One with no caption column is for the caller to refuse, by its columns."""
    if header := find_header(lines, names) or infer_header(lines):
        return header
    widest = max(lines[:5], key=lambda line: line.filled)
    if widest.filled > 1 and not (is_delimited and any(len(line.cells) == 1 for line in lines[2:])):
        return widest
    refuse_doubtful_header(lines, names, where)
    words = (line for line in lines[:3] if len(line.joined(" ").split()) == 1 and not find_header([line], names))
    return next(words, NO_HEADER)
