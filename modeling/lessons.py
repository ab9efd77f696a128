"""What a model was taught without training: names, examples and sentences, and their place in a checkpoint."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

from .configuration_nes import LessonSettings
from .examples import Example, Examples
from .language import Language
from .storage import FORMAT_VERSION, check_version, read_json, write_json
from .taught_names import Name, OwnName, TaughtNames
from .terms import Rarity, TermList, Vocabulary, count_ngrams, words_of

FOLDER, RECORD, TENSORS = "taught", "lessons.json", "lessons.safetensors"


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
        self, candidates: Sequence[str], near: Neighbours, names: TermList, settings: LessonSettings, language: Language
    ) -> dict[str, float]:
        """Return the candidates whose details the photo's other neighbours share, more than any sentences would.

        A sentence that was retrieved for its name alone fails this, since others with that name say other things.
        """
        weights, shares, supported = dict(zip(near.texts, near.weights, strict=True)), near.shares(words_of), {}
        for text in candidates:
            named = {word for _, start, end in names.mentions(text) for word in words_of(text[start:end])}
            if details := set(words_of(text)) - language.words_without_detail - named:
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
