"""What the page does with several photos: captioning them all, taking a correction, and searching them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nes_hf.captioning.queries import Query
from nes_hf.data.digests import photo_digest
from nes_hf.demo.describing import Translate
from nes_hf.demo.visit import Photo
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import PhotoFeatures, vectors_of
from nes_hf.teaching.corrections import Corrected, correction_lesson
from nes_hf.writers.base import Captioner
from nes_hf.writers.nes import NesCaptioner

MOST_FOUND = 6


def caption_batch(captioner: Captioner, photos: Sequence[Photo], translate: Translate, **options: Any) -> None:
    """Give each photo its description, and any translation of that or of the visitor's own caption."""
    for photo in photos:
        photo.prepared = photo.prepared or captioner.prepare(photo.image)
    described = captioner.describe_prepared([photo.prepared for photo in photos if photo.prepared], **options)
    for photo, best in zip(photos, described, strict=True):
        photo.described = best
    translated = translate([photo.best for photo in photos], [photo.image for photo in photos])
    for photo, text in zip(photos, translated, strict=True):
        photo.translated = text


def _features(captioner: NesCaptioner, photos: Sequence[Photo]) -> list[PhotoFeatures]:
    pending = [photo.prepared.pending for photo in photos if photo.prepared and photo.prepared.pending]
    if len(pending) < len(photos):
        raise NesError("Wait until the photos are captioned.")
    return CachedEncoding.of(captioner.model).finish(pending)


def correct(captioner: NesCaptioner, photo: Photo, caption: str) -> str:
    """Take a visitor's caption for a photo, or with an empty one take that back, and return what it teaches."""
    (features,), written = (
        _features(captioner, [photo]),
        photo.corrected.written if photo.corrected else photo.best.caption,
    )
    if (caption := " ".join(caption.split())) in ("", written):
        photo.corrected = None
        return f"{photo.name} has the model's caption."
    photo.corrected = Corrected(photo.name, replace(features, content=photo_digest(photo.image)), written, caption)
    return str(correction_lesson(captioner.model.memory, "", [photo.corrected])[1][0])


def best_matches(captioner: NesCaptioner, photos: Sequence[Photo], query: str) -> list[int]:
    """Return the places of the few photos that answer a query best, the best first."""
    scores = Query(captioner.model.memory, query).scores(vectors_of(_features(captioner, photos)))
    return scores.argsort(descending=True, stable=True)[:MOST_FOUND].tolist()
