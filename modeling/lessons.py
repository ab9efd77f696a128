"""What a model was taught without training, and its place in a checkpoint."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from .entities import Vocabulary
from .storage import FORMAT_VERSION, check_version, read_json, write_json
from .taught_names import Name, TaughtNames
from .taught_sentences import TaughtSentences

FOLDER, RECORD, TENSORS = "taught", "lessons.json", "lessons.safetensors"


@dataclass
class Lesson:
    """One list of names, or one corpus with the names found in it. `source` is a digest of where it was read."""

    source: str
    names: list[Name] = field(default_factory=list)
    sentences: dict[str, int] = field(default_factory=dict)  # how often each was given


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

    def save(self, folder: Path) -> None:
        """Write the lessons into a new folder."""
        folder.mkdir()
        tensors: dict[str, torch.Tensor] = {}
        if names := self.names:
            tensors |= {"names": names.vectors, "parents": names.parent_vectors, "name_hubness": names.hubness}
        if sentences := self.sentences:
            tensors |= {"sentences": sentences.vectors, "sentence_hubness": sentences.hubness}
        save_file({key: tensor.half().contiguous() for key, tensor in tensors.items()}, folder / TENSORS)
        switches = {"domain_only": self.domain_only, "trained_decoder": self.trained_decoder}
        texts = {"names": names.names if names else [], "given": list(map(vars, self.given))}
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **switches, **texts})

    @classmethod
    def load(cls, folder: Path, vocabulary: Vocabulary) -> "Lessons":
        """Read lessons from their folder, for a model with this everyday vocabulary."""
        record = read_json(folder / RECORD)
        check_version(record.get("format_version"), folder)
        tensors = {key: tensor.float() for key, tensor in load_file(folder / TENSORS).items()}
        given = [
            Lesson(row["source"], [Name(*name) for name in row["names"]], row["sentences"]) for row in record["given"]
        ]
        lessons = cls(given, domain_only=record["domain_only"], trained_decoder=record["trained_decoder"])
        if names := [Name(*name) for name in record["names"]]:
            lessons.names = TaughtNames(
                names, tensors["names"], tensors["parents"], tensors["name_hubness"], vocabulary
            )
        if counts := count_sentences(given):
            lessons.sentences = TaughtSentences(counts, tensors["sentences"], tensors["sentence_hubness"])
        return lessons
