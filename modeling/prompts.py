"""What NES's writer is told for a photo: which names, in which words, and whether it may say more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .constraints import Constraints, holds
from .memory import Memory, Recollection, Subject, count_votes
from .writer import Draft


class Prompt(NamedTuple):
    """The entities that the decoder reads, and the words that its caption opens with."""

    entities: Sequence[str]
    opening: str = ""
    is_plain: bool = False
    read_opening: str = ""  # what the decoder reads for the opening, if that is another

    def applied_to(self, recalled: Recollection) -> Recollection:
        """Return the recollection from which the decoder writes."""
        rejected = {name: score for name, score in recalled.rejected.items() if name not in self.entities}
        kept, opening = dict.fromkeys(self.entities, 0.0), self.read_opening or self.opening
        return replace(recalled, kept=kept, rejected=rejected, is_plain=self.is_plain, opening=opening)

    def constraints_after(self, constraints: Constraints) -> Constraints:
        """Return what the words after the opening have to meet."""
        return replace(constraints, required=tuple(constraints.missing(self.opening))) if self.opening else constraints


def varied_prompts(recalled: Recollection, most: int, retrieved: int, denied: Sequence[str] = ()) -> list[list[str]]:
    """Return up to `most` lists: the kept entities, none, and those that retrieved captions name most."""
    voted = [name for name, _ in count_votes(recalled.retrieved[:retrieved]).most_common() if name not in denied]
    prompts = [list(recalled.kept), [], voted[:2], voted[:3], voted[:1], voted[1:3], voted[:4], voted[:4:3], voted[2:4]]
    distinct: dict[frozenset[str], list[str]] = {}
    for prompt in prompts:
        distinct.setdefault(frozenset(prompt), prompt)
    return list(distinct.values())[: max(1, most)]


def _opening_with(subject: Subject, draft: Draft, memory: Memory) -> Prompt:
    """A decoder that has not learnt to copy names goes on from an everyday noun, which the name stands for."""
    language, copies = memory.language, memory.settings.plain_template and not subject.is_own
    read = subject.name if copies else subject.stand_in or subject.name
    others = (name for name in draft.recalled.kept if name not in (read, *(one.name for one in draft.subjects)))
    entities = [read, *(name for name in others if read not in memory.lineage(name))]
    # Where a person holds or uses the thing, the decoder is left to find the thing's place in the sentence.
    is_with_person = subject.chance is None and any(memory.kind_of(name) == "person" for name in entities[1:])
    if draft.constraints.opening or (is_with_person and memory.settings.plain_template):
        return Prompt(entities)
    read_opening = "" if read == subject.name else language.opening_with(memory.phrase_of(read))
    return Prompt(entities, language.opening_with(subject.phrase), read_opening=read_opening)


def full_prompts(draft: Draft, memory: Memory, varied: bool) -> list[Prompt]:
    """Return prompts after which the decoder may add what it expects: one, or if `varied` several."""
    recalled, settings = draft.recalled, memory.settings
    lists = [list(recalled.kept)]
    if varied:
        is_judged = draft.name_evidence is not None
        unlikely = (name for name in recalled.rejected if is_judged and memory.names.lookup(name) not in draft.likely)
        denied = [*filter(draft.bars, recalled.rejected), *unlikely]
        required = list(recalled.kept)[: len(draft.constraints.required)]
        others = varied_prompts(recalled, settings.candidate_prompts, settings.retrieved_captions, denied)
        lists = [required + entities for entities in others]
    prompts = list(map(Prompt, lists))
    if subject := next((one for one in draft.subjects if one.chance is not None or one.name in recalled.kept), None):
        keeps_first = subject.chance is not None and not memory.lexicon  # its everyday caption, should the name fail
        prompts[: 0 if keeps_first else 1] = [_opening_with(subject, draft, memory)]
    return prompts


def _unrelated(names: Sequence[str], memory: Memory) -> list[str]:
    """Each name that is no kind of an earlier one, and has no earlier one as its kind, nor its last word."""
    kept: list[str] = []
    for name in names:
        above, head = memory.lineage(name), name.split()[-1]
        if not any(one in above or name in memory.lineage(one) or one.split()[-1] == head for one in kept):
            kept.append(name)
    return kept


def plain_prompts(draft: Draft, memory: Memory, length: str | None) -> list[Prompt]:
    """Return prompts whose few likely names the decoder only has to join."""
    evidence, anyone = draft.name_evidence, memory.language.anyone
    if evidence is None or draft.constraints.opening:
        return []
    most = memory.settings.plain_entities + {"short": -1, "full": 1, None: 0}[length]
    # What the retrieved captions name most comes first, and of "person" and "man" the one that they use.
    named = sorted(draft.likely, key=lambda name: -evidence.forms[name].total() if name in evidence.forms else 0)
    people = [name for name in named if evidence.is_person(name)]
    things = [name for name in named if name not in people]
    subjects = [one for one in draft.subjects if one.chance is not None or one.name in named][:2]
    leads = {subject.name: subject.phrase for subject in subjects}
    for lead in [*people[:1], anyone] if people else things[:1]:
        form = evidence.usual_form(lead)
        leads.setdefault(lead, memory.phrase_of(lead) if form == lead else form)
    held = [one.name for one in subjects[:1] if people and not (one.is_own or evidence.is_person(one.name))]
    lists: list[tuple[str, ...]] = [(memory.phrase_of(anyone), name) for name in held]
    for lead, phrase in leads.items():
        others = _unrelated([lead, *(name for name in things if evidence.go_together(lead, name))], memory)[1:most]
        forms = list(map(evidence.usual_form, others))
        lists += [(phrase, *forms[:count]) for count in (1, most if lead in (*people[:1], *things[:1]) else 1) if forms]
    opening = memory.language.opening_with
    prompts = [Prompt(entities, opening(entities[0]), is_plain=True) for entities in dict.fromkeys(lists)]
    if not ((own := draft.taught) and own.is_own):
        return prompts
    # A particular thing goes with whatever goes with its kind.
    read, kinds = memory.phrase_of(own.stand_in), {own.stand_in, *(one.name for one in draft.subjects)}
    others = [name for name in things if name not in kinds and evidence.go_together(own.stand_in, name)]
    forms = list(map(evidence.usual_form, _unrelated([own.stand_in, *others], memory)[1:most]))
    return prompts + [Prompt((read, form), opening(own.phrase), True, opening(read)) for form in forms]


def named_captions(draft: Draft, memory: Memory) -> list[str]:
    """Return the captions that need no decoder: a subject alone or in its place, and a place or a noun alone."""
    places = draft.name_evidence.places_seen if draft.name_evidence else []
    phrases = [subject.phrase for subject in draft.subjects]
    for place in [place for place in places if place.name in draft.likely][:1]:
        phrases += [f"{one.phrase} {place.setting}" for one in draft.subjects if not holds(place.setting, one.name)]
    phrases += [place.phrase for place in places]
    phrases += map(memory.phrase_of, memory.best_nouns(draft.recalled.photo))
    return [f"{memory.language.opening_with(phrase)}{memory.language.full_stop}" for phrase in phrases]
