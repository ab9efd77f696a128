"""COCO instance annotations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nes_hf.data.photo_keys import NameIndex, composed, image_key
from nes_hf.data.text_files import read_json_file
from nes_hf.modeling.errors import loading


class Instance(NamedTuple):
    """One object in a photo."""

    name: str
    box: list[float]  # [x1, y1, x2, y2]


class Annotated(NamedTuple):
    """A photo's objects."""

    size: tuple[int, int] | None  # of the photo that the boxes were drawn on
    instances: list[Instance]


def _number(value: Any) -> Any:
    """Converters from XML leave numbers as text, and adding those would join them."""
    return float(value) if isinstance(value, str) else value


def read_instances(*paths: str | Path) -> dict[str, Annotated]:
    """Return the annotations of one or more files by image; COCO 2014's Karpathy splits take two."""
    annotated: dict[str, Annotated] = {}
    for path in paths:
        content = read_json_file(Path(path))
        with loading(f"{path} as COCO instances; it lacks or misstates"):
            names = {row["id"]: composed(str(row["name"])) for row in content["categories"]}
            for image in content.get("images", []):
                size = (_number(image["width"]), _number(image["height"])) if "width" in image else None
                annotated[image_key(image["id"])] = Annotated(size, [])
            for row in content["annotations"]:
                left, top, width, height = map(_number, row.get("bbox") or (0, 0, 0, 0))
                annotation = annotated.setdefault(image_key(row["image_id"]), Annotated(None, []))
                annotation.instances.append(
                    Instance(names[row["category_id"]], [left, top, left + width, top + height])
                )
    return annotated


def annotations_of(images: Sequence[str], annotated: dict[str, Annotated]) -> dict[str, Annotated]:
    """Return these images' annotations. Id 1 is `photos/1.jpg`, unless another folder has a 1 too."""
    index = NameIndex((image, image) for image in images)
    found = {image: annotation for key, annotation in annotated.items() if (image := index.find(key))}
    return found | {image: annotated[image] for image in images if image in annotated}
