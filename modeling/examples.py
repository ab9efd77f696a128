"""Example photos, of which a model keeps only the vectors, and how like them another photo is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from .configuration_nes import LessonSettings


class Example(NamedTuple):
    """A photo that shows a name or, after a correction, lacks something that its caption had."""

    vector: torch.Tensor  # (width,)
    photo: str  # a digest of its file
    name: str = ""
    phrase: str = ""  # the name as a correction had it, with any article
    denied: Sequence[str] = ()
    row: str = ""  # a digest of the corrected row, by which it is known if the edit is taken back


def about(centre: torch.Tensor | None, photos: torch.Tensor) -> torch.Tensor:
    """Return photos' vectors less that of everyday photos, if it is known, at unit length."""
    return normalize(photos if centre is None else photos - centre, dim=-1)


@dataclass(eq=False)
class Examples:
    """The examples of all lessons. `centre` is the mean vector of everyday photos, where the encoder knows it."""

    rows: list[Example]
    centre: torch.Tensor | None = None

    @cached_property
    def vectors(self) -> torch.Tensor:
        """The examples' vectors about the centre, (examples, width)."""
        return about(self.centre, torch.stack([example.vector for example in self.rows]))

    def _beyond_usual(self, cosines: torch.Tensor, settings: LessonSettings) -> torch.Tensor:
        usual = settings.usual_photo_cosine if self.centre is None else 0.0
        return (cosines - usual) / (1 - usual)

    def likeness(self, photos: torch.Tensor, rows: Sequence[int], settings: LessonSettings) -> torch.Tensor:
        """Return how like some examples of one thing each photo is, (photos,): near 0 if unrelated, and at most 1.

        The two nearest count together too, so that their backgrounds cancel. More would average to their kind.
        """
        centred, own = about(self.centre, photos), self.vectors[list(rows)]
        cosines, nearest = (centred @ own.T).topk(min(2, len(own)))
        together = (centred * normalize(own[nearest].sum(1), dim=-1)).sum(1)
        return self._beyond_usual(torch.maximum(cosines[:, 0], together), settings)

    def denied(self, photo: torch.Tensor, settings: LessonSettings) -> list[str]:
        """Return what was taken out of the caption of the example that a photo is most like, if it is like enough."""
        likeness, row = self._beyond_usual(self.vectors @ about(self.centre, photo), settings).max(0)
        return list(self.rows[int(row)].denied) if likeness >= settings.least_likeness else []
