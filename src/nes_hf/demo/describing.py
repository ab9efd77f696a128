"""What the page asks of a captioner: a painted photo's description, under a visitor's own lessons and words."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from PIL import Image

from nes_hf.demo.account import description_html, with_boxes
from nes_hf.demo.typed_words import typed_names, typed_words
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.judge import Description
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.photos import load_photo
from nes_hf.teaching.adding import add_lessons
from nes_hf.teaching.corrections import Corrected, correction_lesson
from nes_hf.writers.base import Captioner
from nes_hf.writers.nes import NesCaptioner

MOST_NAMES = 200
NO_PHOTO = "<p>Drop a photo anywhere on the page, or press Upload.</p>"

Translate = Callable[[Sequence[Description], Sequence[Image.Image]], list[str | None]]


def word_options(captioner: Captioner, require: str, forbid: str) -> dict[str, list[str]]:
    """Return the options of `describe` for the two boxes of words."""
    known = captioner.model.memory.names if isinstance(captioner, NesCaptioner) else captioner.nouns
    return {"require": typed_words(require, known), "forbid": typed_words(forbid, known)}


def painted_photo(canvas: dict[str, Any] | None) -> Image.Image | None:
    """Return the editor's photo as it was painted, or None if nothing was."""
    return load_photo(canvas["composite"]) if canvas and any(layer.getbbox() for layer in canvas["layers"]) else None


def describe_canvas(
    captioner: Captioner,
    canvas: dict[str, Any] | None,
    verify: bool,
    translate: Translate | None = None,
    **options: Any,
) -> tuple[str, Image.Image | None]:
    """Return the description of the photo as painted and, if it was verified, the photo with its boxes."""
    if not canvas or canvas["background"] is None or canvas["background"].getbbox() is None:
        return NO_PHOTO, None
    photos = [*filter(None, [painted_photo(canvas)]), load_photo(canvas["background"])]
    prepared = [captioner.prepare(photo, verify) for photo in photos]
    described = captioner.describe_prepared(prepared, verify=verify, **options)
    translated = translate(described[:1], photos[:1])[0] if translate else None
    language = captioner.model.memory.language if isinstance(captioner, NesCaptioner) else ENGLISH
    text = description_html(described[0], next(iter(described[1:]), None), translated, language)
    return text, with_boxes(photos[0], described[0]) if verify else None


@contextmanager
def knowing(captioner: Captioner, text: str, corrections: Sequence[Corrected]) -> Iterator[None]:
    """Have a captioner know typed names and corrections for the length of a `with` block, so no other visitor does."""
    if not (text.strip() or corrections):
        yield
        return
    if not isinstance(captioner, NesCaptioner):
        raise NesError("Only an NES model can be taught names.")
    model, earlier = captioner.model, captioner.model.memory
    if len(names := typed_names(text, earlier) if text.strip() else []) > MOST_NAMES:
        raise NesError(f"The box takes {MOST_NAMES} names. `nes-hf teach` takes more.")
    lessons = (Lesson("demo", names), correction_lesson(earlier, "demo", corrections)[0])
    if new := [lesson for lesson in lessons if lesson.names or lesson.examples]:
        model.remember(lessons=add_lessons(model, new))
    try:
        yield
    finally:
        model.parts.memory = earlier
