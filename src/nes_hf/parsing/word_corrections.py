"""What an edit teaches in a language that has no parser here, by the words that it puts in and takes out."""

from difflib import SequenceMatcher

from nes_hf.modeling.memory import Memory
from nes_hf.modeling.terms import is_unspaced, word_spans
from nes_hf.parsing.corrections import Correction

LONGEST_NAME = 40  # characters


def _units(text: str, memory: Memory) -> list[tuple[int, int]]:
    """Where its words are. Without spaces, a known word's characters stay together."""
    things = [one[1:] for one in memory.things_in(text)]
    known = [one[1:] for one in memory.language.known_words.mentions(text) if is_unspaced(text[one.start :])]
    units: list[tuple[int, int]] = []
    for span in (*things, *known, *word_spans(text)):
        if all(end <= span[0] or span[1] <= start for start, end in units):
            units.append(span)
    return sorted(units)


def read_word_correction(old: str, new: str, memory: Memory) -> Correction:
    """Return the name that takes a thing's place, or else the things that are taken out."""
    language, before, after = memory.language, _units(old, memory), _units(new, memory)
    plain = language.words_without_detail | language.counts | language.adjectives | language.verbs
    things, left = memory.things_in(old), {one.term for one in memory.things_in(new)}
    was, now = ([text[start:end].lower() for start, end in units] for text, units in ((old, before), (new, after)))
    for change, first, last, start, end in SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        if change != "replace":
            continue
        replaced = [one.term for one in things if before[first][0] <= one.start < before[last - 1][1]]
        added = zip(after[start:end], now[start:end], strict=True)
        named = [span for span, word in added if word not in plain or memory.nouns.lookup(word)]
        if not (replaced and named) or replaced[0] in left or named[-1][1] - named[0][0] > LONGEST_NAME:
            continue
        name, taught = new[named[0][0] : named[-1][1]], memory.taught_names
        if listed := memory.nouns.lookup(name):  # the old noun was wrong, and not just too broad
            return Correction(listed, memory.phrase_of(listed), denied=(replaced[0],))
        article = [span for span in after if span[1] <= named[0][0]][-1:] * language.follows_article(new, named[0][0])
        phrase = new[article[0][0] : named[0][0]].lower() + name if article else name
        if taught and replaced[0] in taught.rows:
            return Correction(name, phrase, denied=(replaced[0],))
        return Correction(name, phrase, replaced[0])
    return Correction(denied=tuple(dict.fromkeys(one.term for one in things if left and one.term not in left)))
