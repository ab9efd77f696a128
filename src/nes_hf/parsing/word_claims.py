"""What a caption claims in a language that has no parser here: the things that its words name."""

from collections.abc import Iterator
from itertools import groupby

from nes_hf.modeling.claims import Claim, Reading, Span
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.terms import Mention, is_unspaced, word_spans
from nes_hf.parsing.layout import layout_of

SHORTEST_RARE_NOUN = 4  # letters


def _unknown_words(sentence: str, known: list[Mention]) -> Iterator[Mention]:
    """The words that the model's corpus lacked, most of which are nouns. Without spaces, a run of characters is one."""
    spans = word_spans(sentence)
    for is_known, run in groupby(spans, lambda span: any(start <= span[0] < end for _, start, end in known)):
        words = [] if is_known else list(run)
        if words and is_unspaced(sentence[words[0][0] :]):
            yield Mention(sentence[words[0][0] : words[-1][1]], words[0][0], words[-1][1])
        else:
            found = (Mention(sentence[start:end], start, end) for start, end in words)
            yield from (one for one in found if len(one.term) >= SHORTEST_RARE_NOUN and one.term.isalpha())


def _claims(plain: str, span: Span, memory: Memory) -> list[Claim]:
    sentence, language, taught = plain[slice(*span)], memory.language, memory.taught_names
    things, words = memory.things_in(sentence), language.known_words.mentions(sentence)
    kinds = {one: "name" if taught and one.term in taught.rows else "noun" for one in things}
    kinds |= dict.fromkeys(_unknown_words(sentence, [*things, *words]), "rare_noun")
    return [Claim(span[0] + start, span[0] + end, span, kind, term, term) for (term, start, end), kind in kinds.items()]


def read_words(caption: str, memory: Memory) -> Reading:
    """Return a caption's sentences and the things in them, by the words that a memory knows."""
    plain, spans = layout_of(caption)
    return Reading(caption, plain, spans, sorted(claim for span in spans for claim in _claims(plain, span, memory)))
