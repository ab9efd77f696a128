"""Where the sentences are in a caption as people keep it: in prose, among tags, in Markdown or in JSON."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from nes_hf.modeling.claims import Span
from nes_hf.modeling.language import ENGLISH
from nes_hf.modeling.terms import words_of

_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*+:)?', re.DOTALL)
_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_BLOCK_MARK = r"#{1,6} .*|(?:[-*_=][ \t]*){3,}$|[-*+•>] |\d{1,2}[.)] "
_IS_MARKDOWN = re.compile(rf"^[ \t]*(?:{_BLOCK_MARK}|```)|\*\*\S", re.MULTILINE)
# Headings, rules, bullets, a label such as "Fur:", a line in bold, emphasis, and the targets of links.
_MARKS = re.compile(
    rf"^[ \t]*(?:{_BLOCK_MARK})?(?:[*_]*(?:[\w/&-]+ ){{0,3}}[\w/&-]+[*_]*:(?![^\s*_])"
    r"|\*\*[^*.\n]{1,40}\*\*[ \t\r]*$)?"
    r"|[*_`]|\]\([^()\s]*\)|</?[a-zA-Z]{1,10}/?>",
    re.MULTILINE,
)
_WRAPPED_LINE = re.compile(r"(?<=[a-z,])\r?\n(?=[a-z])")
_TAG = re.compile(r"[^,;|\s](?:[^,;|]*[^,;|\s])?")
_JOINING = ("and", "or", "but", "which", "with", "while")
LONGEST_TAG = 4  # words


class Layout(NamedTuple):
    """A caption with spaces in place of its marks, and its sentences. A tag is a sentence of its own."""

    plain: str
    sentences: list[Span]


def _blanked(text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub(lambda found: " " * len(found[0]), text)


def is_json(text: str) -> bool:
    """Return whether a text is a JSON object or list, perhaps in a code fence."""
    try:
        return isinstance(json.loads(_FENCE.sub("", text), strict=False), dict | list)
    except (ValueError, RecursionError):
        return False


def is_document(text: str) -> bool:
    """Return whether a text's lines belong together, as those of Markdown or JSON do."""
    return bool(_IS_MARKDOWN.search(text)) or is_json(text)


def _tags(plain: str, start: int, end: int) -> list[Span]:
    """A sentence's tags, or the sentence if it is no list of tags."""
    pieces = list(_TAG.finditer(plain, start, end))
    words = [words_of(piece[0]) for piece in pieces]
    is_joined = any(own[:1] and own[0] in _JOINING for own in words)
    longest = 2 if plain[end - 1] in ".!?" else LONGEST_TAG
    is_list = pieces[1:] and not is_joined and 3 * sum(len(own) <= longest for own in words) > 2 * len(words)
    return [piece.span() for piece in pieces] if is_list else [(start, end)]


def _sentences(plain: str, passages: list[Span]) -> Iterator[Span]:
    for offset, last in passages:
        for start, end in ENGLISH.sentence_spans(plain[offset:last].rstrip()):
            yield from (span for span in _tags(plain, offset + start, offset + end) if words_of(plain[slice(*span)]))


def layout_of(caption: str) -> Layout:
    """Return a caption's layout. Of JSON it reads the values, and of Markdown all but headings and labels."""
    if is_json(caption):
        plain = _blanked(caption, re.compile(r"\\[^u]|[*_`]"))
        passages = [found.span(1) for found in _JSON_STRING.finditer(caption) if not found[2]]
    else:
        plain = _blanked(_blanked(_blanked(caption, _FENCE), _MARKS), _WRAPPED_LINE)
        passages = [found.span() for found in re.finditer(r".+", plain)]
    return Layout(plain, list(_sentences(plain, passages)))
