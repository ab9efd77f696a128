"""The lines that the starter's writer learns from: which captions, with which names in their prompts."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.captions import Caption, read_captions
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.lexicon import Lexeme, lineage
from nes_hf.modeling.terms import TermList, words_of
from nes_hf.preparation.tagging import load_tagger
from nes_hf.research.starter.plain_captions import Thing, sentence_of, things_in, without_opening

# How many captions of each file are learnt as they are, and how many more in their plain form.
SOURCES = {
    "coco/train_captions.jsonl.gz": (20_000, 6000),
    "open_text/nocaps_val.jsonl.gz": (5000, 3000),
    "open_text/xm3600_en.jsonl.gz": (1200, 0),
    "open_text/vizwiz_val.jsonl.gz": (600, 0),
    "open_text/conceptual_captions_val.jsonl.gz": (300, 0),
    "open_text/docci_test.jsonl.gz": (200, 0),
    "open_text/imageinwords.jsonl.gz": (50, 0),
}
MODEL_WRITTEN = (6000, 2500)
LEXICON_LINES = 1500
LONGEST = 14  # words
RENAMED = 0.35  # the share of lines in which a noun gives way to a narrower name
ENTITY_DROPOUT = 0.45
# People's text is unscreened. A caption is taken only if it is in plain words, and has none of these.
_PLAIN_WORDS = re.compile(r"(?:An?|Two|Three|Some|Several|The|People) [a-z ,'-]+\.")
_UNWANTED = frozenset(
    """sexy naked nude nudes topless breast breasts boobs butt ass fat obese ugly stupid shit fuck fucking bitch asian
    african caucasian oriental negro gay midget retarded says saying i my you your quality""".split()  # noqa: SIM905
)


class Line(NamedTuple):
    """A caption to write, the entities of its prompt, and the caption whose embedding stands in for the photo."""

    text: str
    entities: list[str]
    is_plain: bool
    source: Caption


def model_written(folder: Path) -> list[str]:
    """Return the model-written sentences of a recipe folder."""
    paths = sorted((folder / "sentences").glob("*.txt"))
    return list(dict.fromkeys(line for path in paths for line in path.read_text("utf-8").splitlines()))


def usable_captions(path: Path) -> Iterator[Caption]:
    """Yield the first sentence of each of a file's captions, where that is short and fit to learn."""
    for caption in read_captions(path):
        text = " ".join(caption.text.split())
        text = ENGLISH.tidy(text[: next((end for _, end in ENGLISH.sentence_spans(text)), 0)])
        words = words_of(text)
        if 4 <= len(words) <= LONGEST and _PLAIN_WORDS.fullmatch(text) and _UNWANTED.isdisjoint(words):
            yield Caption(text, f"{path.name}:{caption.image_id}")


class LineMaker:
    """Turns captions into lines. Putting narrower names for their nouns teaches the writer to copy any name."""

    def __init__(self, things: Mapping[str, Lexeme], places: Mapping[str, Lexeme], nouns: TermList) -> None:
        self.things, self.places, self.nouns, self.random = things, places, nouns, random.Random(0)
        self.known = nouns | ENGLISH.term_list([*things, *places])
        self.narrower: dict[str, list[str]] = defaultdict(list)
        for name in (name for name, lexeme in things.items() if lexeme.phrase != name):
            for above in lineage(things, name)[1:]:
                self.narrower[above].append(name)

    def _renamed(self, noun: str) -> str:
        """A name under the noun or, failing that, one beside it."""
        above = lineage(self.things, noun) if noun in self.things and noun not in ENGLISH.colours else []
        if len(above) < 2 or self.random.random() > RENAMED * (0.3 if "person" in above else 1):
            return noun
        return self.random.choice(self.narrower.get(noun) or (above[2:] and self.narrower.get(above[1])) or [noun])

    def full(self, caption: Caption) -> Line:
        """Return the caption with some of its nouns as the prompt, and perhaps with a narrower name for the first."""
        text, mentions = caption.text, self.nouns.mentions(caption.text)
        first = next(iter(self.known.mentions(text)), None)
        named = []
        if first and (name := self._renamed(old := text[first.start : first.end])) != old:
            text, named = ENGLISH.with_name(text, first.start, first.end, name), [name]
            mentions = [mention for mention in mentions if mention.start >= first.end]
        elif first and first.term not in self.nouns.forms:
            named, mentions = [first.term], [mention for mention in mentions if mention.start >= first.end]
        others = [term for term in dict.fromkeys(one.term for one in mentions) if self.random.random() > ENTITY_DROPOUT]
        self.random.shuffle(others)
        return Line(text, [*named, *others], False, caption)

    def plain(self, caption: Caption, things: Sequence[Thing]) -> Line:
        """Return the caption's first things as a line whose prompt has them all."""
        count = self.random.choices([2, 3, 4], [12, 7, 1])[0]
        while count < len(things) and things[count].link == "of":
            count += 1
        kept = []
        for thing in things[:count]:
            if thing.noun in ("man", "woman", "men", "women") and self.random.random() < 0.4:
                thing = thing.named("person" if thing.noun.endswith("an") else "people")
            kept.append(thing.named(self._renamed(thing.noun)) if thing.article else thing)
        return Line(sentence_of(kept), [kept[0].phrase, *(thing.noun for thing in kept[1:])], True, caption)

    def from_lexicon(self) -> Line:
        """Return any name in any place, or with a person."""
        thing, place = (self.random.choice(list(tree.values())) for tree in (self.things, self.places))
        text, entities = f"{thing.phrase} {place.setting}", [thing.phrase, place.name]
        if self.random.random() < 0.3 or not place.setting:
            text, entities = f"a person with {thing.phrase}", ["a person", thing.name]
        return Line(text := ENGLISH.tidy(text), entities, True, Caption(text, text))


def make_lines(data: Path, sentences: Sequence[str], maker: LineMaker) -> list[Line]:
    """Return the lines from the captions in `data` and from the model-written sentences."""
    corpora = [(list(usable_captions(data / name)), counts) for name, counts in SOURCES.items()]
    corpora.append(([Caption(text, text) for text in sentences], MODEL_WRITTEN))
    tagger, lines = load_tagger("en_core_web_sm"), [maker.from_lexicon() for _ in range(LEXICON_LINES)]
    for captions, (full, plain) in corpora:
        maker.random.shuffle(captions)
        lines += map(maker.full, captions[:full])
        wanted, others = len(lines) + plain, captions[::-1] if plain else []
        for caption, document in zip(others, tagger.pipe(without_opening(one.text) for one in others), strict=True):
            if len(things := things_in([(token.text, token.tag_) for token in document], maker.known)) > 1:
                lines.append(maker.plain(caption, things))
            if len(lines) == wanted:
                break
    return lines
