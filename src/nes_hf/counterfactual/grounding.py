"""Where phrases and their boxes come from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from PIL import Image

from nes_hf.counterfactual.phrases import changed_phrase
from nes_hf.data.captions import Caption, Source, captions_of, is_rejected, read_records
from nes_hf.data.instances import annotations_of, read_instances
from nes_hf.data.pairs import PhotoFolder
from nes_hf.data.photo_keys import DistinctNames, composed
from nes_hf.data.text_files import read_lines
from nes_hf.modeling.detection import Detector, Verdicts
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.objects import OBJECTS, objects_in
from nes_hf.modeling.terms import TermList

_ENTITY = re.compile(r"\[/EN#(\d+)\S* ([^]]*)]")


@dataclass
class Phrase:
    """Words of a caption, with where they are in the photo."""

    text: str
    boxes: object = ()  # as the file has them; they are checked when they are placed
    twin: Path | None = None  # a ready-made counterfactual photo, in place of boxes


@dataclass
class Sentence:
    """A caption with its phrases and its place in the source."""

    where: str
    caption: str
    phrases: list[Phrase] | None = None  # None until something has looked for them


@dataclass
class Subject:
    """A photo with its captions."""

    image: str
    file_name: str | None
    photo: Path | None
    sentences: list[Sentence] = field(default_factory=list)
    drawn_on: tuple[int, int] | None = None  # the size of the photo that the boxes were drawn on


def _flickr_entities(folder: Path, photos: PhotoFolder) -> Iterator[Subject]:
    """The dataset's own Sentences/ and Annotations/. Its boxes count pixels from 1."""
    for sentences in sorted((folder / "Sentences").glob("*.txt")):
        if (photo := photos.find(Caption("", sentences.stem))) is None:
            yield Subject(sentences.stem, None, None, [Sentence(sentences.name, "")])
            continue
        boxes: dict[str | None, list[list[float]]] = {}
        with loading(f"the annotation of {sentences}"):
            root = ElementTree.parse(folder / "Annotations" / f"{sentences.stem}.xml").getroot()
            size = (int(root.findtext("size/width", "")), int(root.findtext("size/height", "")))
            for thing in root.iterfind("object[bndbox]"):
                box = [float(thing.findtext(f"bndbox/{name}", "")) for name in ("xmin", "ymin", "xmax", "ymax")]
                for name in thing.iterfind("name"):
                    boxes.setdefault(name.text, []).append([box[0] - 1, box[1] - 1, *box[2:]])
        subject = Subject(str(Caption("", sentences.stem).image), photo.name, photo, drawn_on=size)
        for number, line in enumerate(read_lines(sentences), 1):
            if line.strip():
                phrases = [Phrase(text, boxes.get(chain, [])) for chain, text in _ENTITY.findall(line)]
                caption = " ".join(_ENTITY.sub(r"\2", line).split())
                subject.sentences.append(Sentence(f"{sentences.name} line {number}", caption, phrases))
        yield subject


def _sentences(
    record: dict[str, Any], source: Source, where: str, photos: PhotoFolder | None, names: DistinctNames
) -> Iterator[tuple[Caption, Sentence]]:
    if photos and {"caption_0", "caption_1", "image_0", "image_1"} <= record.keys():  # COCO-Counterfactuals
        for side, other in ("01", "10"):
            text, twin_text = composed(record[f"caption_{side}"]), composed(record[f"caption_{other}"])
            twin = photos.find(Caption("", None, str(record[f"image_{other}"])))
            phrase = Phrase(changed_phrase(text, twin_text), twin=twin)
            yield Caption(text, None, str(record[f"image_{side}"])), Sentence(where, text, [phrase])
        return
    for caption in captions_of(record, source, where, names) if not is_rejected(record) else ():
        listed = record.get("phrases")
        phrases = None
        if isinstance(listed, list):
            rows = (entry if isinstance(entry, dict) else {"phrase": entry} for entry in listed)
            phrases = [Phrase(composed(str(entry.get("phrase") or "")), entry.get("boxes") or []) for entry in rows]
        yield caption, Sentence(where, caption.text, phrases)


def read_subjects(source: Source, images: str | Path | None) -> list[Subject]:
    """Return the photos of a source with their captions; without `images`, the captions alone."""
    photos = PhotoFolder(images) if images else None
    if Path(source.name, "Sentences").is_dir():
        if photos is None:
            raise NesError("Flickr30k Entities needs its photos: give --images.")
        return list(_flickr_entities(Path(source.name), photos))
    subjects: dict[str, Subject] = {}
    names = DistinctNames()
    for where, record in read_records(source):
        for caption, sentence in _sentences(record, source, where, photos, names):
            key = caption.image or where
            if key not in subjects:
                subjects[key] = Subject(key, caption.file_name, photos.find(caption) if photos else None)
                if {"width", "height"} <= record.keys():
                    subjects[key].drawn_on = (record["width"], record["height"])
            subjects[key].sentences.append(sentence)
    return list(subjects.values())


def ground_with_instances(subjects: Sequence[Subject], paths: Sequence[str | Path]) -> None:
    """Make a phrase of each word that names a class, with all instances of that class as its boxes."""
    annotated = annotations_of([subject.image for subject in subjects], read_instances(*paths))
    classes = OBJECTS | ENGLISH.term_list(
        {instance.name for image in annotated.values() for instance in image.instances}
    )
    for subject in subjects:
        subject.drawn_on, instances = annotated.get(subject.image, (None, []))
        for sentence in subject.sentences:
            sentence.phrases = [
                Phrase(
                    sentence.caption[start:end],
                    [instance.box for instance in instances if classes.lookup(instance.name) == term],
                )
                for term, start, end in objects_in(sentence.caption, classes)
            ]


def ground_with_detector(subject: Subject, photo: Image.Image, detector: Detector, nouns: TermList) -> None:
    """Make a phrase of each noun that the detector judges, with the boxes that it finds."""
    verdicts = Verdicts(detector, photo, nouns)
    verdicts.ask(sentence.caption for sentence in subject.sentences)
    subject.drawn_on = None
    for sentence in subject.sentences:
        sentence.phrases = [Phrase(text, finding.boxes) for text, finding in verdicts.on(sentence.caption).items()]


def ground_with_terms(subject: Subject, nouns: TermList) -> None:
    """Make a phrase without boxes of each object in a caption or, if it names none, of each noun."""
    for sentence in subject.sentences:
        found = objects_in(sentence.caption, OBJECTS) or nouns.mentions(sentence.caption)
        sentence.phrases = [Phrase(sentence.caption[start:end]) for _, start, end in found]
