"""What sentences are about, by which the names in a corpus are found."""

from collections.abc import Iterable

from nes_hf.modeling.objects import kind_of
from nes_hf.parsing import english
from nes_hf.parsing.claims import MODIFIERS
from nes_hf.parsing.parser import Token, english_parser, tokenize


def _noun_phrase(noun: Token, tokens: list[Token]) -> list[Token]:
    """A noun with the words before it that describe it."""
    start = end = tokens.index(noun)
    while start and tokens[start - 1].role in (*MODIFIERS, "poss", "case") and tokens[start - 1].tag != "PRP$":
        start -= 1
    is_verb = noun.tag == "NNS" and start < end and tokens[max(0, start - 1)].word in ("a", "an")  # "a pug naps"
    return tokens[start : end + (not is_verb)]


def _subject(text: str, tokens: list[Token]) -> tuple[str, ...]:
    """The first noun phrase that is neither a person nor a frame, such as "a picture of"."""
    for token, following in zip(tokens, [*(one.word for one in tokens[1:]), ""], strict=False):
        is_head = token.is_noun and token.role not in (*MODIFIERS, "poss")
        phrase = _noun_phrase(token, tokens) if is_head else []
        is_frame = following == "of" or (len(phrase) == 1 and english.PICTURE_NOUNS.lookup(token.word))
        if phrase and not is_frame and kind_of(token.word) != "person":
            return tuple(text[phrase[0].start : phrase[-1].end].split())
    return ()


def subjects_of(sentences: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Return the words of what each sentence is about, where that is a thing."""
    texts = {sentence: sentence.lower() if sentence.isupper() else sentence for sentence in sentences}
    parsed = {text: tokenize(text) for text in sorted(texts.values(), key=len)}
    english_parser().parse(list(parsed.items()))
    return {sentence: subject for sentence, text in texts.items() if (subject := _subject(text, parsed[text]))}
