"""Where the sentences are in a caption as people keep it: in prose, among tags, in Markdown or in JSON."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from nes_hf.modeling.claims import Span
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.terms import words_of

_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*+:)?', re.DOTALL)
_JSON_MARKS = re.compile(r"\\[^u]|[*_`]")
_DATA = re.compile(r"\S*[./\d]\S*\w")  # a file's name, an address or an id
_FENCED = re.compile(r"^[ \t]*+```.*+\n((?s:.*?))^[ \t]*+```", re.MULTILINE)
_BLOCK_MARK = r"(?:[-*_=][ \t]*+){3,}+\r?$|[-*+•>] |\d{1,2}[.)] "
_IS_MARKDOWN = re.compile(rf"^[ \t]*+(?:{_BLOCK_MARK}|#{{1,6}} |```)|\*\*\S", re.MULTILINE)
_LABEL = r"(?:[^\W_][\w/&-]{0,30}+ ){0,3}[^\W_][\w/&-]{0,30}+\**+:(?![^\s*])"
# Headings, lines in bold, and a label such as "Fur:" after a bullet or in bold, or one of a single word.
_TITLES = re.compile(
    r"^[ \t]*+(?:#{1,6} .*|\*\*[^*.\n]{1,40}\*\*[ \t\r]*+$|"
    rf"(?:(?:{_BLOCK_MARK})\**+|\*\*){_LABEL}|[^\W_]++:(?!\S))",
    re.MULTILINE,
)
# Rules, bullets, fences, emphasis, the targets of links, HTML's tags, and a prompt's adapters and weights.
_MARKS = re.compile(
    rf"^[ \t]*+(?:{_BLOCK_MARK}|```.*)|[*_`]|\]\([^()\s]*+\)|</?[a-zA-Z]{{1,10}}(?:/|:[^<>\n]*+)?>|:[\d.]++(?=\))",
    re.MULTILINE,
)
_WRAPPED_LINE = re.compile(r"(?:(?<=[^\n]{59}[a-z,])|(?<= (?:on|in|of|an|at))|(?<= (?:the|and))|(?<= a))\r?\n(?=[a-z])")
_TAG = re.compile(r"[^,;\s](?:[^,;]*[^,;\s])?")
_JOINING = ("and", "or", "but", "which", "with", "while")
LONGEST_TAG = 4  # words


class Layout(NamedTuple):
    """A caption with spaces in place of its marks, and its sentences. A tag is a sentence of its own."""

    plain: str
    sentences: list[Span]


def _blanked(text: str, pattern: re.Pattern[str]) -> str:
    return pattern.sub(lambda found: " " * len(found[0]), text)


def json_span(text: str) -> Span | None:
    """Return where a JSON object or list stands: as the whole text, or in its first code fence."""
    start, end = fenced.span(1) if (fenced := _FENCED.search(text)) else (0, len(text))
    try:
        return (start, end) if isinstance(json.loads(text[start:end], strict=False), dict | list) else None
    except (ValueError, RecursionError):
        return None


def is_document(text: str) -> bool:
    """Return whether a text's lines belong together, as those of Markdown or JSON do."""
    return bool(_IS_MARKDOWN.search(text) or json_span(text))


def _tags(plain: str, start: int, end: int) -> list[Span]:
    """A sentence's tags, or the sentence if it is no list of tags."""
    pieces = list(_TAG.finditer(plain, start, end))
    words, is_finished = [words_of(piece[0]) for piece in pieces], plain[end - 1] in ".!?"
    is_joined = any(own[:1] and own[0] in _JOINING for own in words)
    is_short = 3 * sum(len(own) <= (2 if is_finished else LONGEST_TAG) for own in words) > 2 * len(words)
    is_list = (
        (pieces[1:] or plain[end - 1] == ",")
        and not is_joined
        and (is_short or not (is_finished or plain[start].isupper()))
    )
    return [piece.span() for piece in pieces] if is_list else [(start, end)]


def _layout(plain: str, passages: list[Span]) -> Layout:
    def sentences() -> Iterator[Span]:
        for offset, last in passages:
            for start, end in ENGLISH.sentence_spans(plain[offset:last].rstrip()):
                yield from _tags(plain, offset + start, offset + end)

    return Layout(plain, [span for span in sentences() if words_of(plain[slice(*span)])])


def _prose(text: str) -> Layout:
    plain = _blanked(_blanked(text, _MARKS), _WRAPPED_LINE)
    return _layout(plain, [found.span() for found in re.finditer(r"[^\n|]+", plain)])


def layout_of(caption: str) -> Layout:
    """Return a caption's layout. Of JSON it reads the values, and of Markdown the headings only if that is all."""
    if span := json_span(caption):
        values = (found for found in _JSON_STRING.finditer(caption, *span) if not found[2])
        return _layout(_blanked(caption, _JSON_MARKS), [one.span(1) for one in values if not _DATA.fullmatch(one[1])])
    body = _prose(_blanked(caption, _TITLES))
    return body if body.sentences else _prose(caption)
