"""The one step that changes a caption after it was written: its length, taught words, and images that are no photos.

Nothing else depends on it. Without it, a caption is `Judge.describe` of the best candidate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from .datastore import Entry
from .evidence import chance_of
from .judge import Description, Judge, agreement, object_chances
from .language import ENGLISH
from .lessons import Lessons, Neighbours, TaughtNames, TaughtSentences, singled_out
from .memory import Recollection
from .objects import kind_of, object_of
from .terms import Mention, TermList, words_of
from .writer import Draft, NesWriter, Options

BLANK = "A blank image."


def end_at_sentences(draft: Draft, length: str | None) -> None:
    """Leave another writer's candidates in whole sentences, or in one if `short`, where the constraints allow."""
    for place, written in enumerate(draft.candidates):
        text = ENGLISH.whole_sentences(written) if written in draft.cut else written
        text = text[: ENGLISH.sentence_spans(text)[0][1]] if text and length == "short" else text
        if text and not draft.constraints.missing(text):
            draft.candidates[place] = text
            draft.cut.discard(text)


class Slot(NamedTuple):
    """The characters of a caption that a name can take, and how many other nouns there could mean the same thing."""

    start: int
    end: int
    is_plural: bool
    noun: str
    rivals: int


def find_slot(text: str, stand_ins: Sequence[str], parent: str, nouns: TermList) -> Slot | None:
    """Return the place of the noun in a caption that stands for a name's thing, or None."""
    mentions, kind = nouns.mentions(text), object_of(parent)
    starts = {mention.start for mention in mentions}

    def rank(mention: Mention) -> int:
        if kind and object_of(mention.term) == kind:
            return 0
        return stand_ins.index(mention.term) if mention.term in stand_ins else len(stand_ins)

    near = [mention for mention in mentions if rank(mention) < len(stand_ins)]
    things = [mention for mention in near if mention.end + 1 not in starts]  # a "dog bed" is no dog
    if not things:
        return None
    noun, start, end = min(things, key=rank)
    first = next((mention.start for mention in near if mention.end + 1 == start), start)  # "a bulldog puppy"
    return Slot(first, end, " ".join(words_of(text[start:end])) in ENGLISH.plurals(noun), noun, len(things) - 1)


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


