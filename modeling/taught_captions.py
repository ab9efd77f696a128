"""Captions from a model's lessons: a taught sentence that the photo supports, or its own caption with a taught name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import torch

from .choosing import Chooser
from .confidence import object_chances, object_of
from .datastore import Entry
from .description import Description
from .drafts import Draft
from .entities import Reading
from .lessons import Lessons
from .processing_nes import tidy
from .taught_names import PARENT_CHANCE, Match, Slot, TaughtNames, find_slot, singled_out
from .taught_sentences import DOMAIN_LEAD, OWN_LEAD, Neighbours, TaughtSentences, agreed_names, nearness
from .terms import TermList
from .wording import article_for, with_name

GUIDING = 60  # of the nearest sentences, which guide a decoder that was trained on them
LIKELY = 0.6  # the chance that a caption's other objects must have together, for a name to go into it
MOST_WORDS = 18  # a caption that runs on past this was only waiting for the word that it had to say
Chance = Callable[[str], float]  # of a noun


@dataclass(frozen=True)
class TaughtCaptions:
    """Applies lessons to drafts whose everyday candidates are ranked. `write` has the decoder add to drafts."""

    lessons: Lessons
    chooser: Chooser
    write: Callable[[list[Draft]], None]
    shown_captions: int

    def describe(self, drafts: Sequence[Draft], count: int) -> list[list[Description]]:
        """Return `count` descriptions of each draft. A photo that no lesson is about keeps its everyday ones."""
        names, sentences, results = self.lessons.names, self.lessons.sentences, []
        photos = torch.stack([draft.reading.features for draft in drafts])
        recognised = names and names.recognise(photos, self.chooser.temperature, self.lessons.domain_only)
        for draft, matches in zip(drafts, recognised or [[] for _ in drafts], strict=True):
            described = self._from_sentences(draft, sentences, matches, count) if sentences else []
            if names and matches and len(described) < count:
                described += self._from_names(draft, names, matches, count - len(described))
            described += [self._everyday(draft, text) for text in draft.candidates[: count - len(described)]]
            if names:
                listed = [
                    {"name": names.names[row].name, "parent": names.names[row].parent, "confidence": round(chance, 3)}
                    for row, chance in matches
                ]
                described = [replace(description, taught_names=listed) for description in described]
            results.append(described)
        return results

    def _everyday(self, draft: Draft, text: str) -> Description:
        return self.chooser.describe_choice(draft, text, self.shown_captions)

    # Sentences

    def _written_in_domain(self, draft: Draft, sentences: TaughtSentences, neighbours: Neighbours) -> list[str]:
        """What a decoder that was trained on the sentences writes from the photo's nearest."""
        vectors = sentences.vectors[neighbours.rows]
        reading = Reading(draft.reading.features, fused_features=vectors)
        reading.mapper_input = torch.nn.functional.normalize(torch.tensor(neighbours.weights) @ vectors, dim=0)
        reading.retrieved = [Entry(text, self.chooser.nouns.find(text)) for text in neighbours.texts[:GUIDING]]
        self.write([written := replace(draft, reading=reading, candidates=[])])
        return written.candidates

    def _from_sentences(
        self, draft: Draft, sentences: TaughtSentences, matches: list[Match], count: int
    ) -> list[Description]:
        names, reading, logit = self.lessons.names, draft.reading, self.chooser.temperature
        neighbours, everyday = sentences.retrieve(reading.features, logit), nearness(reading.cosines)
        if not self.lessons.domain_only and nearness(neighbours.cosines) < everyday + DOMAIN_LEAD * logit:
            return []
        pool = replace(draft, candidates=[])
        pool.add(neighbours.texts)
        if self.lessons.trained_decoder:
            pool.candidates += self._written_in_domain(draft, sentences, neighbours)
        candidates, terms = list(dict.fromkeys(pool.candidates)), names.terms if names else TermList({})
        support = sentences.support(candidates, neighbours, terms)
        best_name = float(names.vectors[matches[0].row] @ reading.features) if names and matches else everyday
        for text, cosine, weight in zip(*neighbours[1:], strict=True):
            if cosine > max(everyday, best_name) + OWN_LEAD * logit and text in candidates:
                support.setdefault(text, weight)
        if not support and self.lessons.domain_only and not names:
            support = dict.fromkeys(candidates, 0.0)
        chances = {names.names[row].name: round(chance, 3) for row, chance in matches} if names else {}
        seen = next(iter(chances)) if singled_out(matches) else None
        shown, described = agreed_names(neighbours, terms) | {seen}, []
        fitting = (
            text
            for text in sentences.by_agreement(list(support), neighbours)
            if not (named := terms.find(text)) or shown.intersection(named)
        )
        for text in islice(fitting, count):
            description = self._everyday(draft, tidy(text))
            description.retrieved_captions = neighbours.texts[: self.shown_captions]
            description.noun_confidence = {name: chances.get(name, 0.0) for name in terms.find(text)}
            description.confidence = description.noun_confidence.get(seen or "", round(support[text], 3))
            described.append(description)
        return described

    # Names

    def _slots(self, texts: Sequence[str], names: TaughtNames, row: int, chance: Chance) -> list[tuple[str, Slot]]:
        """The texts with a place for the name, with no other taught name and with nothing else unlikely.

        Failing a noun that stands for the thing, the place is that of an unlikely object: what it was mistaken for.
        """
        nouns, slots = self.chooser.nouns, []
        stand_ins, parent = names.stand_ins(row, nouns), names.names[row].parent
        for text in texts:
            unlikely = [noun for noun in nouns.find(text) if object_of(noun) not in (None, "person")]
            unlikely = [noun for noun in unlikely if chance(noun) < 1 - LIKELY]
            if slot := find_slot(text, [*stand_ins, *unlikely], parent, nouns):
                rest = _without(text, slot)
                is_likely = math.prod(object_chances({noun: chance(noun) for noun in nouns.find(rest)})) >= LIKELY
                slots += [(text, slot)] if is_likely and not names.terms.find(rest) else []
        return sorted(slots, key=lambda found: (found[1].noun not in stand_ins, found[1].rivals))

    def _written_anew(self, draft: Draft, names: TaughtNames, row: int) -> list[str]:
        """Has the decoder write about the thing under an everyday noun."""
        known = self.chooser.vocabulary.terms.forms
        allowed = (noun for noun in names.stand_ins(row, self.chooser.nouns) if noun in known and not draft.bars(noun))
        if (noun := next(allowed, None)) is None:
            return []
        constraints = replace(draft.constraints, required=(*draft.constraints.required, noun))
        again = Draft(replace(draft.reading, kept={noun: 0.0}), constraints, draft.verdicts)
        self.write([again])
        return [text for text in again.candidates if len(text.split()) <= MOST_WORDS]

    def _from_names(self, draft: Draft, names: TaughtNames, matches: list[Match], count: int) -> list[Description]:
        (row, chance), name = matches[0], names.names[matches[0].row]
        word = name.name
        if not singled_out(matches) or draft.constraints.forbids(word):
            word, chance = (
                name.parent,
                sum(other.chance for other in matches if names.names[other.row].parent == name.parent),
            )
            if chance < PARENT_CHANCE or draft.constraints.forbids(word):
                return []
        alone = f"{article_for(word).title()} {word}."
        noun_chance = cache(self.chooser.weigh_evidence(draft).noun_chance)
        slots = self._slots(draft.candidates, names, row, noun_chance)
        slots = slots or self._slots(self._written_anew(draft, names, row), names, row, noun_chance)
        described: list[Description] = []
        for text, slot in slots or [(alone, Slot(len(alone) - len(word) - 1, len(alone) - 1, False, word, 0))]:
            caption = with_name(text, slot.start, slot.end, word, slot.is_plural)
            if len(described) < count and not draft.constraints.missing(caption):
                description = self._everyday(draft, text) if slots else Description(text)
                others = self.chooser.noun_chances(draft, _without(text, slot))
                cosine = float(names.vectors[row] @ draft.reading.features)
                described.append(_renamed(description, caption, slot.noun, word, cosine, others | {word: chance}))
        return described


def _without(text: str, slot: Slot) -> str:
    return f"{text[: slot.start]} . {text[slot.end :]}"


def _renamed(
    description: Description, caption: str, noun: str, name: str, cosine: float, chances: dict[str, float]
) -> Description:
    """The description of a caption in which `name` took the place of `noun`."""
    clean = math.prod(object_chances({other: chance for other, chance in chances.items() if other != name}))
    return replace(
        description,
        caption=caption,
        entities=[name, *(entity for entity in description.entities if entity not in (noun, name))],
        rejected_entities=[entity for entity in description.rejected_entities if entity != name],
        entity_scores=description.entity_scores | {name: round(cosine, 4)},
        confidence=round(min(chances[name], clean), 3),
        noun_confidence={other: round(chance, 3) for other, chance in chances.items()},
    )
