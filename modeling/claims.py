"""What a caption claims, and the verdict on it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .terms import is_unspaced

Span = tuple[int, int]

THINGS = ("person", "object", "noun", "rare_noun", "name")  # an object is one of COCO's, and a name was taught
_BEFORE, _AFTER = re.compile(r"[^\W_]*$"), re.compile(r"[^\W_]*")


class Claim(NamedTuple):
    """Words of a caption, by their characters and their sentence's. `term` is their usual form, `noun` their thing."""

    start: int
    end: int
    sentence: Span
    kind: str  # one of THINGS, or attribute, action, count or relation
    term: str
    noun: str
    frame: str = "{}"  # the shortest phrase that makes the claim, with "{}" for its words
    rivals: Sequence[str] = ()  # words that would say otherwise in their place


class Reading(NamedTuple):
    """A caption, the same with spaces for its markup, its sentences and claims, and the sentences left `unread`."""

    caption: str
    plain: str
    sentences: list[Span]
    claims: list[Claim]
    unread: Sequence[Span] = ()  # since they are in another language than the model's


@dataclass
class Check:
    """A caption with the chance of each claim, the doubtful ones, and the chance of each sentence that has any."""

    reading: Reading
    chances: dict[Claim, float]
    doubted: list[Claim]
    sentence_chances: dict[Span, float]

    @property
    def caption(self) -> str:
        """The text that was checked."""
        return self.reading.caption

    def word(self, claim: Claim) -> str:
        """Return a claim's words as the caption has them, with all of a tag such as "1girl"."""
        if is_unspaced(self.caption[claim.start :]):
            return self.caption[claim.start : claim.end]
        before, after = (
            _BEFORE.search(self.caption, max(0, claim.start - 3), claim.start),
            _AFTER.match(self.caption, claim.end),
        )
        return self.caption[before.start() if before else claim.start : after.end() if after else claim.end]

    @property
    def confidence(self) -> float:
        """The chance of its least likely sentence, which no true sentence lowers; 0 if any or all went unchecked."""
        return 0.0 if self.reading.unread else round(min(self.sentence_chances.values(), default=0.0), 4)

    def _doubtful(self, span: Span) -> list[str]:
        return list(dict.fromkeys(self.word(claim) for claim in self.doubted if span[0] <= claim.start < span[1]))

    def _sentence(self, span: Span) -> dict[str, Any]:
        chance = round(self.sentence_chances[span], 4) if span in self.sentence_chances else None
        return {"text": self.caption[slice(*span)], "confidence": chance, "doubtful": self._doubtful(span)}

    def row(self) -> dict[str, Any]:
        """Return what `nes-hf check` writes of it."""
        nouns: dict[str, float] = {}
        attributes: dict[str, float] = {}
        for claim, chance in self.chances.items():
            scores, name = (nouns, claim.term) if claim.kind in THINGS else (attributes, f"{claim.term} {claim.noun}")
            if claim.kind in (*THINGS, "attribute"):
                scores[name] = min(scores.get(name, 1.0), round(chance, 3))
        return {
            "caption": self.caption,
            "confidence": self.confidence,
            "noun_confidence": nouns,
            "attribute_confidence": attributes,
            "doubtful": self._doubtful((0, len(self.caption))),
            "sentences": list(map(self._sentence, self.reading.sentences)),
        } | ({"unread": [self.caption[slice(*span)] for span in self.reading.unread]} if self.reading.unread else {})
