"""Choosing among taught sentences, for a photo of their domain."""

from collections.abc import Sequence
from typing import NamedTuple

from .agreement import consensus, shares_of_best
from .memory import Memory, Recollection
from .taught_names import singled_out
from .terms import TermList


class Supported(NamedTuple):
    """How far a photo supports a taught sentence, and the chance of each taught name in it."""

    confidence: float
    names: dict[str, float]


def supported_sentences(candidates: Sequence[str], recalled: Recollection, memory: Memory) -> dict[str, Supported]:
    """Return those sentences of a taught domain that the photo supports, the best first."""
    lessons, near, settings, matches = memory.lessons, recalled.sentences, memory.settings, recalled.names
    if not (lessons and lessons.sentences and near):
        return {}
    names, sentences, everyday = lessons.names, lessons.sentences, memory.nearness(recalled.cosines)
    terms = names.terms if names else TermList({})
    support = sentences.support(candidates, near, terms, settings, memory.language)
    by_name = float(names.vectors[matches[0].row] @ recalled.photo.vector) if names and matches else everyday
    clear_lead = max(everyday, by_name) + settings.sentence_lead * memory.temperature
    for text, cosine, weight in zip(near.texts, near.cosines, near.weights, strict=True):
        if cosine > clear_lead and text in candidates:
            support.setdefault(text, weight)
    if not support and lessons.domain_only and not names:
        support = dict.fromkeys(candidates, 0.0)

    chances = {names.names[row].name: round(chance, 3) for row, chance in matches} if names else {}
    seen = next(iter(chances)) if singled_out(matches, settings) else None
    shown = {seen, *(name for name, share in near.shares(terms.find).items() if share >= settings.agreed_share)}
    copies = [sentences.counts[text] for text in near.texts]
    scores = shares_of_best(consensus(list(support), near.texts, sentences.rarity, near.weights, copies))
    supported = {}
    for text, _ in sorted(zip(support, scores, strict=True), key=lambda scored: -scored[1]):
        named = {name: chances.get(name, 0.0) for name in terms.find(text)}
        if not named or shown.intersection(named):
            own = Supported(named.get(seen or "", round(support[text], 3)), named)
            supported[memory.language.tidy(text)] = own
    return supported
