"""Photos joined with their captions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nes_hf.data.captions import Caption, Source, read_captions
from nes_hf.data.folders import photos_under, some
from nes_hf.data.photo_keys import NameIndex, spellings
from nes_hf.modeling.errors import NesError


@dataclass
class Pair:
    """A photo with its key and its captions."""

    path: Path
    image: str
    captions: list[str] = field(default_factory=list)


class PhotoFolder:
    """Finds a caption's photo: by its file name if it has one, else by its id."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not self.folder.is_dir():
            raise NesError(f"{folder} is not a folder.")

    @cached_property
    def _index(self) -> NameIndex[Path]:
        return NameIndex((path.relative_to(self.folder).as_posix(), path) for path in photos_under(self.folder))

    def find(self, caption: Caption) -> Path | None:
        """Return the caption's photo, or None if it is not there."""
        for name in spellings(caption.file_name or ""):
            if os.path.isfile(path := self.folder / name):
                return path
        return self._index.find(caption.file_name or caption.image or "")

    def find_all(self, labels: Sequence[Caption], source: str) -> list[Path]:
        """Return the photo of each of these different images, or refuse if one is missing or two share a file."""
        named = [(label.file_name or label.image, self.find(label)) for label in labels]
        if missing := [name for name, path in named if path is None]:
            raise NesError(f"{len(missing)} photos of {source} are not in {self.folder}: {some(missing)}.")
        found, owners = [(name, path) for name, path in named if path], dict[Path, object]()
        for name, path in found:
            if (first := owners.setdefault(path, name)) != name:
                raise NesError(f"{first} and {name} of {source} would both be {path}. Give the folder above theirs.")
        return [path for _, path in found]


def read_pairs(source: Source | str | Path, images: str | Path, split: str = "train") -> list[Pair]:
    """Return each photo of a caption source with its captions."""
    folder, name = PhotoFolder(images), Source.of(source).name
    groups: dict[str, list[Caption]] = {}
    for caption in read_captions(source, split):
        if caption.image is None:
            raise NesError(f"{name} does not say which photo a caption is of: it needs file_name or image_id.")
        groups.setdefault(caption.image, []).append(caption)
    paths = folder.find_all([group[0] for group in groups.values()], name)
    return [
        Pair(path, image, [caption.text for caption in groups[image]])
        for path, image in zip(paths, groups, strict=True)
    ]
