"""Term lists: they find the nouns of any text without a tagger."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import regex

from .errors import NesError

LONGEST_TEXT = 100_000  # characters; tokenizers run out of memory on a text of several megabytes
_WORD = regex.compile(r"[^\W_]+")  # `re` would split Indic words at their vowel signs
_IRREGULAR = {
    "child": "children", "foot": "feet", "goose": "geese", "mouse": "mice", "ox": "oxen", "person": "people",
    "tooth": "teeth", "cactus": "cacti", "fungus": "fungi", "die": "dice", "grandchild": "grandchildren",
}  # fmt: skip
_SINGULAR = {plural: singular for singular, plural in _IRREGULAR.items()}


class Mention(NamedTuple):
    """A term, and the characters of a text that name it."""

    term: str
    start: int
    end: int


def check_length(text: str, where: str = "A text") -> str:
    """Return the text, or refuse one that is far too long to be a caption."""
    if len(text) > LONGEST_TEXT:
        raise NesError(f"{where} has {len(text):,} characters, and the limit for a caption is {LONGEST_TEXT:,}.")
    return text


def words_of(text: str) -> list[str]:
    """Return a text's words in lower case."""
    return _WORD.findall(text.lower())


def plurals(noun: str) -> list[str]:
    """Return the English plurals that a noun might have; one too many is harmless, since nobody writes it."""
    *front, head = noun.split(" ")
    forms = [head + "es" if head.endswith(("s", "x", "z", "ch", "sh")) else head + "s"]
    for pattern, ending in (
        ("(?<=[^aeiou])y$", "ies"),
        ("fe?$", "ves"),
        ("man$", "men"),
        ("o$", "oes"),
        ("s$", "sses"),
    ):
        if re.search(pattern, head):
            forms.append(re.sub(pattern, ending, head))
    forms += [_IRREGULAR[head]] if head in _IRREGULAR else []
    return [" ".join([*front, form]) for form in forms]


def inflections(word: str) -> set[str]:
    """Return the forms of a noun or regular verb, whichever of them is given."""
    *front, head = words_of(word) or [""]

    def forms_of(stem: str) -> set[str]:
        bare, doubled = stem.removesuffix("e"), stem + stem[-1:]
        stems = [bare, doubled] if re.search("[^aeiou][aeiou][^aeiouwxy]$", stem) else [bare]
        if re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", stem):  # "cared" is no form of "car"
            stems = [doubled]
        verbs = {base + ending for base in stems for ending in ("ing", "ed")}
        return {stem, *plurals(stem), *verbs, re.sub("(?<=[^aeiou])y$", "ied", stem)}

    guesses = [head[:-cut] + ending for cut in range(1, 5) for ending in ("", "e", "y", "f", "fe", "an")]
    stems = [stem for stem in guesses if len(stem) > 2 and head in forms_of(stem)]
    stems += [head, *([_SINGULAR[head]] if head in _SINGULAR else [])]
    return {" ".join([*front, form]) for stem in stems for form in forms_of(stem)}


class TermList:
    """Entities in order of importance, each with the forms that name it: inflections and synonyms."""

    def __init__(self, forms: Mapping[str, Iterable[str]]) -> None:
        self.forms = {term: list(dict.fromkeys(named)) for term, named in forms.items()}
        self._terms: dict[str, str] = {}
        for term, named in self.forms.items():
            for form in named:
                key = " ".join(words_of(form))
                if form == term or key not in self._terms:  # "glasses" is itself before it is a plural
                    self._terms[key] = term
        self._openers = {form.split(" ")[0] for form in self._terms if " " in form}
        self._longest = max((form.count(" ") + 1 for form in self._terms), default=1)

    @classmethod
    def from_lines(cls, lines: Iterable[str]) -> "TermList":
        """Read a term a line, followed by its synonyms after commas, and add their plurals."""
        forms: dict[str, list[str]] = {}
        for line in lines:
            if names := [name for part in re.split("[,;\t]", line) if (name := " ".join(words_of(part)))]:
                forms.setdefault(names[0], []).extend([*names, *(form for name in names for form in plurals(name))])
        return cls(forms)

    def __len__(self) -> int:
        return len(self.forms)

    def __or__(self, other: "TermList") -> "TermList":
        """This list, and of the other whatever this one cannot name."""
        new = {term: forms for term, forms in other.forms.items() if self.lookup(term) is None}
        return TermList(self.forms | new)

    def lookup(self, name: str) -> str | None:
        """Return the term that a name is a form of, or None."""
        return self._terms.get(" ".join(words_of(name)))

    def mentions(self, text: str) -> list[Mention]:
        """Return the terms in a text from left to right, the longest form first: a hot dog is no dog."""
        spans = list(_WORD.finditer(text))
        words = [span[0].lower() for span in spans]
        found, position = [], 0
        while position < len(words):
            longest = min(self._longest, len(words) - position) if words[position] in self._openers else 1
            for length in range(longest, 0, -1):
                if term := self._terms.get(" ".join(words[position : position + length])):
                    found.append(Mention(term, spans[position].start(), spans[position + length - 1].end()))
                    break
            position += length
        return found

    def find(self, text: str) -> list[str]:
        """Return each term in a text once."""
        return list(dict.fromkeys(mention.term for mention in self.mentions(text)))
