"""Putting judged captions and their tags into another language, so that they stay true and keep their taught names."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError, printable
from nes_hf.modeling.judge import Description
from nes_hf.modeling.photos import PhotoSource
from nes_hf.modeling.taught_names import NameTerms
from nes_hf.modeling.terms import words_of
from nes_hf.parsing.language_tags import base_of, language_tag, name_of
from nes_hf.writers.base import Captioner
from nes_hf.writers.translator import PROBE, Translator

logger = logging.getLogger(__name__)

MOST_LOSS = 4.5  # logits by which a translation may fit its photo worse than its original does
STAND_INS = (("Zorbo", "Quexa", "Vimbu", "Jolko"), ("X17", "X28", "X39", "X46"))  # which translators leave alone
TAG_FRAME = "Photo: {}"  # a bare word is often left as it is, or taken for a verb
MOST_REMEMBERED = 20_000  # texts


class Source(NamedTuple):
    """A text for the translator, and the names for which its stand-ins are."""

    text: str
    names: dict[str, str]

    def restored(self, translation: str) -> str | None:
        """Return a translation with the names put back, or None if it has lost or bent a stand-in."""
        found = re.findall(pattern := rf"(?<![A-Za-z])(?:{'|'.join(self.names)})(?![A-Za-z])", translation)
        if self.names and sorted(found) != sorted(self.names):
            return None
        return re.sub(pattern, lambda one: self.names[one[0]], translation) if self.names else translation


class Translation:
    """Translates a captioner's descriptions. Where its judge's encoder reads the language, the photo has a say."""

    def __init__(self, captioner: Captioner, translator: Translator) -> None:
        self.translator, self.judge = translator, captioner.checker
        self._vectors: dict[str, torch.Tensor] = {}

    def _embed(self, texts: Sequence[str]) -> torch.Tensor:
        assert self.judge
        if len(self._vectors) > MOST_REMEMBERED:
            self._vectors.clear()
        new = [text for text in dict.fromkeys(texts) if text not in self._vectors]
        self._vectors.update(zip(new, self.judge.encoder.embed_texts(new), strict=True))
        return torch.stack([self._vectors[text] for text in texts])

    @cached_property
    def _is_judged(self) -> bool:
        """Whether the encoder reads the language, in that it matches each of a few sentences with its translation."""
        if not (self.judge and self.judge.memory.lexicon):
            return False
        cosines = self._embed(PROBE) @ self._embed([beams[0] for beams in self.translator(PROBE)]).T
        return bool((cosines.argmax(0) == torch.arange(len(PROBE))).all() and cosines.diagonal().mean() > 0.8)

    def _names(self) -> NameTerms:
        """The names that the user wrote, which those found in taught sentences are not."""
        if not (self.judge and (lessons := self.judge.memory.lessons) and lessons.names):
            return NameTerms([], [])
        written = {name.name for lesson in lessons.given if not lesson.sentences for name in lesson.names}
        return NameTerms((name for name in lessons.names.rows if name in written), lessons.names.terms.proper)

    def _broader(self, text: str) -> str | None:
        """The text with its narrowest name of the lexicon made one step broader."""
        assert self.judge
        memory = self.judge.memory
        lines = ((memory.lineage(one.term), one) for one in memory.things_in(text))
        line, narrowest = max(lines, key=lambda found: len(found[0]), default=([], None))
        if not (narrowest and line[1:]):
            return None
        is_plural = text[narrowest.start : narrowest.end].lower() in ENGLISH.plurals(narrowest.term)
        return ENGLISH.with_name(text, *narrowest[1:], ENGLISH.plurals(line[1])[0] if is_plural else line[1])

    def _sources(self, text: str, names: NameTerms, may_broaden: bool) -> Iterator[Source]:
        """What is given to the translator, in the order in which it is tried."""
        mentions = names.mentions(text)[: len(STAND_INS[0])]
        for stand_ins in STAND_INS if mentions else STAND_INS[:1]:
            hidden, kept = text, {}
            for (name, start, end), stand_in in reversed(list(zip(mentions, stand_ins, strict=False))):
                is_as_taught = words_of(text[start:end]) == words_of(name)
                hidden, kept[stand_in] = (
                    hidden[:start] + stand_in + hidden[end:],
                    name if is_as_taught else text[start:end],
                )
            yield Source(hidden, kept)
        broader: str | None = hidden
        while may_broaden and broader and (broader := self._broader(broader)):
            yield Source(broader, kept)

    def _fits(self, original: str, translation: str, photo: torch.Tensor | None) -> bool:
        if photo is None or not self.judge:
            return True
        before, after = (self._embed([original, translation]) @ photo).tolist()
        return bool(before - after <= MOST_LOSS * self.judge.memory.temperature)

    def _sentence(self, text: str, names: NameTerms, photo: torch.Tensor | None) -> str:
        """The first translation that fits, or else the sentence as it was."""
        for source in self._sources(text, names, photo is not None):
            for beam in self.translator([source.text])[0]:
                if (restored := source.restored(beam)) and self._fits(source.text, beam, photo):
                    return restored
        logger.warning("No translation of %r is sound, so it stays as it is.", printable(text))
        return text

    def _tag(self, tag: str, names: NameTerms, photo: torch.Tensor | None) -> str | None:
        if names.lookup(tag):
            return tag
        beams = self.translator([TAG_FRAME.format(tag)])[0]
        words = (parts[1].strip(" .\u3002") for beam in beams if (parts := re.split("[:\uff1a]", beam, maxsplit=1))[1:])
        found = list(filter(None, words)) or self.translator([tag])[0]
        return next((word for word in found if word and self._fits(tag, word, photo)), None)

    def __call__(self, described: Sequence[Description], photos: Sequence[PhotoSource]) -> list[dict[str, Any]]:
        """Return what changes in each description's row: its caption and tags, beside those in the first language."""
        names, judge, ending = self._names(), self.judge, base_of(self.translator.source)
        seen: list[torch.Tensor | None] = [None] * len(described)
        if judge and self._is_judged:
            seen = [one.vector for one in CachedEncoding.of(judge)(photos, ())]
        sentences = [[one.caption[slice(*span)] for span in ENGLISH.sentence_spans(one.caption)] for one in described]
        first = [next(self._sources(text, names, False)).text for own in sentences for text in own]
        self.translator([*first, *(TAG_FRAME.format(tag) for one in described for tag in one.tags or ())])  # in batches
        rows: list[dict[str, Any]] = []
        for one, own, photo in zip(described, sentences, seen, strict=True):
            caption = " ".join(self._sentence(text, names, photo) for text in own)
            rows.append({"caption": caption, f"caption_{ending}": one.caption})
            if caption == one.caption and not names.lookup(caption):
                rows[-1]["language"] = self.translator.source
            if one.tags is not None:
                tags = dict.fromkeys(filter(None, (self._tag(tag, names, photo) for tag in one.tags)))
                rows[-1] |= {"tags": list(tags), f"tags_{ending}": one.tags}
        return rows


def translation_for(
    captioner: Captioner, language: str | None, translator: str | None = None, device: str = "auto"
) -> Translation | None:
    """Return what puts a captioner's descriptions into a language, or None if they are in it already."""
    if translator and not language:
        raise NesError("--translator needs --language, which says what to translate into.")
    if not language or base_of(target := language_tag(language)) == base_of(captioner.language):
        if translator:
            raise NesError(f"The model writes {name_of(captioner.language)} itself, so it takes no --translator.")
        return None
    return Translation(captioner, Translator(translator, captioner.language, target, device))
