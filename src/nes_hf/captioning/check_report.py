"""A page of the most doubtful captions, each beside its photo and with its doubtful words marked."""

import heapq
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from html import escape
from pathlib import Path

import regex

from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.data.pages import marked, page_head, thumbnail
from nes_hf.modeling.storage import replacing
from nes_hf.modeling.terms import UNSPACED

SHOWN, SIDE = 500, 280
_KEYS = {"file_name", "caption", "confidence", "noun_confidence", "attribute_confidence", "doubtful"}


class MostDoubtful:
    """The few rows that are the least likely, of all that it is shown."""

    TITLE = "The most doubtful captions"

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.count = self.doubtful = 0

    def add(self, rows: list[Row]) -> None:
        """Take note of more rows."""
        rows = [row for row in rows if row.keys() >= _KEYS]  # unlike one that the user added
        self.count, self.doubtful = self.count + len(rows), self.doubtful + sum(bool(row["doubtful"]) for row in rows)
        self.rows = heapq.nsmallest(SHOWN, [*self.rows, *rows], lambda row: (not row["doubtful"], row["confidence"]))


def _shown(caption: str, mended: str) -> str:
    """The caption with what mending took out struck through."""
    old, new = (regex.findall(r"[^\W_]+|.", text, regex.DOTALL) for text in (caption, mended))
    pieces = []
    for kind, start, end, first, last in SequenceMatcher(None, old, new, autojunk=len(old) > 1000).get_opcodes():
        gone, come = escape("".join(old[start:end])), escape("".join(new[first:last]))
        pieces.append(
            gone if kind == "equal" else f"<del>{gone}</del>" * bool(gone) + f"<ins>{come}</ins>" * bool(come)
        )
    return "".join(pieces)


def _doubted(row: Row) -> Iterator[tuple[int, int]]:
    """Where the doubtful words stand, each in the sentence in which it is doubted."""
    caption, position = row["caption"], 0
    for sentence in row.get("sentences") or [{"text": caption, "doubtful": row["doubtful"]}]:
        start = max(caption.find(sentence["text"], position), position)
        position, pattern = start + len(sentence["text"]), r"(?<![^\W_])\L<words>(?![^\W_])"
        pattern = r"\L<words>" if UNSPACED.search(sentence["text"]) else pattern
        words = regex.finditer(pattern, caption, pos=start, endpos=position, words=sentence["doubtful"])
        yield from (word.span() for word in words if word[0])


def _article(row: Row, picture: str) -> str:
    is_mended = row.get("mended", row["caption"]) != row["caption"]
    mended = f'<p class="text"><b>Mended:</b> {_shown(row["caption"], row["mended"])}' if is_mended else ""
    chances = sorted((row["noun_confidence"] | row["attribute_confidence"]).items(), key=lambda item: item[1])
    listed = ", ".join(f"{escape(word)} {chance:.0%}" for word, chance in chances) or "Nothing in it could be checked."
    listed += f"<br>Not in the model's language: {escape(' '.join(row['unread']))}" if row.get("unread") else ""
    return (
        f"<article><figure>{picture}<figcaption><small>{escape(row['file_name'])}</small></figcaption></figure>"
        f'<div><p class="text">{marked(row["caption"], _doubted(row))}{mended}'
        f"<p>Confidence {row['confidence']:.0%}<p><small>{listed}</small></div></article>"
    )


def write_check_report(path: Path, worst: MostDoubtful, photos: Iterable[Input]) -> None:
    """Save the page, with its pictures taken from a pass over the photos."""
    wanted = {row["file_name"] for row in worst.rows}
    pictures = {photo.file_name: thumbnail(photo.photo, SIDE) for photo in photos if photo.file_name in wanted}
    page = [
        page_head(worst.TITLE),
        f"<p>{worst.doubtful:,} of {worst.count:,} captions have a <mark>doubtful</mark> word. Here are the "
        f"{len(worst.rows)} least sure. Each word's figure is the chance that the photo shows it.",
        *(_article(row, pictures.get(row["file_name"], "")) for row in worst.rows),
    ]
    with replacing(path) as draft:
        draft.write_text("\n".join(page), encoding="utf-8", errors="replace")
