"""Reading captions as a model can: in its own language, and in no other."""

from collections.abc import Sequence

from nes_hf.modeling.claims import Reading
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.terms import TermList, words_of
from nes_hf.parsing.claims import read_claims
from nes_hf.parsing.language_tags import other_language
from nes_hf.parsing.word_claims import read_words

FAMILIAR = 2 / 3  # a text with this share of known words is the model's own, whatever its letters suggest


def foreign_language(text: str, memory: Memory) -> str | None:
    """Return the language of a text that is plainly not in the model's."""
    named = {word for _, start, end in memory.things_in(text) for word in words_of(text[start:end])}
    words = [word for word in words_of(text) if not word.isdigit()]
    known = sum(
        word in named or word in memory.usual_shares or word in memory.language.words_without_detail for word in words
    )
    return None if known >= FAMILIAR * len(words) else other_language(text, memory.language.code)


def _without_foreign(reading: Reading, memory: Memory) -> Reading:
    """A lone word may be a rare one of any language, so it is foreign only as its whole caption is."""
    is_foreign = foreign_language(reading.plain, memory)
    texts = {span: reading.plain[slice(*span)] for span in reading.sentences}
    unread = [
        span for span, text in texts.items() if (foreign_language(text, memory) if words_of(text)[1:] else is_foreign)
    ]
    unread = unread or reading.sentences * bool(is_foreign)
    return reading._replace(claims=[claim for claim in reading.claims if claim.sentence not in unread], unread=unread)


def read_for(memory: Memory, captions: Sequence[Sequence[str]]) -> list[list[Reading]]:
    """Return the readings of each photo's captions, by the names that a memory knows."""
    texts, taught = [text for own in captions for text in own], memory.taught_names
    if memory.language.is_english:
        found = read_claims(texts, memory.names, taught.terms if taught else TermList({}))
    else:
        found = [read_words(text, memory) for text in texts]
    readings = (_without_foreign(reading, memory) for reading in found)
    return [[next(readings) for _ in own] for own in captions]
