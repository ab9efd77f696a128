"""What is done to each photo, captioning or checking, in a form that can be sent to another process."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nes_hf.captioning.batches import describe_batches, prepared_batches
from nes_hf.data.captions.records import Fail
from nes_hf.data.digests import content_digest
from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.hub.loading import as_checker, identity_of, model_digest
from nes_hf.modeling.claims import Check
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.storage import digest
from nes_hf.modeling.writer import Options
from nes_hf.parsing.mending import mend
from nes_hf.parsing.reading import read_for
from nes_hf.writers.base import Captioner
from nes_hf.writers.kinds import load_captioner
from nes_hf.writers.nes import NesCaptioner
from nes_hf.writers.translating import Translation, translation_for

DETAILS = ("entity_scores", "retrieved_captions", "noun_confidence", "taught_names")
LONGEST_CHECKED = 20_000  # characters, or over 3,000 words


@dataclass
class Job(ABC):
    """A model, how it is loaded, and the options of its work. The model loads on first use, and is never sent."""

    model: str | Path
    loading: dict[str, Any]
    batch_size: int = 32
    options: dict[str, Any] = field(default_factory=dict)

    can_refresh = False

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("captioner", "checker", "translation")
        }

    @cached_property
    def captioner(self) -> Captioner:
        """The loaded model."""
        return load_captioner(self.model, **self.loading)

    @abstractmethod
    def batches(self, photos: Iterable[Input], fail: Fail, batch_size: int) -> Iterator[list[Row]]:
        """Yield a row for each photo that can be read, a batch at a time."""

    @property
    @abstractmethod
    def choices(self) -> list[object]:
        """The options that decide the rows."""

    def identity(self) -> dict[str, str]:
        """Return a digest of each thing that decides the rows, under the name that a message gives it."""
        captioner = self.captioner  # first, since a model on the Hub has a digest only once it is downloaded
        detector = captioner.detector_name if self.options.get("verify") else None
        datastore = self.loading.get("datastore")
        facts = {
            "model": identity_of(self.model),
            "datastore": datastore and identity_of(datastore),
            "set of options": self.choices,
            "version of the model": model_digest(self.model),
            "detector": content_digest(detector),
        }
        if (checker := self.loading.get("checker")) not in (None, "none"):
            facts["version of the checker"] = content_digest(checker)
        return {name: digest(value) for name, value in facts.items()}


@dataclass
class CaptionJob(Job):
    """Captioning, with what is pasted on each caption and the confidence under which a row is marked for review."""

    details: bool = False
    prefix: str = ""
    suffix: str = ""
    min_confidence: float | None = None
    language: str | None = None
    translator: str | None = None

    can_refresh = True

    @cached_property
    def translation(self) -> Translation | None:
        """What translates the captions, if they are wanted in another language than the model's."""
        if not (self.language or self.translator):
            return None
        return translation_for(self.captioner, self.language, self.translator, self.loading.get("device", "auto"))

    @property
    def choices(self) -> list[object]:
        """The options that decide the rows. Those that are not given do not count, as in outputs older than they."""
        later = {"prefix": self.prefix, "suffix": self.suffix, "min_confidence": self.min_confidence}
        later |= {name: self.loading.get(name) for name in ("instruction", "checker")}
        if translator := self.translation and self.translation.translator:
            later |= {"language": translator.target, "translator": content_digest(translator.name) or translator.name}
        given = {name: value for name, value in later.items() if value not in (None, "")}
        return [self.options, self.loading.get("settings"), self.details, *([given] if given else [])]

    def _finished(self, row: Row) -> Row:
        hidden = () if self.details else DETAILS
        row = {key: value for key, value in row.items() if value is not None and key not in hidden}
        after = " " * (self.suffix[:1] not in ("", " ", ",", ";", ".")) + self.suffix
        row["caption"] = self.prefix + " " * (self.prefix[-1:] not in ("", " ")) + row["caption"] + after
        if self.min_confidence is not None:
            if "confidence" not in row:
                raise NesError("--min-confidence needs a model that has confidence. `nes-hf calibrate` gives it one.")
            row["review"] = row["confidence"] < self.min_confidence
        return row

    def batches(self, photos: Iterable[Input], fail: Fail, batch_size: int) -> Iterator[list[Row]]:
        """Yield each photo's caption."""
        for rows in describe_batches(self.captioner, photos, batch_size, fail, self.translation, **self.options):
            yield list(map(self._finished, rows))


@dataclass
class CheckJob(Job):
    """Checking. A photo's row holds the `rows` of its captions."""

    mends: bool = False

    @cached_property
    def checker(self) -> NesModel:
        """What judges the captions."""
        if not isinstance(self.captioner, NesCaptioner):
            raise NesError(f"{self.model} is no NES model, and so has no evidence to check captions by.")
        return as_checker(self.captioner.model)

    @property
    def choices(self) -> list[object]:
        """The options that decide the rows."""
        return ["check", self.options, self.loading.get("settings"), *["mend"] * self.mends]

    def _row(self, file_name: str, check: Check) -> Row:
        doubted, language = (claim[:2] for claim in check.doubted), self.checker.memory.language
        mended = {"mended": mend(check.caption, doubted, language)} if self.mends else {}
        return {"file_name": file_name} | check.row() | mended

    def batches(self, photos: Iterable[Input], fail: Fail, batch_size: int) -> Iterator[list[Row]]:
        """Yield the checks of each photo's captions."""
        checker, verify = self.checker, self.options.get("verify", False)

        def captioned() -> Iterator[Input]:
            for photo in photos:
                if not photo.captions:
                    fail(photo.file_name, "It has no caption.")
                elif (length := max(map(len, photo.captions))) > LONGEST_CHECKED:
                    fail(photo.file_name, f"A caption has {length:,} characters, and the limit is {LONGEST_CHECKED:,}.")
                else:
                    yield photo

        for batch in prepared_batches(self.captioner, captioned(), batch_size, fail, verify):
            samples, prepared = zip(*batch, strict=True)
            recalled, images = self.captioner.encode_prepared(prepared), [one.source for one in prepared]
            drafts = checker.start_drafts(recalled, Options(verify=verify), images)
            checks = checker.judge.check(drafts, read_for(checker.memory, [sample.captions for sample in samples]))
            yield [
                {"file_name": sample.file_name, "rows": [self._row(sample.file_name, check) for check in own]}
                for sample, own in zip(samples, checks, strict=True)
            ]
