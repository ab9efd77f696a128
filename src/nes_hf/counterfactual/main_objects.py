"""Photos with their main object blacked out, which show whether a captioner guesses that object from its context."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nes_hf.counterfactual import grounding
from nes_hf.counterfactual.cases import Row
from nes_hf.counterfactual.masking import Masker
from nes_hf.data.captions import Source
from nes_hf.modeling.objects import OBJECT_NAMES


class MaskedObject(NamedTuple):
    """A photo as a PNG file's bytes, and the COCO class that is blacked out in it."""

    photo: bytes
    label: str


def is_main_object(row: Row) -> bool:
    """Return whether a row's phrase is an object, and no person, that most of its photo's captions name."""
    return row["label"] not in (None, "person") and row["named_by"] > 0.5


def mask_main_objects(
    captions: Source | str | Path, images: str | Path, instances: Sequence[str | Path] | str | Path
) -> list[MaskedObject]:
    """Return a masked photo for each main object of each photo, by the boxes of COCO instance annotations."""
    subjects = grounding.read_subjects(Source.of(captions), images)
    grounding.ground_with_instances(subjects, [instances] if isinstance(instances, str | Path) else instances)
    masker = Masker(OBJECT_NAMES, [], wanted=is_main_object)
    masked: dict[tuple[str, str], MaskedObject] = {}
    for row in (row for subject in subjects for row in masker.rows(subject)):
        masked.setdefault((row["image_id"], row["label"]), MaskedObject(row["masked_image"], row["label"]))
    return list(masked.values())
