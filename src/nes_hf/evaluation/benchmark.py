"""A benchmark's images and references, and predictions matched to them one to one."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nes_hf.data.captions import Caption, Source, captions_of, is_rejected, read_records
from nes_hf.data.captions.headers import names_photo
from nes_hf.data.folders import some
from nes_hf.data.instances import annotations_of, read_instances
from nes_hf.data.pairs import PhotoFolder
from nes_hf.data.photo_keys import DistinctNames, NameIndex
from nes_hf.evaluation.chair import object_list, true_objects
from nes_hf.evaluation.tokenizer import needs_characters, tokenize
from nes_hf.modeling.errors import NesError, without_login
from nes_hf.modeling.terms import TermList, words_of
from nes_hf.parsing.language_tags import MOSTLY, is_english, language_tag, name_of, strangers_among

logger = logging.getLogger(__name__)

FEWEST_IMAGES = 20
Prediction = dict[str, Any]  # `caption`, and whatever else its row held


def _language_of(references: Sequence[str], named: str | None) -> str:
    tag = language_tag(named or "en")
    if (strangers := strangers_among(references, tag)).share <= MOSTLY:
        return tag
    if named:
        raise NesError(f"The references should be in {name_of(tag)}, but {strangers}.")
    logger.info("The references are scored as %s. --language names another.", name_of(strangers.language))
    return strangers.language


@dataclass
class Item:
    """One image of a benchmark, with its references and the objects present."""

    label: Caption  # its id, file name and domain
    references: list[str] = field(default_factory=list)
    truth: set[str] = field(default_factory=set)
    number: int | None = None  # its `imgid` in a Karpathy file

    @property
    def image(self) -> str:
        """Its key."""
        return str(self.label.image)


@dataclass
class Benchmark:
    """Images with references, and the objects that CHAIR counts."""

    items: list[Item]
    objects: TermList  # empty where CHAIR has no list in the language
    has_instances: bool
    by_character: bool = False  # for scripts without spaces
    unscored: list[Item] = field(default_factory=list)  # images whose references were all rejected
    files: list[str | Path | None] = field(default_factory=list)  # that it was read from
    allow_overlap: bool = False  # whether a model may have read the references
    language: str = "en"

    @classmethod
    def load(
        cls,
        references: Source | str | Path,
        instances: str | Path | Sequence[str | Path] | None = None,
        synonyms: str | Path | None = None,
        by_character: bool = False,
        allow_overlap: bool = False,
        language: str | None = None,
    ) -> "Benchmark":
        """Read a benchmark; of a Karpathy file, the test split unless the source names another."""
        source, names = Source.of(references), DistinctNames()
        items: dict[str, Item] = {}
        rejected: dict[str, Item] = {}
        for where, record in read_records(source, "test"):
            for caption in captions_of(record, source, where, names):
                if caption.image is None:
                    raise NesError(f"A reference in {source.name} has neither image_id nor file_name.")
                item = Item(caption, number=record.get("image_number"))
                item = (rejected if is_rejected(record) else items).setdefault(caption.image, item)
                item.references.extend(filter(None, [caption.text]))
        if not items:
            raise NesError(f"{source.name} is empty: it holds no captions.")
        if unscored := [item for key, item in rejected.items() if key not in items]:
            logger.warning("%d images have only precanned or rejected references, and are not scored.", len(unscored))
        if bare := [key for key, item in items.items() if not item.references]:
            raise NesError(f"{len(bare)} images have only empty references: {some(bare)}.")
        tag = _language_of([item.references[0] for item in items.values()], language)
        by_character = by_character or needs_characters([item.references[0] for item in items.values()])
        if instances and not (synonyms or is_english(tag)):
            raise NesError(
                f"CHAIR's objects are English words, and the references are in {name_of(tag)}. Leave out --instances, "
                "or give --synonyms, with each class's English name and then its words in that language."
            )
        instance_files = [instances] if isinstance(instances, str | Path) else instances or ()
        annotated = annotations_of(list(items), read_instances(*instance_files))
        if instances and (unknown := [key for key in items if key not in annotated]):
            if len(unknown) == len(items):
                raise NesError(f"The instances are of other images than the references, which have {some(unknown)}.")
            raise NesError(
                f"{len(unknown)} images are not in the instances, so their true objects would count as invented: "
                f"{some(unknown)}. Give --instances their file too, or list them under its `images`."
            )
        objects = object_list(synonyms, tag)
        for key, item in items.items():
            classes = [instance.name for instance in annotated[key].instances] if key in annotated else []
            item.truth = true_objects(item.references, classes, objects)
        files = [source.name, synonyms, *instance_files]
        return cls(list(items.values()), objects, bool(instances), by_character, unscored, files, allow_overlap, tag)

    def only(self, rows: Iterable[int]) -> "Benchmark":
        """Return the benchmark of these rows."""
        return replace(self, items=[self.items[row] for row in rows])

    def tokenize(self, captions: Iterable[str]) -> list[list[str]]:
        """Return the tokens by which these captions are scored."""
        return [tokenize(caption, self.by_character, self.language) for caption in captions]

    def check_metric(self, name: str) -> None:
        """Refuse a metric that is for English alone, unless the references are English."""
        if not is_english(self.language):
            raise NesError(f"{name} is for English alone, and the references are in {name_of(self.language)}.")

    def check_language(self, captions: Sequence[str], whose: str) -> None:
        """Refuse captions that are mostly in another language than the references."""
        if (strangers := strangers_among(captions, self.language)).share > MOSTLY:
            raise NesError(
                f"The references are in {name_of(self.language)}, but of the captions of {whose} {strangers}."
            )

    def warn_of_limits(self) -> None:
        """Warn if the images are too few for CIDEr."""
        if len(self.items) < FEWEST_IMAGES:
            message = "CIDEr needs many images, since it weighs words by how rare they are among them. There are %d"
            logger.warning(message + ("; with one it is always 0." if len(self.items) == 1 else "."), len(self.items))

    def photos(self, images: str | Path) -> list[Path]:
        """Return the path of each image in a folder."""
        return PhotoFolder(images).find_all([item.label for item in self.items], "the references")

    def _places(self, labels: Sequence[Caption]) -> list[int | None]:
        """Each prediction's row of `items`; a row past their end is one of `unscored`."""
        items = list(enumerate([*self.items, *self.unscored]))
        by_number = {
            str(item.number): row for row, item in items if item.number is not None and item.label.image_id is None
        }
        if all(label.file_name is None and label.image in by_number for label in labels):
            return [by_number[str(label.image)] for label in labels]
        by_id = NameIndex((item.label.image_id, row) for row, item in items if item.label.image_id is not None)
        by_file = NameIndex((item.label.file_name, row) for row, item in items if item.label.file_name)
        has_files = any(item.label.file_name for _, item in items)

        def place(label: Caption) -> int | None:
            named_by_id = label.image_id if names_photo(str(label.image_id)) else None
            tries = [(by_file if has_files else by_id, label.file_name or named_by_id)]
            tries += [] if named_by_id else [(by_id, label.image_id), (by_file, label.image_id)]
            return next(
                (row for index, name in tries if name is not None and (row := index.find(name)) is not None), None
            )

        return list(map(place, labels))

    def read_predictions(self, source: Source | str | Path, subset: bool = False) -> dict[int, Prediction]:
        """Return predictions by row of `items`: one for every image, unless `subset` lets some go without."""
        source = Source.of(source)
        labelled = []
        for where, record in read_records(source, "all"):
            for caption in captions_of(record, source, where):
                if caption.image is None:
                    raise NesError(f"{source.name}, {where}: the prediction has neither image_id nor file_name.")
                labelled.append((caption, record | {"caption": caption.text}))
        matched: dict[int, Prediction] = {}
        strangers, repeated = [], []
        for (caption, prediction), row in zip(labelled, self._places([label for label, _ in labelled]), strict=True):
            if row is None:
                strangers.append(caption.file_name or caption.image)
            elif row in matched:
                repeated.append(caption.file_name or caption.image)
            elif row < len(self.items):
                matched[row] = prediction
        missing = [item.image for row, item in enumerate(self.items) if row not in matched]
        if strangers:
            raise NesError(
                f"{source.name}: {len(strangers)} predictions are of images with no references: {some(strangers)}."
            )
        if repeated:
            raise NesError(f"{source.name}: {len(repeated)} predictions are repeated for one image: {some(repeated)}.")
        if not matched or (missing and not subset):
            raise NesError(
                f"{source.name}: {len(missing)} images are missing a prediction: {some(missing)}. "
                "To score the rest, pass --subset."
            )
        if empty := sum(not matched_row["caption"] for matched_row in matched.values()):
            logger.warning("%s: %d captions are empty, and are scored as such.", without_login(source.name), empty)
        return dict(sorted(matched.items()))

    def coco_results(self, captions: Sequence[str]) -> list[dict[str, Any]]:
        """Return a caption for each image in COCO's results format."""
        ids = (int(item.image) if item.image.isdecimal() else item.image for item in self.items)
        return [{"image_id": image, "caption": text} for image, text in zip(ids, captions, strict=True)]

    def check_overlap(self, corpus: Iterable[tuple[str, str | None]], what: str) -> None:
        """Refuse a corpus of (caption, image id) that holds these images' references, and warn of one that may.

        Datasets reuse small ids and people repeat short sentences, so only a shared id and sentence is proof.
        """
        owners: dict[str, list[str]] = {}
        for item in self.items:
            for text in item.references:
                owners.setdefault(" ".join(words_of(text)), []).append(item.image)
        leaked, seen = set(), set()
        for caption, image in corpus:
            if (text := " ".join(words_of(caption))) in owners:
                leaked |= {image} & set(owners[text])
                seen.add(text)
        is_proven = bool(leaked)
        for item in self.items:
            if sum(" ".join(words_of(text)) in seen for text in item.references) > 0.7 * len(item.references):
                leaked.add(item.image)
        if not leaked:
            return
        images = some(sorted(map(str, leaked)))
        found = f"{without_login(what)} holds captions of {len(leaked)} evaluation images ({images})"
        if is_proven and not self.allow_overlap:
            raise NesError(f"{found}, so the scores would be inflated. Use other images, or pass --allow-overlap.")
        logger.warning("%s, so the scores %s inflated.", found, "are" if is_proven else "may be")
