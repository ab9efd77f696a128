"""Gather the tuning pictures that are neither COCO's nor of single things: monuments, landscapes, paintings, drawings.

The photos come from three Debian packages, each unpacked with `dpkg -x` into one folder. docs/starter.md names them.
"""

import io
import re
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from nes_hf.preparation.non_photos import draw_non_photos

ACTIVITIES = ("explore_monuments", "erase", "explore_world_animals", "explore_world_music", "paintings")  # GCompris'
SMALLEST, SIDE, DRAWN = 200, 448, 20


def photos_in_archive(path: Path) -> Iterator[Image.Image]:
    """Yield the photos in a Qt resource file, which holds WebP files as they are."""
    content = path.read_bytes()
    for found in re.finditer(b"RIFF(....)WEBP", content, re.DOTALL):
        photo = Image.open(io.BytesIO(content[found.start() :][: 8 + int.from_bytes(found[1], "little")]))
        if min(photo.size) >= SMALLEST and photo.mode == "RGB":
            yield photo


def pictures(packages: Path) -> Iterator[tuple[str, Image.Image]]:
    """Yield each picture with its name."""
    for activity in ACTIVITIES:
        photos = photos_in_archive(next(packages.rglob(f"{activity}.rcc")))
        yield from ((f"{activity}-{number}", photo) for number, photo in enumerate(photos))
    yield from ((f"mate-{path.stem}", Image.open(path)) for path in packages.rglob("mate/nature/*.jpg"))
    yield from ((f"plasma-{path.parts[-3]}", Image.open(path)) for path in packages.rglob("contents/screenshot.*"))
    yield from ((f"drawn-{number}", image) for number, (image, _) in enumerate(draw_non_photos(DRAWN, seed=2)))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path)
    parser.add_argument("output", type=Path, help="DATA/pictures/images")
    flags = parser.parse_args()
    flags.output.mkdir(parents=True)
    for name, picture in pictures(flags.packages):
        picture.thumbnail((SIDE, SIDE))
        picture.convert("RGB").save(flags.output / f"{name}.jpg", quality=92)
