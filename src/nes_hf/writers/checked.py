"""A captioner that has no evidence of its own, and gets its confidence, tags and verification from an NES model's."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import LogitsProcessor

from nes_hf.checking.checker import Check, Checker
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.confidence import object_of
from nes_hf.modeling.constraints import Constrained, Constraints, Spellings
from nes_hf.modeling.description import Description
from nes_hf.modeling.drafts import Draft
from nes_hf.modeling.entities import Reading
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.finishing import Finisher, check_length_name
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.photos import PhotoSource
from nes_hf.modeling.terms import inflections
from nes_hf.modeling.wording import sentence_spans, whole_sentences
from nes_hf.writers.base import Captioner, Encoding

logger = logging.getLogger(__name__)

RETRIES = 3
# Under `verify`. Any other noun than a COCO object is more often doubted wrongly, and then replaced by a worse one.
REJECTED_BELOW, OTHERS_REJECTED_BELOW = 0.5, 0.15
REPEATED_TOKENS = 5  # that a rewrite may not say twice, since a model that is refused a word is apt to loop


class Written(NamedTuple):
    """A generated text, and whether the token limit ended it."""

    text: str
    is_cut: bool = False


class AfterPrompt(LogitsProcessor):
    """Notes where the new tokens start, and shows `rules` only those."""

    def __init__(self, rules: Constrained | None) -> None:
        self.rules, self.start = rules, -1

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.start = input_ids.shape[1] if self.start < 0 else self.start
        return self.rules(input_ids[:, self.start :], scores) if self.rules else scores


def rejected_forms(check: Check, forbidden: frozenset[str] = frozenset()) -> dict[str, frozenset[str]]:
    """Return each noun that the evidence rejects, with every word by which it could be named again.

    So is an unknown word that opens like a `forbidden` one, as "sofap" does, with the tokens it may open with.
    """
    rejected = {}
    for claim, chance in check.chances.items():
        least = {"object": REJECTED_BELOW, "attribute": 0.0}.get(claim.kind, OTHERS_REJECTED_BELOW)
        is_misspelt = claim.kind == "rare_noun" and any(claim.term[:3] == form[:3] for form in forbidden)
        if chance < least or is_misspelt:
            synonyms = OBJECTS.forms[object_of(claim.term) or ""] if claim.kind == "object" else ()
            openings = (claim.term[:length] for length in range(3, len(claim.term)) if is_misspelt)
            rejected[claim.term] = frozenset({*inflections(check.word(claim)), *synonyms, *openings})
    return rejected


def _tidied(written: Written, draft: Draft) -> Written:
    """The text in whole sentences, if it has any that meet the constraints."""
    text = whole_sentences(written.text) if written.is_cut else written.text
    text = text[: sentence_spans(text)[0][1]] if text and draft.length == "short" else text
    return Written(text) if text and not draft.constraints.missing(text) else written


class CheckedCaptioner(Captioner[Encoding]):
    """Adds constraints and a checker to a model. A subclass supplies `write` and `photo_of`."""

    checker_name: str | Path | None = STARTER
    checker_options: dict[str, Any] = {}
    redoes_whole_batch = True  # since only then does `remembering` spare the photos' encoding

    @abstractmethod
    def write(
        self, encodings: Sequence[Encoding], constraints: Sequence[Constraints], length: str | None, **generation: Any
    ) -> list[list[Written]]:
        """Generate `num_return_sequences` texts for each photo."""

    @abstractmethod
    def photo_of(self, encoding: Encoding) -> PhotoSource:
        """Return the photo that was encoded."""

    def remembering(self) -> AbstractContextManager[Any]:
        """Return a context in which writing again about the same photos does not encode them again."""
        return nullcontext()

    @cached_property
    def spellings(self) -> Spellings:
        """What each of its tokens writes."""
        return Spellings(self.tokenizer)

    @cached_property
    def checker(self) -> Checker | None:
        """What judges its captions, or None if it has none or the default one cannot be had."""
        if self.checker_name in (None, "none"):
            return None
        try:
            checker = Checker.load(str(self.checker_name), **self.checker_options)
            checker.model.encoder.check_reachable()
        except NesError as error:
            if self.checker_name != STARTER:
                raise
            logger.warning("The captions get no confidence. %s", error)
            return None
        return checker

    @property
    def detector_name(self) -> str | None:
        """The checker's detector."""
        return self.checker.model.config.detector if self.checker else None

    def captions(self, encodings: Sequence[Encoding], **generation: Any) -> list[list[str]]:
        """Return the model's own texts, unchecked."""
        return [[text for text, _ in written] for written in self.write(encodings, [], None, **generation)]

    def _write_allowed(
        self, encodings: Sequence[Encoding], drafts: Sequence[Draft], generation: dict[str, Any]
    ) -> list[list[Written]]:
        """The rules see one way of spelling a word, so the texts are checked too."""
        rules = [draft.constraints for draft in drafts]
        written = self.write(encodings, rules, drafts[0].length, **generation)
        return [
            [_tidied(one, draft) for one in texts if not (rule.forbids(one.text) or rule.missing(one.text))]
            for texts, draft, rule in zip(written, drafts, rules, strict=True)
        ]

    def _check(self, checker: Checker, drafts: Sequence[Draft], written: Sequence[list[Written]]) -> list[list[Check]]:
        texts = [[text for text, _ in photo] for photo in written]
        return checker.check([draft.reading for draft in drafts], texts, [draft.verdicts for draft in drafts])

    def _verify(
        self,
        checker: Checker,
        encodings: Sequence[Encoding],
        drafts: Sequence[Draft],
        written: list[list[Written]],
        generation: dict[str, Any],
    ) -> list[list[str]]:
        """Write again, in place, wherever the evidence rejects a noun, and return each photo's rejected nouns."""
        rejected: list[list[str]] = [[] for _ in drafts]
        rows, generation = list(range(len(drafts))), {"no_repeat_ngram_size": REPEATED_TOKENS} | generation
        for _ in range(RETRIES):
            checks = self._check(checker, [drafts[row] for row in rows], [written[row][:1] for row in rows])
            again = []
            for row, (check,) in zip(rows, checks, strict=True):
                nouns = rejected_forms(check, drafts[row].constraints.forbidden)
                drafts[row].constraints = drafts[row].constraints.also_forbidding(frozenset().union(*nouns.values()))
                if drafts[row].constraints.forbids(check.caption):
                    rejected[row] += nouns
                    again.append(row)
            if not (rows := again):
                break
            batch = list(range(len(drafts))) if self.redoes_whole_batch else rows
            anew = self._write_allowed([encodings[row] for row in batch], [drafts[row] for row in batch], generation)
            for row, texts in zip(batch, anew, strict=True):
                written[row] = texts if row in rows and texts else written[row]
        return rejected

    @torch.no_grad()
    def describe(
        self, encodings: Sequence[Encoding], photos: Sequence[PhotoSource] | None = None, **options: Any
    ) -> list[list[Description]]:
        """Return each photo's descriptions, under the options of `NesModel.describe`."""
        verify, tags, length = options.pop("verify", False), options.pop("tags", 0), options.pop("length", None)
        constraints = Constraints.of(*(options.pop(name, None) for name in ("require", "forbid", "prompt")))
        if (verify or tags) and not self.checker:
            raise NesError(f"--{'verify' if verify else 'tags'} needs a checker: name an NES model with --checker.")
        checker, photos = self.checker, photos or list(map(self.photo_of, encodings))
        unread = Draft(Reading(torch.empty(0)), constraints)
        drafts = checker.start_drafts(photos, verify) if checker else [unread] * len(photos)
        drafts = [replace(draft, constraints=constraints, length=check_length_name(length)) for draft in drafts]
        with self.remembering():
            if not all(written := self._write_allowed(encodings, drafts, options)):
                raise NesError("No caption meets the constraints. Require fewer words, or raise max_new_tokens.")
            rejected = self._verify(checker, encodings, drafts, written, options) if checker and verify else None
        described = [
            [Description(constraints.as_typed(text), truncated=is_cut or None) for text, is_cut in photo]
            for photo in written
        ]
        for row, checks in enumerate(self._check(checker, drafts, written) if checker else ()):
            for description, check in zip(described[row], checks, strict=True):
                _add_check(description, check, drafts[row], rejected[row] if rejected else [])
                if checker and tags:
                    description.tags = list(Finisher(checker.model.chooser).supported(drafts[row], description))[:tags]
        return described


def _add_check(description: Description, check: Check, draft: Draft, suppressed: list[str]) -> None:
    nouns, doubted = check.row()["noun_confidence"], {claim.term for claim in check.doubted}
    description.entities = [noun for noun in nouns if noun not in doubted]
    description.rejected_entities = list(dict.fromkeys([*suppressed, *(noun for noun in nouns if noun in doubted)]))
    description.noun_confidence = nouns
    description.confidence = 0.0 if description.truncated else check.confidence
    description.retrieved_captions = [entry.caption for entry in draft.reading.retrieved[:9]]
    description.verified = draft.verdicts.report(check.caption) if draft.verdicts else None
