"""A page of the most doubtful captions, each beside its photo and with its doubtful words marked."""

import heapq
from collections.abc import Iterable
from html import escape
from pathlib import Path

import regex

from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.data.pages import marked, page_head, thumbnail
from nes_hf.modeling.storage import replacing

SHOWN, SIDE = 500, 280
_KEYS = {"file_name", "caption", "confidence", "noun_confidence", "attribute_confidence", "doubtful"}


class MostDoubtful:
    """The few rows whose least likely word is the least likely, of all that it is shown."""

    TITLE = "The most doubtful captions"

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.count = self.doubtful = 0

    def add(self, rows: list[Row]) -> None:
        """Take note of more rows."""
        rows = [row for row in rows if row.keys() >= _KEYS]  # unlike one that the user added
        self.count, self.doubtful = self.count + len(rows), self.doubtful + sum(bool(row["doubtful"]) for row in rows)
        self.rows = heapq.nsmallest(SHOWN, [*self.rows, *rows], lambda row: (not row["doubtful"], row["confidence"]))


def _article(row: Row, picture: str) -> str:
    words = regex.finditer(r"(?<![^\W_])\L<words>(?![^\W_])", row["caption"], words=row["doubtful"])
    chances = sorted((row["noun_confidence"] | row["attribute_confidence"]).items(), key=lambda item: item[1])
    listed = ", ".join(f"{escape(word)} {chance:.0%}" for word, chance in chances) or "Nothing in it could be checked."
    return (
        f"<article><figure>{picture}<figcaption><small>{escape(row['file_name'])}</small></figcaption></figure>"
        f"<div><p>{marked(row['caption'], [word.span() for word in words if word[0]])}"
        f"<p>Confidence {row['confidence']:.0%}<p><small>{listed}</small></div></article>"
    )


def write_check_report(path: Path, worst: MostDoubtful, photos: Iterable[Input]) -> None:
    """Save the page, with its pictures taken from a pass over the photos."""
    wanted = {row["file_name"] for row in worst.rows}
    pictures = {photo.file_name: thumbnail(photo.photo, SIDE) for photo in photos if photo.file_name in wanted}
    page = [
        page_head(worst.TITLE),
        f"<p>{worst.doubtful:,} of {worst.count:,} captions have a <mark>doubtful</mark> word. Here are the "
        f"{len(worst.rows)} least sure. Each word's figure is the chance that the photo shows it. Word order, "
        "relations and counts are not checked.",
        *(_article(row, pictures.get(row["file_name"], "")) for row in worst.rows),
    ]
    with replacing(path) as draft:
        draft.write_text("\n".join(page), encoding="utf-8", errors="replace")
