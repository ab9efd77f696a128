"""What a model was taught without training: names, examples and sentences, and their place in a checkpoint."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import pad

from .configuration_nes import LessonSettings
from .examples import Example, Examples
from .language import ENGLISH
from .storage import FORMAT_VERSION, check_version, read_json, write_json
from .terms import Mention, Rarity, TermList, Vocabulary, count_ngrams, words_of

FOLDER, RECORD, TENSORS = "taught", "lessons.json", "lessons.safetensors"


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


class Neighbours(NamedTuple):
    """The sentences nearest to a photo, with their cosines and their weights, which sum to 1."""

    rows: list[int]
    texts: list[str]
    cosines: list[float]
    weights: list[float]

    def shares(self, find: Callable[[str], Iterable[str]]) -> dict[str, float]:
        """Return the weight of the sentences in which `find` finds each word or name."""
        shares: dict[str, float] = {}
        for text, weight in zip(self.texts, self.weights, strict=True):
            for found in set(find(text)):
                shares[found] = shares.get(found, 0.0) + weight
        return shares


@dataclass(eq=False)
class TaughtSentences:
    """Distinct sentences, with how often each was given, their vectors and their hubness."""

    counts: dict[str, int]
    vectors: torch.Tensor  # (sentences, width)
    hubness: torch.Tensor  # (sentences,)

    @cached_property
    def texts(self) -> list[str]:
        """The sentences, by row."""
        return list(self.counts)

    @cached_property
    def _sample(self) -> list[list[str]]:
        return [words_of(text) for text in self.texts[:: len(self.texts) // 5000 + 1]]

    @cached_property
    def rarity(self) -> Rarity:
        """How rare each n-gram is among them."""
        return Rarity(map(count_ngrams, self._sample))

    @cached_property
    def _word_counts(self) -> Counter[str]:
        return Counter(word for words in self._sample for word in set(words))

    @cached_property
    def _log_counts(self) -> torch.Tensor:
        return torch.tensor(list(self.counts.values())).log()

    def retrieve(self, photo: torch.Tensor, settings: LessonSettings, temperature: float) -> Neighbours:
        """Return the sentences nearest to a photo's features. One that was given more often weighs more."""
        cosines = self.vectors @ photo
        scores, rows = (cosines - self.hubness).topk(min(settings.retrieved_sentences, len(cosines)))
        weights = (scores / (settings.sentence_softness * temperature) + self._log_counts[rows]).softmax(0)
        texts = [self.texts[row] for row in rows.tolist()]
        return Neighbours(rows.tolist(), texts, cosines[rows].tolist(), weights.tolist())

    def support(
        self, candidates: Sequence[str], near: Neighbours, names: TermList, settings: LessonSettings
    ) -> dict[str, float]:
        """Return the candidates whose details the photo's other neighbours share, more than any sentences would.

        A sentence that was retrieved for its name alone fails this, since others with that name say other things.
        """
        weights, shares, supported = dict(zip(near.texts, near.weights, strict=True)), near.shares(words_of), {}
        for text in candidates:
            named = {word for _, start, end in names.mentions(text) for word in words_of(text[start:end])}
            if details := set(words_of(text)) - ENGLISH.words_without_detail - named:
                share = sum(shares.get(word, 0.0) for word in details) / len(details)
                share -= weights.get(text, 0.0) / self.counts.get(text, 1)  # its other copies do count
                usual = sum(self._word_counts[word] for word in details) / len(details) / len(self._sample)
                if share >= max(settings.least_support, usual + settings.least_lift):
                    supported[text] = share
        return supported


@dataclass
class Lesson:
    """A list of names, or a corpus or some examples with their names. `source` is a digest of where it was read."""

    source: str
    names: list[Name] = field(default_factory=list)
    sentences: dict[str, int] = field(default_factory=dict)  # how often each was given
    examples: list[Example] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """What it is a lesson of: sentences, examples or names."""
        return "sentences" if self.sentences else "names" if self.names and not self.examples else "examples"


def count_sentences(lessons: Sequence[Lesson]) -> dict[str, int]:
    """Return the sentences of all these lessons, with how often each was given."""
    return dict(sum((Counter(lesson.sentences) for lesson in lessons), Counter()))


@dataclass
class Lessons:
    """All lessons as they were given, and their names and sentences made ready for captioning."""

    given: list[Lesson]
    names: TaughtNames | None = None
    sentences: TaughtSentences | None = None
    domain_only: bool = False
    trained_decoder: bool = False  # whether the decoder can write such sentences itself
    examples: Examples | None = None

    def save(self, folder: Path) -> None:
        """Write the lessons into a new folder."""
        folder.mkdir()
        tensors: dict[str, torch.Tensor] = {}
        if names := self.names:
            tensors |= {"names": names.vectors, "parents": names.parent_vectors, "name_hubness": names.hubness}
        if sentences := self.sentences:
            tensors |= {"sentences": sentences.vectors, "sentence_hubness": sentences.hubness}
        if examples := self.examples:
            tensors["examples"] = torch.stack([example.vector for example in examples.rows])
            tensors |= {} if examples.centre is None else {"photo_centre": examples.centre}
        save_file({key: tensor.half().contiguous() for key, tensor in tensors.items()}, folder / TENSORS)
        switches = {"domain_only": self.domain_only, "trained_decoder": self.trained_decoder}
        given = [vars(lesson) | {"examples": [one[1:] for one in lesson.examples]} for lesson in self.given]
        texts = {"names": names.names if names else [], "own_names": names.own if names else {}, "given": given}
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **switches, **texts})

    @classmethod
    def load(cls, folder: Path, vocabulary: Vocabulary) -> "Lessons":
        """Read lessons from their folder, for a model with this everyday vocabulary."""
        record = read_json(folder / RECORD)
        check_version(record.get("format_version"), folder)
        tensors = {key: tensor.float() for key, tensor in load_file(folder / TENSORS).items()}
        given, vectors = [], iter(tensors.get("examples", ()))
        for row in record["given"]:
            examples = [Example(next(vectors), *example) for example in row.get("examples", ())]
            given.append(Lesson(row["source"], [Name(*name) for name in row["names"]], row["sentences"], examples))
        lessons = cls(given, domain_only=record["domain_only"], trained_decoder=record["trained_decoder"])
        if examples := [example for lesson in given for example in lesson.examples]:
            lessons.examples = Examples(examples, tensors.get("photo_centre"))
        if names := [Name(*name) for name in record["names"]]:
            own = {name: OwnName(*facts) for name, facts in record.get("own_names", {}).items()}
            stored = tensors["names"], tensors["parents"], tensors["name_hubness"]
            lessons.names = TaughtNames(names, *stored, vocabulary, lessons.examples, own)
        if counts := count_sentences(given):
            lessons.sentences = TaughtSentences(counts, tensors["sentences"], tensors["sentence_hubness"])
        return lessons
