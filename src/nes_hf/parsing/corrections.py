"""What a user's edit of a caption says: the name that it puts in, and the things that it takes out."""

from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

import regex

from nes_hf.modeling.constraints import holds
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.objects import kind_of
from nes_hf.modeling.terms import words_of
from nes_hf.parsing import english
from nes_hf.parsing.parser import english_parser, tokenize

_WORD = regex.compile(r"\b(?:Mrs?|Ms|Dr|St)\.|\w+(?:['’&./+-]\w+)*")  # noqa: RUF001  (so that XK-4471 is one)
_POSSESSIVE = regex.compile(r"['’]s$")  # noqa: RUF001
_YEAR = regex.compile(r"(?:19|20)\d\d")
_NOTES = frozenset(("todo", "tbd", "wrong", "bad", "n/a", "none", "unknown", "delete", "skip", "fix", "check", "ok"))
LONGEST_NAME = 6  # words
_PLACING = frozenset(("in", "at", "near", "on", "from", "to", "of", "during"))
_OWNING = ("my", "our")
_NAMING = ("", ",", "(", "named", "called")


class Correction(NamedTuple):
    """A new name, bare and with any article, the thing whose place it took, and the things that were wrong."""

    name: str = ""
    phrase: str = ""
    parent: str = ""
    denied: tuple[str, ...] = ()


class _Word(NamedTuple):
    text: str
    start: int
    end: int
    tag: str
    before: str  # the word before it, in lower case
    is_new: bool
    replaces: tuple[int, int]  # the characters of the old caption that its stretch of new words stands for
    is_proper: bool  # whether it has a capital or a digit


def _words(old: str, new: str) -> list[_Word]:
    tokens, before, after = tokenize(new), list(_WORD.finditer(old)), list(_WORD.finditer(new))
    english_parser().parse([(new, tokens)])
    tags, words = {token.start: token.tag for token in tokens}, list[_Word]()
    matcher = SequenceMatcher(None, [one[0].lower() for one in before], [one[0].lower() for one in after], False)
    for change, first, last, start, end in matcher.get_opcodes():
        span = (before[first].start(), before[last - 1].end()) if change == "replace" else (0, 0)
        for one in after[start:end]:
            previous, is_proper = words[-1].text.lower() if words else "", bool(regex.search(r"[\p{Lu}\d]", one[0]))
            tag = tags.get(one.start(), "")
            is_new = change != "equal" or (previous in _OWNING and words[-1].is_new)
            words.append(_Word(one[0], one.start(), one.end(), tag, previous, is_new, span, is_proper))
    return words


