"""What a caption claims of its photo: its nouns, and the attributes of each. It needs no tagger."""

from collections.abc import Collection
from typing import NamedTuple

import regex

from nes_hf.modeling.confidence import object_of
from nes_hf.modeling.selection import COLOURS
from nes_hf.modeling.terms import TermList, plurals
from nes_hf.modeling.wording import FUNCTION_WORDS, sentence_spans
from nes_hf.preparation.tagging import NOT_THINGS

# With these a long caption talks about the photo, and claims nothing of what is in it.
_FRAMING = """show shows depict depicts feature features capture captures contain contains appear appears seem seems see
seen visible left right overall likely possibly probably may might could would will should does do did them him itself
each other inside outside toward towards during beneath underneath atop upon beyond away together just only more most
what how if because then setting atmosphere various few multiple""".split()  # noqa: SIM905
_UNCHECKED = FUNCTION_WORDS | {*_FRAMING, *NOT_THINGS, *(form for word in NOT_THINGS for form in plurals(word))}
_BEFORE_VERBS = frozenset("is are was were be been while and to who that which he she they it can".split())  # noqa: SIM905
_DENIALS = ("no", "without", "nor")
_TOKEN = regex.compile(r"[^\W_]+(?:-[^\W_]+)*|[^\w\s]")


class Claim(NamedTuple):
    """A word of a caption, by its characters and its sentence's. `term` is its usual form, `noun` what it is about."""

    start: int
    end: int
    sentence: tuple[int, int]
    kind: str  # person, object, noun, rare_noun, attribute, or name for one that was taught
    term: str
    noun: str


class _Word(NamedTuple):
    text: str  # in lower case
    start: int
    end: int
    kind: str | None = None  # for a known noun
    term: str = ""

    @property
    def has_content(self) -> bool:
        return bool(self.kind) or (self.text[0].isalpha() and len(self.text) > 1 and self.text not in _UNCHECKED)


def _kind_of(noun: str) -> str:
    return {"person": "person", None: "noun"}.get(object_of(noun), "object")


def _words(sentence: str, nouns: TermList, names: TermList) -> list[_Word]:
    """The sentence's tokens, of which those of a name or a compound noun are one."""
    known = {start: (end, _kind_of(term), term) for term, start, end in nouns.mentions(sentence)}
    known |= {start: (end, "name", term) for term, start, end in names.mentions(sentence)}
    words: list[_Word] = []
    for token in _TOKEN.finditer(sentence):
        if not words or token.start() >= words[-1].end:
            end, kind, term = known.get(token.start(), (0, "", ""))
            text = token[0].lower()
            is_noun = end > token.end() or (end == token.end() and (kind == "name" or text not in _UNCHECKED))
            words.append(_Word(text, token.start(), end, kind, term) if is_noun else _Word(text, *token.span()))
    return words


def _with_rare_nouns(words: list[_Word], common: Collection[str]) -> list[_Word]:
    """An unknown word is a noun where a phrase ends with it, unless it stands or ends as a verb does."""
    marked = list(words)
    for place, word in enumerate(words):
        before, after = marked[place - 1] if place else None, next(iter(words[place + 1 :]), None)
        if word.kind or not word.has_content or word.text in common or word.text in COLOURS:
            continue
        ends_phrase = after is None or not after.has_content or (not after.kind and after.text.endswith(("ing", "s")))
        is_verb = before and (before.kind or (before.text in _BEFORE_VERBS and before.text != "and"))
        if ends_phrase and not is_verb and not word.text.endswith(("ing", "ed", "ly")):
            marked[place] = word._replace(kind="rare_noun", term=word.text)
    return marked


def _attributes(words: list[_Word], noun: int) -> list[int]:
    """The places of the words before a noun that describe it."""
    places: list[int] = []
    for place in range(noun - 1, -1, -1):
        word, before = words[place], words[place - 1] if place else None
        if word.text in ("and", ",") and places and before and before.text in COLOURS:
            continue
        follows_noun = before and before.kind and before.text not in COLOURS
        is_verb = follows_noun or (before and before.text in _BEFORE_VERBS and word.text.endswith(("ing", "s")))
        if word.text not in COLOURS and (word.kind or not word.has_content or is_verb):
            break
        places.append(place)
    return places


def _sentence_claims(words: list[_Word], sentence: tuple[int, int]) -> list[Claim]:
    about: dict[int, int] = {}  # the place of each claim's noun
    denied: set[int] = set()
    for place in reversed(range(len(words))):
        if words[place].kind and place not in about and place not in denied:
            phrase = [place, *_attributes(words, place)]
            if min(phrase) and words[min(phrase) - 1].text in _DENIALS:
                denied.update(phrase)
            else:
                about |= dict.fromkeys(phrase, place)
    for place, word in enumerate(words):  # "the car is red"
        earlier = [noun for noun in about.values() if noun < place]
        if word.text in COLOURS and place not in about and place not in denied and earlier:
            about[place] = max(earlier)
    claims = []
    for place, noun in sorted(about.items()):
        word = words[place]
        kind, term = (str(word.kind), word.term) if place == noun else ("attribute", word.text)
        claims.append(Claim(sentence[0] + word.start, sentence[0] + word.end, sentence, kind, term, words[noun].term))
    return claims


def find_claims(caption: str, nouns: TermList, common: Collection[str], names: TermList | None = None) -> list[Claim]:
    """Return a caption's claims in order. `common` are words that would be among `nouns` if they were nouns."""
    claims = []
    for start, end in sentence_spans(caption):
        words = _with_rare_nouns(_words(caption[start:end], nouns, names or TermList({})), common)
        claims += _sentence_claims(words, (start, end))
    return claims
