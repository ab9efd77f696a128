"""Captions that are known to be false: read from a file, or made by changing a word of a true one."""

import random
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.captions import Source, read_records
from nes_hf.evaluation.benchmark import Item
from nes_hf.modeling.claims import THINGS, Claim, Span
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.language import Language
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.objects import object_of
from nes_hf.modeling.terms import word_spans, words_of


class Contrast(NamedTuple):
    """A photo's file name, a true caption of it, a false one, and how that was made false."""

    file_name: str
    caption: str
    negative_caption: str
    kind: str = ""


def read_contrasts(path: str | Path) -> list[Contrast]:
    """Return the rows of a table or JSON Lines file with `file_name`, `caption` and `negative_caption`."""
    contrasts = []
    for where, record in read_records(Source(str(path)), "all"):
        if missing := [name for name in Contrast._fields[:3] if not record.get(name)]:
            raise NesError(f"{path}, {where}: it has no {missing[0]}.")
        contrasts.append(Contrast(*(" ".join(str(record.get(name) or "").split()) for name in Contrast._fields)))
    return contrasts


def read_paragraphs(path: str | Path) -> list[Contrast]:
    """Return a contrast for each error of rows with `file_name`, `caption` and `errors`: [start, end, words, kind]."""
    return [
        Contrast(row["file_name"], row["caption"], row["caption"][:start] + words + row["caption"][end:], kind)
        for _, row in read_records(Source(str(path)), "all")
        for start, end, words, kind in row["errors"]
    ]


def false_span(true: str, false: str) -> Span:
    """Return the characters of a false caption from its first to its last word that its true twin lacks there."""
    theirs, own = words_of(true), word_spans(false)
    changes = SequenceMatcher(None, theirs, [false[slice(*word)].lower() for word in own], autojunk=False).get_opcodes()
    new = [word for kind, _, _, start, end in changes if kind != "equal" for word in own[start:end]]
    return (new[0][0], new[-1][1]) if new else (0, 0)


def falsify(
    caption: str,
    claims: Sequence[Claim],
    item: Item,
    recollection: Recollection,
    others: Sequence[Claim],
    draw: random.Random,
    language: Language = ENGLISH,
) -> Iterator[str]:
    """Yield the caption with one claim changed to one of its kind: from a retrieved caption, or from `others`.

    If the photo shows nobody, one more has a person in place of its last noun.
    """
    said = {word for text in item.references for word in words_of(text)}
    likely = sorted({noun for entry in recollection.retrieved for noun in entry.entities if object_of(noun)})
    claims = [claim for claim in claims if claim.kind in (*THINGS, "attribute")]
    for claim in draw.sample(claims, min(2, len(claims))):
        is_colour = claim.term in language.colours
        pool = [
            other.term for other in others if other.kind == claim.kind and (other.term in language.colours) == is_colour
        ]
        pool = likely if claim.kind == "object" and draw.random() < 0.5 else pool
        absent = [
            term
            for term in pool
            if said.isdisjoint(words_of(term)) and (claim.kind == "person" or object_of(term) not in item.truth)
        ]
        if absent and claim.kind != "person":  # a man is a player and a skier too, so only a file's rows say otherwise
            yield language.with_name(caption, claim.start, claim.end, draw.choice(absent))
    people = [other.term for other in others if other.kind == "person"]
    if people and claims and "person" not in item.truth and claims[-1].kind != "attribute":
        yield language.with_name(caption, claims[-1].start, claims[-1].end, draw.choice(people))
