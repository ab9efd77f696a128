"""The tokens of the official COCO scorers, without Java: Stanford's PTB rules, lower case, no punctuation."""

import regex

from nes_hf.modeling.terms import UNSPACED, words_of
from nes_hf.parsing.language_tags import is_english

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_REPLACED = str.maketrans(
    {"\u2019": "'", "\u2018": "`", "\u201c": '"', "\u201d": '"', "\u2013": " ", "\u2014": " ", "\u2026": " "}
)
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|mt|ft|ave|blvd|rd|jr|sr|bros|co|inc|corp|ltd|dept|etc|vs|sq|capt|sgt|lt|gen|col|rev|"
    "jan|feb|aug|sept|oct|nov|dec|calif"
)
_PART = r"(?:[dol]'(?=[^\W_]{2}))?[^\W_]+"
_TOKEN = regex.compile(
    rf"""
      (?:[a-z]\.){{2,}}(?![a-z])                # u.s.
    | [a-z]\.(?=\s|$)
    | (?:{_ABBREVIATIONS})\.(?![a-z])
    | no\.(?=\ ?\d)
    | [a-z]+(?=n't\b) | n't\b
    | (?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b))
    | '(?:s|m|d|re|ve|ll|em|[2-9]0s)\b | 'n' | 'n\b
    | [a-z]+(?:[.!?][a-z]+)+(?:-[^\W_]+)*       # no space after the stop
    | -?\d*(?:[.:,]\d+)+(?:-[^\W_]+)* | -\d+ | \d+\ \d+/\d+
    | [a-z]{{1,2}}&(?-i:[A-Z]+)
    | [\#@][a-z]\w*
    | {_PART}(?:[-_/]{_PART})*
    | [?!]{{2,}}
    | [^\s.,;:?!'"`-]
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_WORD = regex.compile(r"[^\W_]+(?:-[^\W_]+)*")


def tokenize(caption: str, by_character: bool = False, language: str = "en") -> list[str]:
    """Return a caption's tokens. `by_character` makes one of each character of a script that has no spaces."""
    if not is_english(language):  # PTB's rules are English ones
        return words_of(caption) if by_character else _WORD.findall(caption.lower())
    if by_character:
        caption = UNSPACED.sub(
            r" \g<0> ", regex.sub(r"[\u3000-\u3004\u3008-\u301f\uff01\uff0c\uff1a\uff1b\uff1f]", " ", caption)
        )
    tokens = _TOKEN.findall(caption if caption.isascii() else caption.translate(_REPLACED))
    return [_BRACKETS.get(token) or token.lower().replace(" ", "\xa0") for token in tokens]


def _is_unsegmented(text: str) -> bool:
    """Whether the text is mostly of a script without spaces, and has not been split into words."""
    characters = len(UNSPACED.findall(text))
    return characters > len(text) / 3 and characters > 4 * len(text.split())


def needs_characters(texts: list[str]) -> bool:
    """Return whether most of these texts can only be scored by character."""
    return sum(map(_is_unsegmented, texts)) > len(texts) / 2
