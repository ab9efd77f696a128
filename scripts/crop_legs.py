"""Crop people's legs out of COCO's photos, from which the judge learns that legs show no age or sex."""

import json
from argparse import ArgumentParser
from pathlib import Path

from PIL import Image

SHOWN, MARGIN = 0.45, 0.1  # of a standing person's height

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="DATA/coco/tune")
    parser.add_argument("output", type=Path, help="DATA/pictures/legs")
    flags = parser.parse_args()
    flags.output.mkdir(parents=True)
    instances = json.loads((flags.coco / "instances.json").read_text())
    names = {image["id"]: image["file_name"] for image in instances["images"]}
    person = next(category["id"] for category in instances["categories"] if category["name"] == "person")
    for annotation in (one for one in instances["annotations"] if one["category_id"] == person):
        photo = Image.open(flags.coco / "images" / (name := names[annotation["image_id"]]))
        left, top, width, height = annotation["bbox"]
        if height > 1.8 * width and height > photo.height / 2:
            box = (left - MARGIN * height, top + (1 - SHOWN) * height, left + width + MARGIN * height, top + height)
            photo.crop((max(0, box[0]), box[1], min(photo.width, box[2]), box[3])).save(flags.output / name, quality=92)
