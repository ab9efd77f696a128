"""The lists of everyday names and of places in `recipes/starter/`, each name under its parent."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.language import ENGLISH

_ITEM = re.compile(r"([^\[\]:]+?)(?: \[([^\[\]]+)])?")


class Lexeme(NamedTuple):
    """A name, what it is a kind of, and its other names. A root has no parent."""

    name: str
    parent: str = ""
    synonyms: tuple[str, ...] = ()
    mark: str = ""  # `mass` or `plural` for a thing that takes no article; for a place, the phrase that puts one there

    @property
    def phrase(self) -> str:
        """The name as a sentence has it, such as "an owl" or "rice"."""
        return self.name if self.mark else f"{ENGLISH.article_for(self.name).replace('some', 'a')} {self.name}"


def read_lexicon(paths: Iterable[Path]) -> dict[str, Lexeme]:
    """Return the names in files whose lines read `parent: name, name/synonym, name [mark]`, and their roots."""
    lexicon: dict[str, Lexeme] = {}
    for path in paths:
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            parent, _, items = line.partition(": ")
            for item in items.split(", ") if line else ():
                if not (found := _ITEM.fullmatch(item)):
                    raise NesError(f"{path}, line {number}: {item!r} is no name.")
                name, *synonyms = found[1].split("/")
                if name in lexicon:
                    raise NesError(f"{path}, line {number}: {name!r} is listed already.")
                lexicon[name] = Lexeme(name, parent, tuple(synonyms), found[2] or "")
    return lexicon | {one.parent: Lexeme(one.parent) for one in lexicon.values() if one.parent not in lexicon}


def lineage(lexicon: Mapping[str, Lexeme], name: str) -> list[str]:
    """Return a name, its parent, and so on up to its root."""
    names = [name]
    while parent := lexicon[names[-1]].parent:
        if parent in names:
            raise NesError(f"{parent!r} is its own ancestor.")
        names.append(parent)
    return names