class _Reader:
    """Finds the name in a corrected caption."""

    def __init__(self, old: str, new: str, memory: Memory) -> None:
        self.old, self.new, self.memory, self.language = (
            old,
            new.capitalize() if new.isupper() and new.count(" ") > 1 else new,
            memory,
            memory.language,
        )

    def _text(self, words: list[_Word]) -> str:
        return self.new[words[0].start : words[-1].end]

    def _is_known(self, word: _Word) -> bool:
        return bool(self.memory.names.lookup(word.text))

    def _opens(self, word: _Word) -> bool:
        return self.new[: word.start].rstrip()[-1:] in ("", ".", "!", "?") and not word.before.endswith(".")

    @cached_property
    def _chunks(self) -> list[list[_Word]]:
        """The runs of words that may be a thing with its describing words."""
        chunks: list[list[_Word]] = []
        for word in _words(self.old, self.new):
            last = chunks[-1][-1] if chunks else None
            follows = bool(last and self.new[last.end : word.start].isspace())
            is_plural_after_one = word.tag == "NNS" and follows and chunks[-1][0].before in ("a", "an")  # "a pug naps"
            is_verb = word.tag.startswith(("VB", "RB")) or is_plural_after_one
            may_be_name = word.is_proper or (not follows and word.before in ("", *self.language.articles))
            is_function = word.text.lower() in self.language.words_without_detail and not (word.is_proper and follows)
            if not (is_function or word.text in _NAMING or (is_verb and not may_be_name)):
                chunks += [] if follows else [[]]
                chunks[-1].append(word)
        return chunks

    def _passes(self, word: _Word, rest: list[_Word]) -> bool:
        """Whether a word says how the thing is just now, as "sleepy" does, and is no part of what it is called."""
        head = self.memory.names.lookup(rest[-1].text) or ""
        is_alive = not {*self.memory.lineage(head), kind_of(head)}.isdisjoint(self.language.living)
        is_state = word.tag.startswith(("VB", "RB")) or (is_alive and word.tag.startswith("JJ"))
        is_kept = word.text.lower() in self.language.colours or self.memory.names.lookup(self._text([word, *rest]))
        return is_state and not is_kept and (not word.is_proper or (self._opens(word) and not rest[0].is_proper))

    def _trimmed(self, chunk: list[_Word]) -> list[_Word]:
        while chunk[1:] and self._passes(chunk[0], chunk[1:]):
            chunk = chunk[1:]
        for place in range(1, len(chunk)):  # "our dog Biscuit"
            if chunk[place].is_proper and not chunk[place - 1].is_proper and self._is_known(chunk[place - 1]):
                return self._trimmed(chunk[place:])
        if _POSSESSIVE.search(chunk[0].text) and chunk[-1].text in self.language.not_things:  # "Biscuit's day"
            return [chunk[0]._replace(text=chunk[0].text[:-2], end=chunk[0].end - 2)]
        if chunk[0].is_proper and chunk[0].before not in self.language.articles and chunk[1:]:
            last = chunk[-1]
            if not last.is_proper and last.text.endswith("s") and self.memory.names.lookup(last.text) != last.text:
                return chunk[:-1]  # "Biscuit sleeps"
        return chunk

    def _may_be_name(self, words: list[_Word]) -> bool:
        """A date, a title before a colon and a note to oneself are none, nor is "fetch" in "Playing fetch"."""
        first, last = words[0], words[-1]
        is_note = self._text(words).lower() in _NOTES or last.text in self.language.not_things
        is_title = self.new[last.end :].lstrip().startswith(":") or any(_YEAR.fullmatch(one.text) for one in words)
        is_placed = first.is_proper or self._opens(first) or self._determiner(words)
        return bool(is_placed) and not (is_note or is_title) and len(words) <= LONGEST_NAME

    def _determiner(self, words: list[_Word]) -> str:
        """The word before a name and before any describing words that were left out of it."""
        first = next(own for own in self._chunks if own[0].start <= words[0].start <= own[-1].start)[0]
        is_whole = first.start == words[0].start or not words[0].is_proper
        return first.before if is_whole and self.new[: first.start].rstrip()[-1:].isalpha() else ""

    def _replaced(self, words: list[_Word]) -> list[str]:
        spans = {word.replaces for word in words}
        things = self.memory.things_in(self.old)
        return [term for term, start, end in things if any(start < last and first < end for first, last in spans)]

    def name(self) -> list[_Word]:
        """The subject if it has a new word, or else a proper name that stands in for a thing."""
        chunks = [self._trimmed(chunk) for chunk in self._chunks]
        chunks = [own for own in chunks if own[1:] or not english.PICTURE_NOUNS.lookup(own[0].text)]
        chunks = [own for own in chunks if any(word.is_new or self._is_known(word) for word in own)]
        if chunks[1:] and chunks[1][0].is_proper and self._is_known(last := chunks[0][-1]) and not last.is_proper:
            is_apposed = self.new[last.end : chunks[1][0].start].strip() in _NAMING  # "a corgi named Biscuit"
            chunks = chunks[is_apposed and self._may_be_name(chunks[1]) :]
        for place, own in enumerate(chunks):
            stands_in = own[0].is_proper and own[0].before not in _PLACING and self._replaced(own)
            if (not place or stands_in) and any(word.is_new for word in own) and self._may_be_name(own):
                return own
        return []

    def phrase(self, words: list[_Word]) -> tuple[str, str]:
        """The name, and the same as a sentence has it."""
        name, memory, determiner = self._text(words).replace("_", " "), self.memory, self._determiner(words)
        listed = memory.names.lookup(name)
        is_common = listed and (memory.phrase_of(listed) == listed or words_of(name) != words_of(listed))
        if self._opens(words[0]) and (is_common or words[0].text.lower() in self.language.colours):
            name = name[0].lower() + name[1:]  # its capital says nothing
        if determiner in _OWNING:
            return f"{determiner} {name}", f"{determiner} {name}"
        if determiner in ("a", "an") and words[0].before == determiner:
            return name, f"{determiner} {name}"
        if determiner in ("a", "an", "the", "this"):
            return name, memory.phrase_of(name) if name == listed else self.language.phrase_of(name)
        return name, name

    def correction(self) -> Correction:
        memory, (name, phrase) = self.memory, self.phrase(words) if (words := self.name()) else ("", "")
        above = {one for thing in memory.things_in(self.new) for one in memory.lineage(thing.term)}
        gone = [
            term
            for term, start, end in memory.things_in(self.old)
            if term not in above and not holds(self.new, self.old[start:end])
        ]
        is_count = name == phrase and memory.names.lookup(name) in [one.term for one in memory.things_in(self.old)]
        if self.new.strip(" .!?").lower() in _NOTES or not words_of(self.new):
            return Correction()
        if not name or is_count:  # "two dogs"
            return Correction(denied=tuple(gone))
        replaced, taught = self._replaced(words), memory.taught_names.terms.forms if memory.taught_names else ()
        is_everyday, names = memory.is_everyday(name, phrase), memory.taught_names
        wrong = [term for term in replaced[:1] if term in gone and (is_everyday or term in taught)]
        if names and wrong and wrong[0] in names.own and is_everyday:  # a look-alike is "a dog" again
            return Correction(denied=tuple(wrong))
        parent = next((term for term in replaced[:1] if term not in (*wrong, *taught)), "")
        return Correction(name, phrase, parent, tuple(wrong))


def read_correction(old: str, new: str, memory: Memory) -> Correction:
    """Return what the edit from an old caption to a new one teaches, by the names that a memory knows."""
    return _Reader(old, new, memory).correction()
