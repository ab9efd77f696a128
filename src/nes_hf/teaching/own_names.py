"""Telling a particular thing's own name, which only its examples can find, from a kind that the encoder knows."""

from collections.abc import Sequence

import torch

from nes_hf.data.name_lists import name_key
from nes_hf.data.name_lists.labels import PARENTS
from nes_hf.features.embedding import embed_captions
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.examples import Example
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.objects import kind_of
from nes_hf.modeling.taught_names import Name, OwnName
from nes_hf.teaching.names import embed_names

# In logits on a name's examples: how far a kind may lie below the everyday name that fits them best.
COMMON_LAG = 7.0  # if it is an everyday name in lower case
UNSURE_LAG = 3.5  # if it might also be a proper one, as "Beagle" and "Bramble" might
OWN_LEAD = 2.5  # a name that the encoder knows as a whole lies so far above the everyday ones in it


class _Shown:
    """A name beside what its examples show."""

    def __init__(self, memory: Memory, name: Name, examples: Sequence[Example]) -> None:
        self.memory, self.text, self.mentions = memory, name.name, memory.names.mentions(name.name)
        self.photo = torch.stack([example.vector for example in examples]).mean(0) / memory.temperature
        everyday = memory.lexicon.things if memory.lexicon else memory.vocabulary
        self.best, row = (everyday.vectors @ self.photo).max(0)
        self.seen = memory.lineage(everyday.names[int(row)])
        common = (one for one in self.seen[:-1] if one in memory.vocabulary.terms.forms)  # a dog, and not its breed
        near = (
            next(common, self.seen[0])
            if memory.language.is_english
            else memory.noun_near(self.photo * memory.temperature)
        )
        self.parent = name.parent or near
        self.leads = self._leads(memory.vectors_of([one.term for one in self.mentions]))

    def _leads(self, vectors: torch.Tensor) -> list[float]:
        return (vectors @ self.photo - self.best).tolist()

    @property
    def ends_as_its_kind(self) -> bool:
        """Whether its last words name the thing, as those of "Nimbus backpack" do and of "Mr Whiskers" do not."""
        if not self.mentions or (head := self.mentions[-1]).end < len(self.text) or self.leads[-1] < -COMMON_LAG:
            return False
        is_related = head.term in (*self.seen, self.parent) or self.parent in self.memory.lineage(head.term)
        return is_related or self.text[head.start :].islower()

    def is_kind(self, vector: torch.Tensor) -> bool:
        """Whether the words of the name, whose vector this is, stand for the examples."""
        text, (lead,) = self.text, self._leads(vector[None])
        if listed := self.memory.names.lookup(text):
            return listed in self.seen or lead >= -(COMMON_LAG if text.islower() else UNSURE_LAG)
        if (
            self.memory.language.is_determined(text)
            or any(map(str.isdigit, text))
            or not (" " in text or text.islower())
        ):
            return False
        least = -UNSURE_LAG if self.ends_as_its_kind or text.islower() else 0.0
        return lead >= max([least, *(other + OWN_LEAD for other in self.leads)])

    @property
    def is_person(self) -> bool:
        """Whether it is someone's name. A multilingual encoder reads English too, whose word for that is known."""
        memory = self.memory
        if memory.language.is_english:
            return not {*memory.lineage(self.parent), memory.kind_of(self.parent)}.isdisjoint(memory.language.human)
        kinds = [*PARENTS, *sorted(ENGLISH.ages_and_sexes)]
        vectors = embed_captions(memory.encoder, list(map(ENGLISH.prompt_for, kinds)), exact=True).float()
        return kind_of(kinds[int((vectors @ self.photo).argmax())]) == "person"

    def own_name(self, written: str) -> OwnName:
        """Its note, with the phrase that a correction has `written`, if any."""
        memory, language = self.memory, self.memory.language
        is_whole = bool(memory.names.lookup(self.text)) and not self.text.islower()
        has_article = self.ends_as_its_kind and not (is_whole or language.is_determined(self.text))
        phrase = written or (language.phrase_of(self.text) if has_article else self.text)
        return OwnName(phrase, self.is_person, memory.is_everyday(self.text, phrase))


def find_own_names(memory: Memory, lessons: Sequence[Lesson]) -> tuple[dict[str, OwnName], dict[str, str]]:
    """Return the own names among the lessons' and their parents, both by key. Corrections alone teach no kind."""
    names, examples, asked = dict[str, Name](), dict[str, list[Example]](), set[str]()
    for lesson in lessons:
        for name, parent, description in lesson.names:
            earlier = names.get(key := name_key(name), Name(name))
            names[key] = Name(name, parent or earlier.parent, description or earlier.description)
            asked |= set() if any(example.phrase for example in lesson.examples) else {key}
        for example in (example for example in lesson.examples if example.name):
            examples.setdefault(name_key(example.name), []).append(example)
    keys, own, parents = [key for key in examples if not names[key].description], {}, {}
    for key, vector in zip(keys, embed_names(memory, [names[key].name for key in keys]), strict=True):
        shown = _Shown(memory, names[key], examples[key])
        is_common = all(one.phrase not in ("", one.name) for one in examples[key])  # as in "a beagle", of a listed name
        if not (key in asked and (is_common or shown.is_kind(vector))):
            own[key] = shown.own_name(next((one.phrase for one in reversed(examples[key]) if one.phrase), ""))
            parents[key] = shown.parent
    return own, parents
