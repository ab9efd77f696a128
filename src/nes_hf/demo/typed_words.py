"""Words and names as people type them into a box: between commas, semicolons, spaces or "and"."""

import re

from nes_hf.data.name_lists import parse_names
from nes_hf.data.name_lists.labels import PARENTS
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.taught_names import Name
from nes_hf.modeling.terms import TermList

_SEPARATOR = re.compile(r"\s*[,;|/\t\n，、；]\s*")  # noqa: RUF001
_QUOTED = re.compile(r'["“”]([^"“”]+)["“”]')
_JOINING = ("and", "or", "&", "+")


def _phrases(text: str, known: TermList) -> list[str]:
    """The words of a text, of which those of a known name stay together."""
    phrases, position = [], 0
    for _, start, end in (one for one in known.mentions(text) if " " in text[one.start : one.end]):
        phrases += [*text[position:start].split(), text[start:end]]
        position = end
    return [phrase for phrase in [*phrases, *text[position:].split()] if phrase.lower() not in _JOINING]


def typed_words(text: str, known: TermList) -> list[str]:
    """Return the words in a box. Several stay together if they are quoted, or are a name such as "hot dog"."""
    pieces = _SEPARATOR.split(_QUOTED.sub(",", text))
    return [*_QUOTED.findall(text), *(phrase for piece in pieces for phrase in _phrases(piece, known))]


def _is_kind(word: str, memory: Memory) -> bool:
    name = memory.names.lookup(word) or word.lower()
    things = memory.lexicon.things if memory.lexicon else None
    return name in (*PARENTS, *OBJECTS.forms) or bool(
        things and name in things.rows and things.sizes[things.rows[name]] > 1
    )


def _lines(line: str, memory: Memory) -> list[str]:
    """A line with a name and its kind stays one. Any other has a name in each cell, or in each of its known words."""
    cells = list(filter(None, _SEPARATOR.split(line.strip())))
    if len(cells) in (2, 3) and _is_kind(cells[1], memory):
        own, kind = (memory.names.lookup(cell) for cell in cells[:2])
        is_listed = bool(memory.lexicon and own and memory.lexicon.lexeme(own))
        if (kind in memory.lineage(own or "")) if is_listed else cells[0].lower() not in PARENTS:
            return ["\t".join(cells)]
    names: list[str] = []
    for cell in cells:
        phrases = _phrases(cell, memory.names)
        is_one = len(phrases) < 2 or (len(phrases) == 2 and _is_kind(phrases[1], memory))  # "snow fox"
        names += re.split(" (?:and|or|&) ", cell) if is_one or not all(map(memory.names.lookup, phrases)) else phrases
    return names


def typed_names(text: str, memory: Memory) -> list[Name]:
    """Return the names in a box, each with any kind and description that follow it on its line."""
    return parse_names("\n".join(own for line in text.splitlines() for own in _lines(line, memory)))
