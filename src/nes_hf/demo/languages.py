"""The languages that the page offers, and captions in the chosen one."""

from collections.abc import Sequence

from nes_hf.modeling.judge import Description
from nes_hf.modeling.photos import PhotoSource
from nes_hf.parsing.language_tags import base_of, is_english, language_tag, name_of
from nes_hf.writers.base import Captioner
from nes_hf.writers.translating import Translation, translation_for
from nes_hf.writers.translator import DEFAULTS


class Languages:
    """The model's own language, those with a usual translator, and the `first`, which may have another."""

    def __init__(self, captioner: Captioner, first: str | None = None, translator: str | None = None) -> None:
        self.captioner, self.first = captioner, language_tag(first or captioner.language)
        self._given = self._last = translation_for(captioner, first, translator)

    @property
    def choices(self) -> list[tuple[str, str]]:
        """Each language's name and tag, the model's own first."""
        own = self.captioner.language
        tags = {base_of(tag): tag for tag in (*(DEFAULTS if is_english(own) else ()), own, self.first)}
        return sorted(((name_of(tag), tag) for tag in tags.values()), key=lambda one: (one[1] != own, one[0]))

    def _translation(self, tag: str) -> Translation | None:
        """A translator is large, so only the latest stays loaded."""
        if tag == self.first:
            return self._given
        if not (self._last and self._last.translator.target == tag):
            self._last = translation_for(self.captioner, tag)
        return self._last

    def captions(self, tag: str, described: Sequence[Description], photos: Sequence[PhotoSource]) -> list[str | None]:
        """Return each caption in a language, or None where that is the model's own."""
        translation = self._translation(tag)
        return [row["caption"] for row in translation(described, photos)] if translation else [None] * len(described)
