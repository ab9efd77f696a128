"""Reading the lists of names and places in `recipes/starter/`, and embedding them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from nes_hf.features.embedding import embed_captions
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.lexicon import Lexeme, NameTree

_ITEM = re.compile(r"([^\[\]:]+?)(?: \[([^\[\]]+)])?")
_WITHOUT_ARTICLE = ("mass", "plural")


def _lexeme(name: str, parent: str = "", synonyms: Iterable[str] = (), mark: str = "") -> Lexeme:
    counted = f"{ENGLISH.article_for(name).replace('some', 'a')} {name}"
    if not mark or mark in _WITHOUT_ARTICLE:
        return Lexeme(name, parent, name if mark else counted, list(synonyms))
    without_preposition = re.search(rf"(?<= )(?:(?:an?|the) )?{re.escape(name)}$", mark)
    return Lexeme(name, parent, without_preposition[0] if without_preposition else counted, list(synonyms), mark)


def read_lexemes(paths: Iterable[Path]) -> dict[str, Lexeme]:
    """Return the names in files whose lines read `parent: name, name/synonym, name [mark]`, and their roots.

    A mark is `mass` or `plural` for a thing that takes no article, and for a place the words that put one there.
    """
    lexemes: dict[str, Lexeme] = {}
    for path in paths:
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            parent, _, items = line.partition(": ")
            for item in items.split(", ") if line else ():
                if not (found := _ITEM.fullmatch(item)):
                    raise NesError(f"{path}, line {number}: {item!r} is no name.")
                name, *synonyms = found[1].split("/")
                if name in lexemes:
                    raise NesError(f"{path}, line {number}: {name!r} is listed already.")
                lexemes[name] = _lexeme(name, parent, synonyms, found[2] or "")
    roots = (one.parent for one in lexemes.values() if one.parent and one.parent not in lexemes)
    return lexemes | {root: _lexeme(root) for root in roots}


def read_lists(folder: Path) -> tuple[dict[str, Lexeme], dict[str, Lexeme]]:
    """Return the things and the places that a folder lists."""
    return read_lexemes(sorted((folder / "lexicon").glob("*.txt"))), read_lexemes([folder / "places.txt"])


def embed_tree(encoder: Encoder, lexemes: Mapping[str, Lexeme]) -> NameTree:
    """Return the names with the true text tower's vectors."""
    prompts = [f"a photo of {lexeme.phrase}." for lexeme in lexemes.values()]
    return NameTree(dict(lexemes), embed_captions(encoder, prompts, exact=True).float())
