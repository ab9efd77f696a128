"""Captions cut down to their things and what joins them, which teach the writer to say no more than it is told."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.terms import TermList

Tagged = Sequence[tuple[str, str]]  # words in lower case, each with its Penn Treebank tag

# A sentence is matched as one letter a word.
_LETTERS = {"DT": "d", "CD": "c", "JJ": "j", "VBN": "p", "VBG": "g", "VBZ": "v", "VBP": "v", "NN": "n", "NNP": "n"}
_LETTERS |= {"NNS": "n", "IN": "i", "RP": "i", "TO": "i", "CC": "&", ",": "&", "RB": "r", "WDT": "w", "WP": "w"}
_THING = re.compile(r"(?:d|c|dc)?(?:r?[jp](?:&(?=[jp]))?|(?<=[dcj])g)*(n+)")
_LINK = re.compile(r"&|w?b?(?:r?([gvp]))?(r?i*)")
_OPENING = re.compile(
    r"(?:(?:there|this|here) (?:is|are) )?(?:an? (?:\w+ )?(?:close ?up|picture|photo|image|view|shot) of )?"
    r"(?:an? (?:\w+ )?(?:group|couple|bunch|herd|flock|number) of )?"
)
_PREPOSITIONS = ("in front of", "on top of", "next to", "close to", "on the side of", "in the middle of")
# With one of these, a verb can go: "sitting on a bench" is "on a bench".
_LOCATIVE = {*_PREPOSITIONS, "in", "on", "near", "by", "beside", "under", "inside", "at", "behind", "outside", "above"}
_NEEDED_VERBS = ("looking", "pointing", "talking", "working", "swinging", "staring")


class Thing(NamedTuple):
    """A noun with its article, and the words that join it to the thing before."""

    link: str
    article: str
    noun: str

    @property
    def phrase(self) -> str:
        """The noun after its article."""
        return f"{self.article} {self.noun}".strip()

    def named(self, noun: str) -> "Thing":
        """Return it with another noun, and an article that agrees."""
        article = ENGLISH.article_for(noun).replace("some", "a") if self.article in ("a", "an") else self.article
        return Thing(self.link, article, noun)


def without_opening(caption: str) -> str:
    """Return a caption in lower case, without a frame such as "a close up of"."""
    text = caption.lower().replace("close-up", "close up").rstrip(" .")
    return text[next(_OPENING.finditer(text)).end() :]


def _joined(tagged: Tagged) -> Iterator[tuple[str, str]]:
    """Each word with its letter, where a preposition of several words is one."""
    place = 0
    while place < len(tagged):
        rest = " ".join(word for word, _ in tagged[place:]) + " "
        word, tag = next(((words, "IN") for words in _PREPOSITIONS if rest.startswith(words + " ")), tagged[place])
        is_colour = word in ENGLISH.colours and place + 1 < len(tagged) and tagged[place + 1][1][:2] in ("NN", "JJ")
        yield word, "b" if word in ("is", "are") else "j" if is_colour else _LETTERS.get(tag, "?")
        place += word.count(" ") + 1


def _link(words: Sequence[str], found: re.Match[str]) -> str:
    """What joins two things, without a verb that a preposition can stand for; nothing if it is no plain link."""
    if found[0] == "&":
        return "and"
    verb, preposition = " ".join(words[slice(*found.span(1))]), " ".join(words[slice(*found.span(2))])
    if preposition in _LOCATIVE and verb not in _NEEDED_VERBS:
        return preposition
    return "" if found[1] == "v" else f"{verb} {preposition}".strip()


def things_in(tagged: Tagged, nouns: TermList) -> list[Thing]:
    """Return the things that a caption opens with, without their counts and adjectives, as far as it is plain."""
    words, marks = zip(*_joined(tagged), strict=True) if tagged else ((), ())
    letters, things, place, link = "".join(marks), list[Thing](), 0, ""
    while found := _THING.match(letters, place):
        start, end = found.span(1)
        start -= start > place and bool(nouns.lookup(" ".join(words[start - 1 : end])))  # "hot dog"
        noun, opener = " ".join(words[start:end]), words[place]
        is_general = any(word in ENGLISH.not_things for word in words[start:end])
        is_bare = opener not in ("a", "an") and not (things and opener == "the")
        is_plural = (words[end - 1], "NNS") in tagged
        is_ill_formed = (is_bare and not things and not is_plural) or (opener in ("a", "an") and is_plural)
        if is_general or is_ill_formed or not nouns.lookup(words[end - 1]):
            break
        things.append(Thing(link, "" if is_bare else opener, noun).named(noun))
        if not (following := _LINK.match(letters, end)) or not (link := _link(words, following)):
            return things
        place = following.end()
    return things[:-1] if link == "of" else things


def sentence_of(things: Sequence[Thing]) -> str:
    """Return the caption that has these things."""
    return ENGLISH.tidy(" ".join(f"{thing.link} {thing.phrase}".strip() for thing in things))
