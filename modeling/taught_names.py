"""Taught names, and which of them a photo shows: by their words, by their examples, or by both."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from .configuration_nes import LessonSettings
from .english import ENGLISH
from .examples import Examples
from .terms import Mention, TermList, Vocabulary, words_of


class Name(NamedTuple):
    """A name as it was typed, what it is a kind of, and any description that the encoder reads in its place."""

    name: str
    parent: str = ""
    description: str = ""


class OwnName(NamedTuple):
    """A name that only its examples can find: how a sentence has it, and what sort of name it is."""

    phrase: str
    is_person: bool = False
    is_everyday: bool = False  # then a text that has it means the everyday thing


class NameTerms(TermList):
    """Taught names. Those without an article count only with their capital: a biscuit is not Biscuit."""

    def __init__(self, names: Iterable[str], proper: Collection[str]) -> None:
        plurals = {name: [] if name in proper else ENGLISH.plurals(" ".join(words_of(name))) for name in names}
        super().__init__({name: [name, *own] for name, own in plurals.items()})
        self.proper = proper

    def lookup(self, name: str) -> str | None:
        """Return the taught name that some words are, or None."""
        term = super().lookup(name)
        return None if term in self.proper and name.islower() and " " not in name else term

    def mentions(self, text: str) -> list[Mention]:
        """Return the taught names in a text, from left to right."""
        return [found for found in super().mentions(text) if self.lookup(text[found.start : found.end])]


class Match(NamedTuple):
    """A name's row, and the chance that it is the right one for a photo."""

    row: int
    chance: float


def singled_out(matches: Sequence[Match], settings: LessonSettings) -> bool:
    """Return whether the first of a photo's matches is likely enough, and far enough ahead, to be said."""
    chances = [match.chance for match in matches] + [0.0, 0.0]
    return chances[0] >= max(settings.least_name_chance, settings.least_name_lead * chances[1])


@dataclass(eq=False)
class TaughtNames:
    """Names with their vectors and their parents', beside the everyday vocabulary that they compete with."""

    names: list[Name]
    vectors: torch.Tensor  # (names, width)
    parent_vectors: torch.Tensor  # (parents, width), in the order of `parents`
    hubness: torch.Tensor  # (names,)
    vocabulary: Vocabulary
    examples: Examples | None = None
    own: dict[str, OwnName] = field(default_factory=dict)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each name's row."""
        return {name.name: row for row, name in enumerate(self.names)}

    @cached_property
    def example_rows(self) -> dict[int, list[int]]:
        """For the row of each name that has examples, theirs."""
        rows, found = {tuple(words_of(name.name)): row for row, name in enumerate(self.names)}, dict[int, list[int]]()
        for number, example in enumerate(self.examples.rows if self.examples else ()):
            if example.name:
                found.setdefault(rows[tuple(words_of(example.name))], []).append(number)
        return found

    @cached_property
    def parents(self) -> dict[str, int]:
        """Each parent's row."""
        return {parent: row for row, parent in enumerate(dict.fromkeys(name.parent for name in self.names))}

    @cached_property
    def terms(self) -> NameTerms:
        """The names as a term list, which finds them in a text."""
        proper = {name for name, own in self.own.items() if own.phrase == name}
        everyday = {name for name, own in self.own.items() if own.is_everyday}
        return NameTerms((name for name in self.rows if name not in everyday), proper)

    @cached_property
    def _rivals(self) -> torch.Tensor:
        taught = (self.terms.lookup(noun) for noun in self.vocabulary.names)
        return self.vocabulary.vectors[[not name or name in self.own for name in taught]]

    def vector_of(self, word: str) -> torch.Tensor | None:
        """Return the vector of a name or a parent, or None for any other word. A thing's own name has its parent's."""
        if word in self.rows:
            row = self.rows[word]
            return self.parent_vectors[self.parents[self.names[row].parent]] if word in self.own else self.vectors[row]
        return self.parent_vectors[self.parents[word]] if word in self.parents else None

    def stand_in(self, row: int) -> str:
        """Return the everyday noun for a name's thing: its parent or last word, or else the nearest noun."""
        name, vocabulary = self.names[row], self.vocabulary
        if name.name in self.own:
            return name.parent
        known = (vocabulary.terms.lookup(word) for text in name[1::-1] for word in (text, *words_of(text)[-1:]))
        nearest = (vocabulary.centred @ (self.vectors[row] - vocabulary.centre)).argmax()
        return next(filter(None, known), vocabulary.names[int(nearest)])

    def own_log_odds(
        self, photos: torch.Tensor, row: int, settings: LessonSettings, temperature: float
    ) -> torch.Tensor:
        """Return the log odds that each photo shows a particular thing, (photos,).

        It has to be like the examples, and about as much like their parent as they are, which a background is not.
        """
        assert self.examples
        name, rows = self.names[row], self.example_rows[row]
        least = settings.least_person_likeness if self.own[name.name].is_person else settings.least_likeness
        by_likeness = (self.examples.likeness(photos, rows, settings) - least) / settings.likeness_softness
        parent = self.parent_vectors[self.parents[name.parent]] / temperature
        lags = min(float(self.examples.rows[one].vector @ parent) for one in rows) - photos @ parent
        return torch.minimum(by_likeness, settings.parent_lag - lags)

    def kind_bonus(self, photos: torch.Tensor, row: int, settings: LessonSettings) -> torch.Tensor:
        """Return the logits that a kind's name gains from each photo's likeness to its examples, (photos,)."""
        assert self.examples
        likeness = self.examples.likeness(photos, self.example_rows[row], settings)
        return settings.likeness_lead * (likeness - settings.kind_likeness).clamp(min=0)

    def _chances_by_words(
        self, photos: torch.Tensor, logits: torch.Tensor, settings: LessonSettings, temperature: float
    ) -> torch.Tensor:
        """The names' shares of a photo beside the best one's parent and the best everyday noun."""
        best = [self.names[row] for row in logits.argmax(1).tolist()]
        parents = self.parent_vectors[[self.parents[name.parent] for name in best]]
        columns = [logits, (photos * parents).sum(1, keepdim=True) / temperature + settings.parent_lead]
        if len(self._rivals):
            columns.append((photos @ self._rivals.T).amax(1, keepdim=True) / temperature + settings.everyday_lead)
        return torch.cat(columns, 1).softmax(1)[:, : len(self.names)]

    def recognise(
        self, photos: torch.Tensor, settings: LessonSettings, temperature: float, domain_only: bool = False
    ) -> list[list[Match]]:
        """Return the likeliest names for each photo's features (photos, width), best first.

        Particular things come first, by their examples alone. Kinds share what is left, by words and any examples.
        """
        logits = (photos @ self.vectors.T - self.hubness) / temperature
        odds = torch.full_like(logits, -torch.inf)
        for row in self.example_rows:
            if self.names[row].name in self.own:
                logits[:, row], odds[:, row] = -torch.inf, self.own_log_odds(photos, row, settings, temperature)
            else:
                logits[:, row] += self.kind_bonus(photos, row, settings)
        own, left = pad(odds, (0, 1)).softmax(1).tensor_split([-1], 1)
        kinds = logits.softmax(1) if domain_only else self._chances_by_words(photos, logits, settings, temperature)
        top = (own + left * kinds.nan_to_num()).topk(min(settings.listed_names, len(self.names)))
        return [
            [
                Match(row, chance)
                for row, chance in zip(rows, chances, strict=True)
                if chance >= settings.least_listed_chance
            ]
            for chances, rows in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]
