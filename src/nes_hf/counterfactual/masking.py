"""From a photo and its phrases to rows with masked photos."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from PIL import Image

from nes_hf.counterfactual import grounding
from nes_hf.counterfactual.cases import Row
from nes_hf.counterfactual.grounding import Phrase, Subject
from nes_hf.counterfactual.phrases import occurrences, without
from nes_hf.counterfactual.regions import Box, black_out, inpaint, place_box, png
from nes_hf.modeling.detection import Detector
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.terms import TermList
from nes_hf.preparation.diffusion import Diffuser

LONGEST_SIDE = 1024
Frame = tuple[tuple[float, float], int]


@dataclass
class Masker:
    """Turns a subject into rows, and notes what it has to skip."""

    nouns: TermList
    skipped: list[dict[str, str]]
    text_only: bool = False
    detector: Detector | None = None
    diffuser: Diffuser | None = None
    boxes_on: str = "auto"
    wanted: Callable[[Row], bool] = bool  # asked before a row's photo is masked

    def _skip(self, subject: Subject, where: str, phrase: str, reason: str) -> None:
        self.skipped.append(
            {"row": where, "photo": subject.file_name or subject.image, "phrase": phrase, "reason": reason}
        )

    def _frame(self, subject: Subject, photo: Image.Image) -> Frame:
        """The size and orientation of the pixels that the boxes were drawn on."""
        orientation, size = photo.info["stored_orientation"], subject.drawn_on
        turned = orientation >= 5 and size is not None and (size[0] > size[1]) != (photo.width > photo.height)
        if self.detector or not (self.boxes_on == "stored" or (self.boxes_on == "auto" and turned)):
            return size or photo.size, 1
        return size or (photo.size[::-1] if orientation >= 5 else photo.size), orientation

    def _boxes(self, subject: Subject, where: str, phrase: Phrase, frame: Frame, size: tuple[int, int]) -> list[Box]:
        boxes = []
        for box in phrase.boxes if isinstance(phrase.boxes, list | tuple) else [phrase.boxes]:
            try:
                boxes.append(place_box(box, frame[0], frame[1], size))
            except NesError as error:
                self._skip(subject, where, phrase.text, str(error))
        if not phrase.boxes:
            self._skip(subject, where, phrase.text, "no box")
        return boxes

    def _phrases(self, subject: Subject) -> Iterator[tuple[str, Phrase, Row]]:
        named = [set(OBJECTS.find(sentence.caption)) for sentence in subject.sentences]
        for sentence in subject.sentences:
            if not sentence.phrases:
                self._skip(subject, sentence.where, "", "no phrase")
            for phrase in sentence.phrases or ():
                if len(found := occurrences(sentence.caption, phrase.text)) != 1:
                    reason = "phrase occurs twice" if found else "phrase not in its caption"
                    self._skip(subject, sentence.where, phrase.text, reason)
                    continue
                (start, end), label = found[0], next(reversed(OBJECTS.find(phrase.text)), None)
                row = {
                    "image_id": subject.image,
                    "file_name": subject.file_name,
                    "caption": sentence.caption,
                    "phrase": sentence.caption[start:end],
                    "masked_text": without(sentence.caption, start, end),
                    "label": label,
                    "named_by": sum(label in objects for objects in named) / len(named),
                    "image": None,
                    "masked_image": None,
                }
                if self.wanted(row):
                    yield sentence.where, phrase, row

    def _mask(self, photo: Image.Image, boxes: list[Box], phrase: str) -> bytes:
        return png(inpaint(photo, boxes, phrase, self.diffuser) if self.diffuser else black_out(photo, boxes))

    def _photo_rows(self, subject: Subject) -> Iterator[Row]:
        if subject.photo is None:
            raise NesError("photo not found")
        photo = load_photo(subject.photo)
        if self.detector:
            grounding.ground_with_detector(subject, photo, self.detector, self.nouns)
        frame = self._frame(subject, photo)
        as_stored = photo.info["stored_orientation"] == 1 and max(photo.size) <= LONGEST_SIDE
        photo.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        original = subject.photo.read_bytes() if as_stored else png(photo)
        masked: dict[str, bytes] = {}
        for where, phrase, row in self._phrases(subject):
            if phrase.twin:
                yield row | {"boxes": [], "image": original, "masked_image": png(load_photo(phrase.twin))}
            elif boxes := self._boxes(subject, where, phrase, frame, photo.size):
                if (key := str(boxes)) not in masked:
                    masked[key] = self._mask(photo, boxes, phrase.text)
                yield row | {"boxes": boxes, "image": original, "masked_image": masked[key]}

    def rows(self, subject: Subject) -> list[Row]:
        """Return a row for each usable phrase of the subject."""
        if self.text_only:
            grounding.ground_with_terms(subject, self.nouns)
            return [row for _, _, row in self._phrases(subject)]
        try:
            return list(self._photo_rows(subject))
        except NesError as error:
            self._skip(subject, subject.sentences[0].where, "", str(error))
            return []
