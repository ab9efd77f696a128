"""All that is particular to a language: the forms of its words and its wording."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

import regex

from .storage import read_json, write_json
from .terms import Mention, TermList, is_unspaced, words_of

LANGUAGE_FILE = "language.json"
_SENTENCE = regex.compile(
    r"""\S.*?(?:(?<!\b\p{Lu})(?<!\b(?:Mr|Dr|St))[.!?]+["')]*(?=\s|$)|[\p{Sentence_Terminal}--\p{ASCII}]+|$)""",
    regex.DOTALL | regex.V1,
)
_ENDED = regex.compile(r"""\p{Sentence_Terminal}["')]*$""")
SHORTEST_HEAD = 4  # letters of a known noun that ends a compound


@dataclass(frozen=True, eq=False)
class Language:
    """What a corpus and its tagger showed of a language. Words are in lower case."""

    code: str
    pipeline: str = ""  # the spaCy pipeline that tagged the corpus
    full_stop: str = "."
    forms: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each noun, verb and adjective
    determiners: Mapping[str, str] = field(default_factory=dict)  # before a noun that opens a sentence, with any space
    words_without_detail: frozenset[str] = frozenset()
    articles: frozenset[str] = frozenset()
    counts: frozenset[str] = frozenset()
    adjectives: frozenset[str] = frozenset()
    verbs: frozenset[str] = frozenset()

    # No tagger tells these, so only English has them.
    is_english = False
    colours = frozenset[str]()
    not_things = frozenset[str]()  # nouns of position, amount and depiction
    living = frozenset[str]()
    human = frozenset[str]()  # the roots of the lexicon that a photo of someone falls under
    anyone = ""  # the name that says neither age nor sex
    ages_and_sexes = frozenset[str]()  # and the names under those
    person_cues = tuple[str, ...]()  # which tell how much of a person shows

    def save(self, folder: Path) -> None:
        """Write its file into a checkpoint's folder."""
        facts = {name: sorted(own) if isinstance(own, frozenset) else own for name, own in asdict(self).items()}
        write_json(folder / LANGUAGE_FILE, facts)

    @classmethod
    def load(cls, folder: Path) -> "Language":
        """Read its file from a checkpoint's folder."""
        facts = read_json(folder / LANGUAGE_FILE)
        return cls(**facts | {name: frozenset(own) for name, own in facts.items() if isinstance(own, list)})

    @cached_property
    def _paradigms(self) -> dict[str, set[str]]:
        paradigms: dict[str, set[str]] = {}
        for lemma, forms in self.forms.items():
            for form in (own := {" ".join(words_of(form)) for form in (lemma, *forms)}):
                paradigms.setdefault(form, set()).update(own)
        return paradigms

    @cached_property
    def known_words(self) -> TermList:
        """Every word that the corpus showed, under itself."""
        return TermList({word: [word] for word in chain(self._paradigms, self.words_without_detail, self.counts)})

    def inflections(self, word: str) -> set[str]:
        """Return the forms of a word, whichever of them is given."""
        return self._paradigms.get(key := " ".join(words_of(word)), {key})

    def plurals(self, noun: str) -> list[str]:
        """Return the other forms of a noun, of which its plural is one."""
        return [form for form in self.forms.get(noun.lower(), ()) if form != noun.lower()]

    def term_of(self, typed: str) -> str:
        """Return a listed name as a term is written."""
        return " ".join(typed.split()) if words_of(typed) else ""

    def term_list(self, lines: Iterable[str]) -> TermList:
        """Return the terms of lines that each have one, and its synonyms after commas, with their plurals."""
        forms: dict[str, list[str]] = {}
        for line in lines:
            if names := list(filter(None, map(self.term_of, re.split("[,;\t\uff0c\u3001]", line)))):
                forms.setdefault(names[0], []).extend([*names, *chain.from_iterable(map(self.plurals, names))])
        return TermList(forms)

    def heads(self, mentions: Sequence[Mention]) -> list[Mention]:
        """Return the mentions that name a thing, and do not just describe another."""
        return list(mentions)

    def sentence_spans(self, text: str) -> list[tuple[int, int]]:
        """Return where each sentence of a text starts and ends."""
        return [found.span() for found in _SENTENCE.finditer(text)]

    def whole_sentences(self, text: str) -> str:
        """Return a text without a last sentence that has no end, which leaves nothing if it has no other."""
        return text[: max((end for _, end in self.sentence_spans(text) if _ENDED.search(text, 0, end)), default=0)]

    def is_plural(self, name: str) -> bool:
        """Return whether a name is known to be a plural."""
        return False

    def is_determined(self, name: str) -> bool:
        """Return whether a name has its own article."""
        return any(word in self.articles for word in words_of(name))

    def looks_like_verb(self, word: str) -> bool:
        """Return whether a word that is no noun seems to be a verb."""
        return word in self.verbs

    def phrase_of(self, name: str) -> str:
        """Return a name after the article that it or the end of its compound takes. A wrong one is worse than none."""
        key, shortest = name.lower(), 1 if is_unspaced(name) else SHORTEST_HEAD
        endings = [key, *(key[start:] for start in range(1, len(key) - shortest + 1) if " " not in key)]
        return next((self.determiners[ending] for ending in endings if ending in self.determiners), "") + name

    def prompt_for(self, name: str) -> str:
        """Return the text by which an encoder best finds a name. In an English frame it would be read as English."""
        return name

    def opening_with(self, phrase: str) -> str:
        """Return a phrase as a sentence opens with it."""
        return phrase[0].upper() + phrase[1:] if phrase.split()[0].islower() else phrase

    def with_name(self, text: str, start: int, end: int, name: str) -> str:
        """Return the text with a name, as it was typed, between `start` and `end`."""
        return text[:start] + (name if start else self.opening_with(name)) + text[end:]

    def follows_article(self, text: str, start: int) -> bool:
        """Return whether an article stands just before a place in a text."""
        return any(word in self.articles for word in words_of(text[:start])[-1:])

    def tidy(self, caption: str) -> str:
        """Give a caption one capital and one full stop, so that beams are not spent on ways of typing it."""
        text = re.sub(r" ([,.])", r"\1", caption).rstrip(" ." + self.full_stop)
        return text[:1].upper() + text[1:] + ("" if _ENDED.search(text) else self.full_stop)