class Rewriter:
    """Turns drafts whose candidates are ranked into the descriptions that the user gets."""

    def __init__(self, judge: Judge, writer: NesWriter, options: Options) -> None:
        self.judge, self.writer, self.options, self.count = judge, writer, options, writer.wanted(options)
        self.memory, self.settings = judge.memory, judge.settings
        self.nouns, self.language = judge.memory.nouns, judge.memory.language

    def rewrite(self, draft: Draft) -> list[Description]:
        """Return the draft's best descriptions. A photo that no lesson is about keeps its everyday ones."""
        if self.options.length == "short":
            short = {text: self.language.shortened(text, self.nouns) for text in draft.candidates}
            draft.candidates = [
                text if draft.constraints.missing(short[text]) else short[text] for text in draft.candidates
            ]
        lessons, names, near = self.memory.lessons, self.memory.taught_names, draft.recalled.sentences
        described = (
            self._from_sentences(draft, lessons, lessons.sentences, near)
            if lessons and lessons.sentences and near
            else []
        )
        if names and draft.recalled.names and len(described) < self.count:
            described += self._from_names(draft, names, self.count - len(described))
        described += [self.judge.describe(draft, text) for text in draft.candidates[: self.count - len(described)]]
        for description in described if names else ():
            description.taught_names = [
                {"name": name.name, "parent": name.parent, "confidence": round(chance, 3)}
                for name, chance in ((names.names[row], chance) for row, chance in draft.recalled.names if names)
            ]
        return [self._finished(draft, description) for description in described]

    def _written(self, draft: Draft) -> list[str]:
        self.writer.add_decoded([draft], self.writer.with_every_beam(self.options))
        return draft.candidates

    # A taught sentence that the photo supports.

    def _written_in_domain(self, draft: Draft, sentences: TaughtSentences, near: Neighbours) -> list[str]:
        """What a decoder that was trained on the sentences writes from the photo's nearest."""
        vectors = sentences.vectors[near.rows]
        recalled = Recollection(draft.recalled.photo, fused_features=vectors)
        recalled.mapper_input = normalize(torch.tensor(near.weights) @ vectors, dim=0)
        recalled.retrieved = [
            Entry(text, self.nouns.find(text)) for text in near.texts[: self.settings.guiding_sentences]
        ]
        return self._written(replace(draft, recalled=recalled, candidates=[]))

    def _from_sentences(
        self, draft: Draft, lessons: Lessons, sentences: TaughtSentences, near: Neighbours
    ) -> list[Description]:
        names, matches, settings = lessons.names, draft.recalled.names, self.settings
        pool = replace(draft, candidates=[])
        pool.add(near.texts)
        if lessons.trained_decoder:
            pool.candidates += self._written_in_domain(draft, sentences, near)
        candidates, terms = list(dict.fromkeys(pool.candidates)), names.terms if names else TermList({})
        support, everyday = (
            sentences.support(candidates, near, terms, settings),
            self.memory.nearness(draft.recalled.cosines),
        )
        by_name = float(names.vectors[matches[0].row] @ draft.recalled.photo.vector) if names and matches else everyday
        for text, cosine, weight in zip(near.texts, near.cosines, near.weights, strict=True):
            if (
                cosine > max(everyday, by_name) + settings.sentence_lead * self.memory.temperature
                and text in candidates
            ):
                support.setdefault(text, weight)
        if not support and lessons.domain_only and not names:
            support = dict.fromkeys(candidates, 0.0)
        chances = {names.names[row].name: round(chance, 3) for row, chance in matches} if names else {}
        seen = next(iter(chances)) if singled_out(matches, settings) else None
        shown = {seen, *(name for name, share in near.shares(terms.find).items() if share >= settings.agreed_share)}
        copies = [sentences.counts[text] for text in near.texts]
        scores = dict(
            zip(support, agreement(list(support), near.texts, sentences.rarity, near.weights, copies), strict=True)
        )
        ranked, described = sorted(support, key=lambda text: -scores[text]), []
        fitting = (text for text in ranked if not (named := terms.find(text)) or shown.intersection(named))
        for text in islice(fitting, self.count):
            description = self.judge.describe(draft, self.language.tidy(text))
            description.retrieved_captions = near.texts[: settings.retrieved_captions]
            description.noun_confidence = {name: chances.get(name, 0.0) for name in terms.find(text)}
            description.confidence = description.noun_confidence.get(seen or "", round(support[text], 3))
            described.append(description)
        return described

    # A taught name in place of an everyday noun.

    def _stand_ins(self, names: TaughtNames, row: int) -> list[str]:
        """The everyday nouns by which a caption may call a name's thing, the likeliest first."""
        name, vocabulary = names.names[row], self.memory.vocabulary

        def nearest(vector: torch.Tensor, most: int) -> list[str]:
            cosines = vocabulary.centred @ (vector - vocabulary.centre)
            return [
                vocabulary.names[place] for place in cosines.topk(min(most, len(cosines) // 4 + 1)).indices.tolist()
            ]

        heads = [self.nouns.lookup(word) for text in name[:2] for word in (text, *words_of(text)[-1:])]
        near = nearest(names.vectors[row], self.settings.stand_ins)
        near += nearest(names.parent_vectors[names.parents[name.parent]], self.settings.parent_stand_ins)
        return list(dict.fromkeys([*filter(None, heads), *(noun for noun in near if object_of(noun) != "person")]))

    def _slots(
        self, texts: Sequence[str], names: TaughtNames, row: int, chance: Callable[[str], float]
    ) -> list[tuple[str, Slot]]:
        """The texts with a place for the name, with no other taught name and with nothing else unlikely.

        Failing a noun that stands for the thing, the place is that of an unlikely object: what it was mistaken for.
        """
        nouns, likely, slots = self.nouns, self.settings.least_frame_chance, []
        stand_ins, parent = self._stand_ins(names, row), names.names[row].parent
        for text in texts:
            unlikely = [noun for noun in nouns.find(text) if kind_of(noun) == "object" and chance(noun) < 1 - likely]
            if slot := find_slot(text, [*stand_ins, *unlikely], parent, nouns):
                rest = _without(text, slot)
                is_likely = math.prod(object_chances({noun: chance(noun) for noun in nouns.find(rest)})) >= likely
                slots += [(text, slot)] if is_likely and not names.terms.find(rest) else []
        return sorted(slots, key=lambda found: (found[1].noun not in stand_ins, found[1].rivals))

    def _written_anew(self, draft: Draft, names: TaughtNames, row: int) -> list[str]:
        """Has the decoder write about the thing under an everyday noun."""
        known = self.memory.vocabulary.terms.forms
        allowed = (noun for noun in self._stand_ins(names, row) if noun in known and not draft.bars(noun))
        if (noun := next(allowed, None)) is None:
            return []
        constraints = replace(draft.constraints, required=(*draft.constraints.required, noun))
        written = self._written(Draft(replace(draft.recalled, kept={noun: 0.0}), constraints, draft.verdicts))
        return [text for text in written if len(text.split()) <= self.settings.longest_frame]

    def _from_names(self, draft: Draft, names: TaughtNames, count: int) -> list[Description]:
        matches = draft.recalled.names
        row, chance = matches[0]
        word, parent, _ = names.names[row]
        if not singled_out(matches, self.settings) or draft.constraints.forbids(word):
            word, chance = parent, sum(other.chance for other in matches if names.names[other.row].parent == parent)
            if chance < self.settings.least_parent_chance or draft.constraints.forbids(word):
                return []
        alone = f"{self.language.article_for(word).title()} {word}."
        noun_chance = cache(partial(self.judge.noun_chance, self.judge.evidence(draft)))
        slots = self._slots(draft.candidates, names, row, noun_chance)
        slots = slots or self._slots(self._written_anew(draft, names, row), names, row, noun_chance)
        described: list[Description] = []
        for text, slot in slots or [(alone, Slot(len(alone) - len(word) - 1, len(alone) - 1, False, word, 0))]:
            caption = self.language.with_name(text, slot.start, slot.end, word, slot.is_plural)
            if len(described) < count and not draft.constraints.missing(caption):
                description = self.judge.describe(draft, text) if slots else Description(text)
                others = self.judge.noun_chances(draft)(_without(text, slot))
                cosine = float(names.vectors[row] @ draft.recalled.photo.vector)
                described.append(_renamed(description, caption, slot.noun, word, cosine, others | {word: chance}))
        return described

    # The last touches.

    def _not_a_photo(self, draft: Draft, description: Description) -> Description | None:
        """Confidence knows only photos, so for any other image it is at most the chance of being one after all."""
        caption, chance, photo, kinds = BLANK, 0.0, draft.recalled.photo, self.memory.image_kinds
        if not photo.is_blank:
            is_everyday = "outdated" not in (self.settings.confidence or {})
            if not (kinds and is_everyday and description.caption in draft.candidates):
                return None
            caption, lead = kinds.lead(photo.vector)
            if lead < 0:
                return None
            chance = chance_of(-lead / self.memory.temperature)
        confidence = description.confidence and round(description.confidence * chance, 3)
        if not draft.constraints.allow(caption):
            return replace(description, confidence=confidence)
        return replace(
            description,
            caption=caption,
            entities=[],
            rejected_entities=[*description.entities, *description.rejected_entities],
            confidence=confidence,
            noun_confidence=description.noun_confidence and {},
            verified=description.verified and [],
            truncated=None,
        )

    def _fuller(self, description: Description, tags: dict[str, float]) -> Description:
        """The description with a second sentence of objects that it leaves out."""
        taught = [word for name in description.taught_names or () for word in (name["name"], name["parent"])]
        said = {None, *map(object_of, [*self.nouns.find(description.caption), *taught])}
        likely = (noun for noun, chance in tags.items() if chance >= self.settings.least_added_chance)
        added = [noun for noun in likely if object_of(noun) not in said][: self.settings.added_nouns]
        if not added or description.truncated:
            return description
        fuller = replace(description, caption=f"{description.caption} {self.language.also_there(added)}")
        for noun in added if fuller.confidence is not None else ():
            fuller.confidence = round((fuller.confidence or 0) * tags[noun], 3)
            fuller.noun_confidence = (fuller.noun_confidence or {}) | {noun: round(tags[noun], 3)}
        return fuller

    def _finished(self, draft: Draft, description: Description) -> Description:
        other, count, is_full = self._not_a_photo(draft, description), self.options.tags, self.options.length == "full"
        tags = self.judge.tags(draft, description) if not other and (count or is_full) else {}
        description = other or (self._fuller(description, tags) if is_full else description)
        return replace(
            description,
            caption=draft.constraints.as_typed(description.caption),
            confidence=0.0 if description.truncated and description.confidence else description.confidence,
            tags=list(tags)[:count] if count else None,
        )
