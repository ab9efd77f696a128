"""Captions that are known to be false: read from a file, or made by changing a word of a true one."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.captions import Source, read_records
from nes_hf.evaluation.benchmark import Item
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.language import ENGLISH, Claim
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.objects import object_of
from nes_hf.modeling.terms import words_of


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


def new_claims(claims: Sequence[Claim], true_claims: Sequence[Claim], true_caption: str) -> list[Claim]:
    """Return the claims of a false caption that its true twin does not make."""
    made = {claim.term for claim in true_claims} | set(words_of(true_caption))
    return [claim for claim in claims if claim.term not in made]


def falsify(
    caption: str,
    claims: Sequence[Claim],
    item: Item,
    recollection: Recollection,
    others: Sequence[Claim],
    draw: random.Random,
) -> Iterator[str]:
    """Yield the caption with one claim changed to one of its kind: from a retrieved caption, or from `others`.

    If the photo shows nobody, one more has a person in place of its last noun.
    """
    said = {word for text in item.references for word in words_of(text)}
    likely = sorted({noun for entry in recollection.retrieved for noun in entry.entities if object_of(noun)})
    for claim in draw.sample(list(claims), min(2, len(claims))):
        is_colour = claim.term in ENGLISH.colours
        pool = [
            other.term for other in others if other.kind == claim.kind and (other.term in ENGLISH.colours) == is_colour
        ]
        pool = likely if claim.kind == "object" and draw.random() < 0.5 else pool
        absent = [
            term
            for term in pool
            if said.isdisjoint(words_of(term)) and (claim.kind == "person" or object_of(term) not in item.truth)
        ]
        if absent and claim.kind != "person":  # a man is a player and a skier too, so only a file's rows say otherwise
            yield ENGLISH.with_name(caption, claim.start, claim.end, draw.choice(absent))
    people = [other.term for other in others if other.kind == "person"]
    if people and claims and "person" not in item.truth and claims[-1].kind != "attribute":
        yield ENGLISH.with_name(caption, claims[-1].start, claims[-1].end, draw.choice(people))
