"""Column names, and finding the row of a table that holds them."""

import re
from collections.abc import Iterable, Sequence

import regex

from nes_hf.data.names import PHOTO_ENDING, composed
from nes_hf.modeling.errors import NesError

CAPTION_COLUMNS = ("caption", "captions", "text", "sentence", "sentences", "comment", "description", "generatedtext")
OTHER_CAPTION_COLUMNS = ("captionstr", "prompt", "prompts", "alttext", "alt", "descriptions")  # if it has none of those
ID_COLUMNS = ("imageid", "cocoid", "imgid")
FILE_COLUMNS = ("filename", "imagename", "imagepath", "image", "file", "photo")
HEADER_WITHIN = 30  # rows; titles and notes may stand above the header
_TITLE_ROWS = 5
_EVERYDAY_WORDS = ("text", "comment", "description", "descriptions", "prompt", "prompts", "alt")  # a cell may say these
_NOTE = re.compile(r"sep=.?|#.*|[\w ]{1,30}:.*[^.]")  # as exports put above a header
_ADDRESS = re.compile(r"(?:https?|s3|gs)://\S+")

Row = tuple[int, list[str]]  # line number and cells


def column_key(name: object) -> str:
    """Return the same key for `Image ID`, `image-id` and `image_id`."""
    return regex.sub(r"[\W_]+", "", composed(str(name))).casefold()


def filled(row: Row) -> int:
    """Return how many of a row's cells hold anything."""
    return sum(bool(cell.strip()) for cell in row[1])


def names_photo(cell: str) -> bool:
    """Return whether a cell is a photo's file name or an address."""
    return bool(PHOTO_ENDING.search(cell.strip()) or _ADDRESS.fullmatch(cell.strip()))


def _certainty(row: Row, names: Sequence[str]) -> int:
    """0 for no header, 1 for an everyday word that could be one, 2 for a name that is one, 3 with a photo column."""
    keys = [column_key(cell) for cell in row[1] if len(cell) < 200]
    chosen = len(names) == 1  # by --column
    found = [key for key in keys if key in names or (not chosen and key in OTHER_CAPTION_COLUMNS)]
    if not found or any(map(names_photo, row[1])):
        return 0
    if any(key in ("id", "url", *ID_COLUMNS, *FILE_COLUMNS) for key in keys) and filled(row) > 1:
        return 3
    return 2 if chosen or any(key not in _EVERYDAY_WORDS for key in found) else 1


def find_header(rows: Iterable[Row], names: Sequence[str]) -> Row | None:
    """Return the row that names a caption column, unless the rows above it are data and not a title."""
    rows, ranked = list(rows), []
    for place, row in enumerate(rows):
        certainty, above = _certainty(row, names), rows[:place]
        if certainty == 1 and filled(row) > 1:
            wide = [other for other in rows if filled(other) > 1]
            certainty = row is wide[0] and len(wide) - 1 >= len(rows[place + 1 :]) / 2
        elif certainty and filled(row) == 1 and above:
            sentences = any("".join(other[1]).rstrip().endswith((".", "!", "?", "。")) for other in above)
            set_apart = place <= _TITLE_ROWS and row[0] - above[-1][0] > 1 and row[0] < 2 * place + _TITLE_ROWS
            spaced = place + 1 < len(rows) and rows[place + 1][0] - row[0] > 1
            notes = all(_NOTE.fullmatch(" ".join(filter(None, other[1])).strip()) for other in above)
            certainty *= notes or (set_apart and not spaced) or (certainty == 2 and (not sentences or len(names) == 1))
        if certainty:
            ranked.append(((filled(row) > 1, certainty, filled(row), place if filled(row) == 1 else -place), row))
    return max(ranked)[1] if ranked else None


def refuse_doubtful_header(rows: Sequence[Row], names: Sequence[str], where: str) -> None:
    """Refuse a lone column in which a word such as "Text" could be a caption, or a header under a title."""
    for place, row in enumerate(rows[1:3], 1):
        above, below = (" ".join(other[1]).rstrip() for other in (rows[place - 1], rows[min(place + 1, len(rows) - 1)]))
        if filled(row) == 1 and _certainty(row, names) and below.endswith(".") and not above.endswith((".", "!", "?")):
            word = "".join(row[1]).strip()
            raise NesError(
                f"{where}, line {row[0]}: {word!r} could be a header or a caption. If it is the header, pass "
                f"--column {word}; if not, add a first line that reads 'caption'."
            )


def infer_header(rows: Sequence[Row]) -> Row | None:
    """Return a header for rows of photo names or addresses and one column of text, or None if they are not that."""
    data = [row for row in rows if any(map(names_photo, row[1]))]
    if len(data) <= 0.6 * len(rows) or any(filled(row) > 1 for row in rows[: rows.index(data[0])]):
        return None
    columns = list(zip(*(cells for _, cells in data), strict=False))
    photos = [place for place, cells in enumerate(columns) if all(map(names_photo, cells))]
    texts = [
        place
        for place, cells in enumerate(columns)
        if place not in photos and any(regex.search(r"\p{L}", cell) for cell in cells)
    ]
    if len(texts) > 1:  # a label or a split has one word
        texts = [place for place in texts if any(" " in cell.strip() for cell in columns[place])]
    if not photos or len(texts) != 1:
        return None
    labels = {photos[0]: "file_name", texts[0]: "caption"}
    return data[0][0] - 1, [labels.get(place, f"column {place + 1}") for place in range(len(columns))]
