"""Taking doubted claims out of a caption: the least that leaves a sound sentence, and else the sentence."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from nes_hf.modeling.claims import Span
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.language import Language
from nes_hf.parsing import english
from nes_hf.parsing.claims import MODIFIERS, SUBJECTS
from nes_hf.parsing.layout import json_span, layout_of
from nes_hf.parsing.parser import Token, english_parser, tokenize

_COMPLEMENTS = ("dobj", "attr", "acomp", "prep", "oprd")
_ARTICLE_AT_END = re.compile(r"\b(an?)([\s*_]+)$", re.IGNORECASE)
_OPENS_ITEM, _CLOSES_ITEM = re.compile(r'([\[,])\s*+"$'), re.compile(r'"(\s*+,\s*+)?')
_PAIRS = {"(": ")", "**": "**", "*": "*", "__": "__", "`": "`", '\\"': '\\"', '"': '"'}
_MARK = re.compile(r'\*\*|__|\\"|[*`"()]')


class Edit(NamedTuple):
    """Characters that give way to others."""

    start: int
    end: int
    new: str = ""


def _stretch(tokens: Sequence[Token], sentence: Sequence[Token]) -> Span | None:
    """The characters of tokens without the punctuation around them, if they stand together with whole brackets."""
    words = [place for place, token in enumerate(sentence) if token in tokens and token.word not in ",.;:!?"]
    inside = sentence[words[0] : words[-1] + 1] if words else []
    marks = [token.word for token in inside]
    is_whole = marks.count("(") == marks.count(")") and not marks.count('"') % 2
    is_together = all(token in tokens or token.word == "," for token in inside)
    return (inside[0].start, inside[-1].end) if inside and is_together and is_whole else None


def _items(first: Token) -> list[Token]:
    return [first, *(item for following in first.served_by("conj") for item in _items(following))]


def _item_tokens(item: Token) -> list[Token]:
    end = min((one.subtree()[0].start for one in item.served_by("conj", "cc") if one.start > item.start), default=None)
    return [token for token in item.subtree() if end is None or token.start < end]


def _out_of_list(item: Token, sentence: Sequence[Token], text: str) -> list[Edit]:
    """The edits by which "A, B and C" loses one item, or none if that would spoil the rest."""
    first, items = item.first_conjunct, _items(item.first_conjunct)
    spans = [span for one in items if (span := _stretch(_item_tokens(one), sentence))]
    decides_verb = first.role in (*SUBJECTS, "attr") or any(token.word in ("between", "both") for token in sentence)
    if len(spans) < len(items) or decides_verb or any(before[1] > after[0] for before, after in pairwise(spans)):
        return []
    place, gaps = items.index(item), [Edit(before[1], after[0]) for before, after in pairwise(spans)]
    last_gap = text[gaps[-1].start : gaps[-1].end]
    last_gap = last_gap.lstrip(",") if len(items) == 3 and last_gap.strip(", ") else last_gap
    if place == 0:
        second = items[1]
        stands_alone = not second.is_noun or second.tag == "NNS" or second.served_by("det", "poss", "nummod")
        if item.is_verb or not stands_alone or (item.is_noun and not second.is_noun):
            return []
        return [Edit(spans[0][0], spans[1][0]), *([gaps[-1]._replace(new=last_gap)] * (len(items) == 3))]
    removal = Edit(spans[place - 1][1], spans[place][1])
    return [removal, gaps[-2 if item is items[-1] else -1]._replace(new=last_gap)] if items[2:] else [removal]


def _is_optional(phrase: Token) -> bool:
    """Whether a phrase of place or company can go, as "on a bench" can from "sleeping on a bench"."""
    if not (head := phrase.head) or phrase.word == "of":
        return False
    if not head.is_verb:
        return head.is_noun and not (head.word in ENGLISH.not_things and head.role != "pobj")
    others = [one for one in head.served_by(*_COMPLEMENTS) if one is not phrase and one.start > head.start]
    is_complete = head.word in english.COMPLETE_VERBS and not others
    is_fronted = any(phrase.start < subject.start < head.start for subject in head.served_by(*SUBJECTS))
    return is_fronted if phrase.start < head.start else is_complete or any(one.start < phrase.start for one in others)


def _removal(token: Token, sentence: Sequence[Token], text: str) -> list[Edit]:
    """The edits that take a word out with all that serves it, or none if the sentence cannot do without it."""
    edits = _out_of_list(token, sentence, text) if token.role == "conj" or token.served_by("conj") else []
    if edits or token.role == "conj":
        return edits
    is_modifier = token.role in MODIFIERS or (token.role == "nummod" and token.head and token.head.tag == "NNS")
    is_phrase = token.role == "prep" or (token.role == "advmod" and token.served_by("prep"))
    is_clause = token.role in ("acl", "relcl", "advcl", "appos")
    if not (is_modifier or is_clause or (is_phrase and _is_optional(token))):
        return []
    if not (span := _stretch(token.subtree(), sentence)):
        return []
    before, after = [one for one in sentence if one.end <= span[0]], [one for one in sentence if one.start >= span[1]]
    has_comma_before, has_comma_after = (
        bool(before and before[-1].word == ","),
        bool(after[1:] and after[0].word == ","),
    )
    if not before or (is_modifier and after and not (has_comma_before and before[-2:][0].head is token.head)):
        return [Edit(span[0], after[has_comma_after].start)] if after else []
    start = before[-2:][0].end if has_comma_before else before[-1].end
    is_parenthesis = has_comma_before and has_comma_after and token.head and token.head.role in SUBJECTS
    return [Edit(start, after[0].end if is_parenthesis else span[1])]


def _edits(span: Span, sentence: Sequence[Token], text: str) -> list[Edit]:
    """The edits that take out the claim at these characters, or none if its whole sentence has to go."""
    own = [token for token in sentence if span[0] <= token.start < span[1]]
    if not own:
        return []
    top = min(own, key=lambda token: len([*token.ancestors()]))
    following = next((token for token in sentence if token.start >= top.end), None)
    is_placed = following and following.head is top and following.word in ("in", "on", "at", "near", "next", "under")
    if (
        top.tag == "VBG"
        and following
        and is_placed
        and top.role in ("ROOT", "acl")
        and not top.served_by("conj", "advmod")
    ):
        return [Edit(top.start, following.start)]  # "sitting on a bench" is "on a bench"
    for token in (top, *top.ancestors()):
        if edits := _removal(token, sentence, text):
            return edits
    return []


def _without_sentence(text: str, span: Span, sentences: Sequence[Span]) -> Edit:
    """A sentence or a tag goes with what divides it from its neighbour or, if it is alone there, with its line."""
    place, line_start = sentences.index(span), text.rfind("\n", 0, span[0]) + 1
    gaps = [Edit(span[0], after[0]) for after in sentences[place + 1 : place + 2]]
    gaps += [Edit(before[1], span[1]) for before in sentences[max(0, place - 1) : place]]
    for gap in gaps:
        if re.fullmatch(r"[ ,;*_]*", text[gap.start : span[0]] + text[span[1] : gap.end]):
            return gap
    line_end = text.find("\n", span[1]) + 1 or len(text)
    is_alone = all(other == span or not line_start <= other[0] < line_end for other in sentences)
    if not json_span(text):
        return Edit(line_start, line_end) if is_alone else Edit(*span)
    before, after = _OPENS_ITEM.search(text, 0, span[0]), _CLOSES_ITEM.match(text, span[1])
    if before and after and (after[1] or before[1] == ","):  # it is all of an item of a list
        return Edit(before.end() - 1, after.end()) if after[1] else Edit(before.start(), span[1] + 1)
    return Edit(*span)


def _paired(edit: Edit, text: str, is_in_json: bool) -> Edit:
    """The edit, changed so that it leaves no empty pair of marks and no half of one."""
    start, end, new = edit
    for opening, closing in _PAIRS.items():
        if is_in_json and opening == '"':
            continue
        inside = _MARK.findall(text[start:end] + " " + edit.new)  # what is put back restores its own marks
        ahead = _MARK.findall(text[text.rfind("\n", 0, start) + 1 : start].lstrip().removeprefix("* "))
        is_open = ahead.count(opening) > ahead.count(closing) if opening != closing else ahead.count(opening) % 2
        just_opened = is_open and ahead[-1] == opening and text.endswith(opening, 0, start)
        is_halved = inside.count(opening) != inside.count(closing) if opening != closing else inside.count(opening) % 2
        if just_opened and not is_halved and not new and text.startswith(closing, end):
            start, end = start - len(opening), end + len(closing)
            start -= text.endswith(" ", 0, start) and text[end : end + 1] in " ,."
        elif is_halved and just_opened:
            start -= len(opening)
        elif is_halved and not is_open and text.startswith(closing, end):
            end += len(closing)
        elif is_halved:
            new += closing if is_open else opening * (opening in inside)
    return Edit(start, end, new)


def _fitted(edit: Edit, text: str, sentence_start: int) -> Edit:
    """The edit, widened so that an article or a capital fits what now follows."""
    start, end, new = _paired(edit, text, bool(json_span(text)))
    if (article := _ARTICLE_AT_END.search(text, max(0, start - 8), start)) and (word := re.match(r"\w+", text[end:])):
        fitting = ENGLISH.article_for(word[0]).replace("some", "a")
        return Edit(article.start(), end, (fitting.title() if article[1][0] == "A" else fitting) + article[2] + new)
    if edit.start == sentence_start and text[edit.start].isupper() and text[end : end + 1].islower():
        return Edit(start, end + 1, new + text[end].upper())
    return Edit(start, end, new)


def _moved(spans: Iterable[Span], edit: Edit) -> list[Span]:
    """Where the spans stand after an edit, without those that it took out."""
    shift = len(edit.new) - (edit.end - edit.start)
    return [
        span if span[1] <= edit.start else (max(span[0], edit.end - 1) + shift, span[1] + shift)
        for span in spans
        if span[1] <= edit.start or span[1] > edit.end
    ]


def mend(caption: str, doubted: Iterable[Span], language: Language = ENGLISH) -> str:
    """Return a caption without the claims at these characters. All else stays word for word, but for "a" and "an".

    In a language that has no parser here, a claim's whole sentence goes.
    """
    text, spans = caption, sorted(doubted)
    while spans:
        (plain, sentences), span = layout_of(text), spans.pop()
        if not (sentence := next((one for one in sentences if one[0] <= span[0] < one[1]), None)):
            continue
        edits = [_without_sentence(text, sentence, sentences)]
        if language.is_english:
            english_parser().parse([(plain, tokens := tokenize(plain, *sentence))])
            edits = [_fitted(edit, text, sentence[0]) for edit in _edits(span, tokens, text) or edits]
        for edit in sorted(edits, reverse=True):
            text, spans = text[: edit.start] + edit.new + text[edit.end :], _moved(spans, edit)
    return text.strip() if text != caption else caption
