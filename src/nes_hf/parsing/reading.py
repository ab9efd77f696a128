"""Reading captions as a model can: in its own language, and in no other."""

from collections.abc import Sequence

from nes_hf.modeling.claims import Reading
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.terms import TermList, words_of
from nes_hf.parsing.claims import read_claims
from nes_hf.parsing.language_tags import opens_as_other_language, other_language
from nes_hf.parsing.word_claims import read_words

FAMILIAR = 2 / 3  # a text with this share of known words is the model's own, whatever its letters suggest


def _known_share(text: str, memory: Memory) -> float:
    named = {word for _, start, end in memory.things_in(text) for word in words_of(text[start:end])}
    words = [word for word in words_of(text) if not word.isdigit()]
    known = (named, memory.usual_shares, memory.language.words_without_detail)
    return sum(any(word in some for some in known) for word in words) / len(words) if words else 1.0


def foreign_language(text: str, memory: Memory) -> str | None:
    """Return the language of a text that is plainly not in the model's."""
    if _known_share(text, memory) >= FAMILIAR:
        return None
    opens_unknown = words_of(text)[1:] and not _known_share(words_of(text)[0], memory)
    tag = memory.language.code
    return other_language(text, tag) or (opens_as_other_language(text, tag) if opens_unknown else None)


def _without_foreign(reading: Reading, memory: Memory) -> Reading:
    """A caption is also unread if the model knows none of its words, whatever their language."""
    unread = [span for span in reading.sentences if foreign_language(reading.plain[slice(*span)], memory)]
    if not unread and (not _known_share(reading.plain, memory) or foreign_language(reading.plain, memory)):
        unread = reading.sentences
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
