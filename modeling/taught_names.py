"""Taught names: which of them a photo shows, and which everyday noun of its caption stands for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from .confidence import object_of
from .entities import Vocabulary
from .terms import Mention, TermList, plurals, words_of

# In logits. A name has to beat its parent, which stands for every kind of that thing that is not on the list, and the
# everyday nouns. These and the three below were chosen on photos of dishes and instruments, and on COCO's.
PARENT_LEAD, EVERYDAY_LEAD = 0.5, -1.0
LEAST_CHANCE, LEAST_LEAD = 0.25, 1.2  # for a name to be said: its chance, and that over the runner-up's
PARENT_CHANCE = 0.5  # of all names together, for the parent to be said
LISTED, LEAST_LISTED = 5, 0.01
STAND_INS = 12  # everyday nouns nearest to a name, by which a caption may have called the thing


class Name(NamedTuple):
    """A name as it was typed, what it is a kind of, and any description that the encoder reads in its place."""

    name: str
    parent: str = ""
    description: str = ""


class Match(NamedTuple):
    """A name's row, and the chance that it is the right one for a photo."""

    row: int
    chance: float


def singled_out(matches: Sequence[Match]) -> bool:
    """Return whether the first of a photo's matches is likely enough, and far enough ahead, to be said."""
    chances = [match.chance for match in matches] + [0.0, 0.0]
    return chances[0] >= max(LEAST_CHANCE, LEAST_LEAD * chances[1])


@dataclass(eq=False)
class TaughtNames:
    """Names with their vectors and their parents', beside the everyday vocabulary that they compete with."""

    names: list[Name]
    vectors: torch.Tensor  # (names, width)
    parent_vectors: torch.Tensor  # (parents, width), in the order of `parents`
    hubness: torch.Tensor  # (names,)
    vocabulary: Vocabulary

    @cached_property
    def parents(self) -> dict[str, int]:
        """Each parent's row."""
        return {parent: row for row, parent in enumerate(dict.fromkeys(name.parent for name in self.names))}

    @cached_property
    def terms(self) -> TermList:
        """The names as a term list, which finds them in a text."""
        keys = {name.name: " ".join(words_of(name.name)) for name in self.names}
        return TermList({name: [name, *plurals(key)] for name, key in keys.items()})

    @cached_property
    def _rivals(self) -> torch.Tensor:
        return self.vocabulary.vectors[[not self.terms.lookup(noun) for noun in self.vocabulary.names]]

    def recognise(self, photos: torch.Tensor, temperature: float, domain_only: bool = False) -> list[list[Match]]:
        """Return the likeliest names for each photo's features (photos, width), best first."""
        logits = (photos @ self.vectors.T - self.hubness) / temperature
        columns = [logits]
        if not domain_only:
            best = [self.names[row] for row in logits.argmax(1).tolist()]
            parents = self.parent_vectors[[self.parents[name.parent] for name in best]]
            columns.append((photos * parents).sum(1, keepdim=True) / temperature + PARENT_LEAD)
            if len(self._rivals):
                columns.append((photos @ self._rivals.T).amax(1, keepdim=True) / temperature + EVERYDAY_LEAD)
        top = torch.cat(columns, 1).softmax(1)[:, : len(self.names)].topk(min(LISTED, len(self.names)))
        return [
            [Match(row, chance) for row, chance in zip(rows, chances, strict=True) if chance >= LEAST_LISTED]
            for chances, rows in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]

    @cached_property
    def _centred(self) -> tuple[torch.Tensor, torch.Tensor]:
        centre = self.vocabulary.vectors.mean(0)
        return centre, normalize(self.vocabulary.vectors - centre, dim=-1)

    def stand_ins(self, row: int, nouns: TermList) -> list[str]:
        """Return the everyday nouns by which a caption may call a name's thing, the likeliest first."""
        name, (centre, everyday) = self.names[row], self._centred

        def nearest(vector: torch.Tensor, most: int) -> list[str]:
            rows = (everyday @ (vector - centre)).topk(min(most, len(everyday) // 4 + 1)).indices
            return [self.vocabulary.names[place] for place in rows.tolist()]

        heads = [nouns.lookup(word) for text in name[:2] for word in (text, *words_of(text)[-1:])]
        near = nearest(self.vectors[row], STAND_INS) + nearest(self.parent_vectors[self.parents[name.parent]], 4)
        near = [noun for noun in near if object_of(noun) != "person"]
        return list(dict.fromkeys([*filter(None, heads), *near]))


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
    return Slot(first, end, " ".join(words_of(text[start:end])) in plurals(noun), noun, len(things) - 1)
