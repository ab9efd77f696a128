"""Any transformers captioner as a writer. An NES model's judge gives it confidence, tags and verification."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import LogitsProcessor, LogitsProcessorList

from nes_hf.features.photos import CachedEncoding
from nes_hf.hub.loading import STARTER, as_checker, load_model, locate
from nes_hf.modeling.claims import Check
from nes_hf.modeling.configuration_nes import VerifyingSettings, WritingSettings
from nes_hf.modeling.constraints import Constrained, Constraints, Spellings
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.hub import split_revision
from nes_hf.modeling.judge import Description, Judge
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import HUB_OPTIONS
from nes_hf.modeling.photos import PhotoSource
from nes_hf.modeling.writer import NO_CANDIDATE, Draft, Options, Writer
from nes_hf.parsing.reading import read_for
from nes_hf.writers.base import Captioner, Encoding

logger = logging.getLogger(__name__)


def locate_on_hub(name: str | Path, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a model's folder or repository, and those of the options that say how to fetch it."""
    hub = {key: value for key, value in options.items() if key in (*HUB_OPTIONS, "revision", "subfolder")}
    return split_revision(locate(name), hub)


def checker_options(name: object, held_out_heads: object, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name and the loading options of a model's checker, and refuse options that only NES takes."""
    settings = options.get("settings") or {}
    given = {"--datastore": options.get("datastore"), "--held-out-heads": held_out_heads}
    given |= {f"setting {setting}": setting not in VerifyingSettings.__annotations__ for setting in settings}
    if refused := [flag for flag, value in given.items() if value]:
        raise NesError(f"{name} is no NES model, so it takes no {refused[0]}.")
    hardware = {key: options[key] for key in ("device", "precision") if key in options}
    return options.get("checker", STARTER), hardware | {"settings": settings}


class AfterPrompt(LogitsProcessor):
    """Notes where the new tokens start, and shows `rules` only those."""

    def __init__(self, rules: Constrained | None) -> None:
        self.rules, self.start = rules, -1

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.start = input_ids.shape[1] if self.start < 0 else self.start
        return self.rules(input_ids[:, self.start :], scores) if self.rules else scores


def _end_at_sentences(draft: Draft, length: str | None) -> None:
    """The text ends with its last whole sentence, or its first if `short`, where the constraints allow."""
    for place, written in enumerate(draft.candidates):
        text = ENGLISH.whole_sentences(written) if written in draft.cut else written
        text = text[: ENGLISH.sentence_spans(text)[0][1]] if text and length == "short" else text
        if text and not draft.constraints.missing(text):
            draft.candidates[place] = text
            draft.cut.discard(text)


def _unread(encoding: object, constraints: Constraints) -> Draft:
    """The draft of a photo for which nothing is recalled."""
    return Draft(Recollection(PhotoFeatures(torch.empty(0))), constraints, encoding=encoding)


class TransformersWriter(Captioner[Encoding], Writer):
    """What all transformers captioners share. A subclass supplies `generation_inputs` and `photo_of`."""

    checker_name: str | Path | None = STARTER
    checker_options: dict[str, Any] = {}
    redoes_whole_batch = True  # since only then does `remembering` spare the photos' encoding
    lead = ""  # what it writes before its first word
    reads_names = False  # whether its prompt can hold a photo's name; if not, its caption opens with the name
    towers = ("vision_model", "vision_tower", "visual", "image_encoder", "encoder")

    @abstractmethod
    def generation_inputs(self, drafts: Sequence[Draft], options: Options) -> dict[str, Any]:
        """Return the model's inputs for these photos, with its usual arguments of generation."""

    @abstractmethod
    def photo_of(self, encoding: Encoding) -> PhotoSource:
        """Return the photo that was encoded."""

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Have the vision tower give its last output again when it gets the same pixels."""
        modules = dict(self.model.named_modules())
        paths = (path for name in self.towers for path in modules if path.rpartition(".")[2] == name)
        if not self.redoes_whole_batch or (tower := modules.get(next(paths, "."))) is None:
            yield
            return
        run, last = tower.forward, list[Any]()

        def forward(*arguments: Any, **named: Any) -> Any:
            pixels = next(value for value in (*arguments, *named.values()) if torch.is_tensor(value))
            if not (last and torch.equal(last[0], pixels)):
                last[:] = pixels, run(*arguments, **named)
            return type(last[1])(**last[1]) if isinstance(last[1], dict) else last[1]  # beams change it in place

        tower.forward = forward
        try:
            yield
        finally:
            del tower.forward

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.tokenizer)

    @cached_property
    def _checkers(self) -> list[NesModel]:
        """A list, so that the checker's weights do not become the captioner's."""
        if self.checker_name in (None, "none"):
            return []
        try:
            checker = as_checker(load_model(str(self.checker_name), **self.checker_options))
            checker.encoder.check_reachable()
        except NesError as error:
            if self.checker_name != STARTER:
                raise
            logger.warning("The captions get no confidence. %s", error)
            return []
        if not checker.memory.language.is_english:
            raise NesError(f"The checker {self.checker_name} reads {checker.config.language}, and not English.")
        return [checker]

    @property
    def checker(self) -> NesModel | None:
        """The model that judges its captions, or None if it has none or the default one cannot be had."""
        return next(iter(self._checkers), None)

    @property
    def detector_name(self) -> str | None:
        """The checker's detector."""
        return self.checker.config.detector if self.checker else None

    def _with_name(self, draft: Draft) -> Constraints:
        """A taught name is always said, and a name from the lexicon where the writer cannot be told of it."""
        subject, constraints = draft.told, draft.constraints
        if not subject or constraints.opening or (self.reads_names and subject.chance is None):
            return constraints
        return replace(constraints, opening=ENGLISH.opening_with(subject.phrase))

    @torch.no_grad()
    def write(self, drafts: Sequence[Draft], options: Options) -> None:
        """Give each draft the texts that meet its constraints, which the rules alone see in only one spelling."""
        arguments = self.generation_inputs(drafts, options) | options.generation
        constraints = list(map(self._with_name, drafts))
        limit, rules = arguments["max_new_tokens"], AfterPrompt(None)
        if any(constraints):
            rules.rules = Constrained(constraints, self._spellings, limit, WritingSettings.required_bonus, self.lead)
        processors = LogitsProcessorList([*arguments.get("logits_processor", []), rules])
        rows = self.model.generate(**arguments | {"logits_processor": processors})[:, rules.start :].tolist()
        texts = self.tokenizer.batch_decode(rows, skip_special_tokens=True)
        ends, each = {self.end_token, *self.tokenizer.all_special_ids}, len(rows) // len(drafts)
        for number, (row, spaced) in enumerate(zip(rows, texts, strict=True)):
            draft = drafts[number // each]
            text = constraints[number // each].as_typed(" ".join(spaced.split()))
            if draft.constraints.allow(text):
                draft.candidates.append(text)
                draft.cut |= {text} if len(row) >= limit and row[-1] not in ends else set()

    def captions(self, encodings: Sequence[Encoding], **generation: Any) -> list[list[str]]:
        """Return the model's own texts, unchecked."""
        self.write(drafts := [_unread(one, Constraints()) for one in encodings], Options(generation=generation))
        return [draft.candidates for draft in drafts]

    def _write_sentences(self, drafts: Sequence[Draft], options: Options) -> None:
        self.write(drafts, options)
        for draft in drafts:
            _end_at_sentences(draft, options.length)

    def _verify(self, judge: Judge, drafts: Sequence[Draft], options: Options) -> list[list[str]]:
        """Write again wherever the judge rejects a noun, and return each photo's rejected nouns."""
        rejected: list[list[str]] = [[] for _ in drafts]
        rows, generation = list(range(len(drafts))), {"no_repeat_ngram_size": judge.settings.repeated_tokens}
        for _ in range(judge.settings.verify_retries):
            readings = read_for(judge.memory, [drafts[row].candidates[:1] for row in rows])
            checks = judge.check([drafts[row] for row in rows], readings)
            again = []
            for row, (check,) in zip(rows, checks, strict=True):
                nouns = judge.rejected_forms(check, drafts[row].constraints.forbidden)
                drafts[row].constraints = drafts[row].constraints.also_forbidding(frozenset().union(*nouns.values()))
                if drafts[row].constraints.forbids(check.caption):
                    rejected[row] += nouns
                    again.append(row)
            if not (rows := again):
                break
            batch = range(len(drafts)) if self.redoes_whole_batch else rows
            anew = {row: replace(drafts[row], candidates=[], cut=set()) for row in batch}
            self._write_sentences(list(anew.values()), options.generating(**generation | options.generation))
            for row in (row for row in rows if anew[row].candidates):
                drafts[row].candidates, drafts[row].cut = anew[row].candidates, anew[row].cut
        return rejected

    def _start_drafts(
        self, encodings: Sequence[Encoding], photos: Sequence[PhotoSource], options: Options
    ) -> list[Draft]:
        if not (checker := self.checker):
            if options.verify or options.tags:
                flag = "--verify" if options.verify else "--tags"
                raise NesError(f"{flag} needs a checker: name an NES model with --checker.")
            return [_unread(encoding, options.constraints(ENGLISH)) for encoding in encodings]
        cached = CachedEncoding.of(checker)
        recalled = checker.memory.recall(cached.finish(list(map(cached.begin, photos))))
        drafts = checker.start_drafts(recalled, Options(verify=options.verify), photos)
        for draft, encoding in zip(drafts, encodings, strict=True):
            draft.constraints, draft.encoding = options.constraints(ENGLISH), encoding
            draft.heed_corrections(checker.memory.language)
            draft.least_told = checker.config.least_told_chance
        return drafts

    def _judged(self, draft: Draft, checks: Sequence[Check], rejected: Sequence[str], tags: int) -> list[Description]:
        if not self.checker:
            return [Description(text, truncated=text in draft.cut or None) for text in draft.candidates]
        described = [self.checker.judge.describe_check(draft, check, rejected) for check in checks]
        for description in described if tags else ():
            # A model's own beams are no evidence for each other, as the candidates of NES's varied prompts are.
            description.tags = list(self.checker.judge.tags(replace(draft, candidates=[]), description))[:tags]
        return described

    @torch.no_grad()
    def describe(
        self, encodings: Sequence[Encoding], photos: Sequence[PhotoSource] | None = None, **options: Any
    ) -> list[list[Description]]:
        """Return each photo's descriptions, under `Options` given by name."""
        asked, judge = Options.of(**options), self.checker.judge if self.checker else None
        drafts = self._start_drafts(encodings, photos or list(map(self.photo_of, encodings)), asked)
        none: list[list[Any]] = [[] for _ in drafts]
        with self.remembering():
            self._write_sentences(drafts, asked)
            if not all(draft.candidates for draft in drafts):
                raise NesError(NO_CANDIDATE)
            rejected = self._verify(judge, drafts, asked) if judge and asked.verify else none
        checks = judge.check(drafts, read_for(judge.memory, [one.candidates for one in drafts])) if judge else none
        return [self._judged(*photo, asked.tags) for photo in zip(drafts, checks, rejected, strict=True)]
