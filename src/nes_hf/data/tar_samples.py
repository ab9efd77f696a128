"""The photos in a tar, each with the members that hold its caption, by WebDataset's rules."""

import logging
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import IO

from nes_hf.data.folders import some
from nes_hf.data.photo_keys import composed
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS

logger = logging.getLogger(__name__)

CAPTION_ENDINGS = (".txt", ".json")
LARGEST_PHOTO, LARGEST_TEXT = 1 << 30, 1 << 24  # bytes
MOST_MEMBERS = 64  # held at once; photos named by date, as in 2024.01.05.jpg, all have one key
_ANNOTATIONS = (".mask", ".seg", ".depth", ".label")  # fields that are pictures, but never a sample's photo


def _key(name: str) -> str:
    """A member's path up to the first dot of its own name. All that follows is its field."""
    folder, file = posixpath.split(composed(posixpath.normpath(name)))
    return posixpath.join(folder, file.partition(".")[0])


def _is_picture(name: str) -> bool:
    return name.lower().endswith(PHOTO_ENDINGS + HEIC_ENDINGS)


def _members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in iter(archive.next, None):
        archive.members.clear()  # type: ignore[attr-defined]  # or they would pile up
        if member.isfile() and not posixpath.basename(member.name).startswith("."):
            yield member
    # tarfile stops without a word at a header that is damaged or missing. A whole archive ends in two empty blocks.
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
        raise tarfile.ReadError("it is damaged or cut short")


def _samples(file: IO[bytes], with_photos: bool) -> Iterator[dict[str, bytes]]:
    """Each run of members with one key, with the content of those that are wanted."""

    def content(member: tarfile.TarInfo) -> bytes:
        is_photo = with_photos and _is_picture(member.name) and member.size < LARGEST_PHOTO
        if not is_photo and not member.name.lower().endswith(CAPTION_ENDINGS):
            return b""
        return archive.extractfile(member).read(member.size if is_photo else LARGEST_TEXT)  # type: ignore[union-attr]

    with tarfile.open(fileobj=file, mode="r|*") as archive:
        for _, members in groupby(_members(archive), lambda member: _key(member.name)):
            while sample := {posixpath.normpath(one.name): content(one) for one in islice(members, MOST_MEMBERS)}:
                yield sample


def _texts(sample: Mapping[str, bytes]) -> dict[str, bytes]:
    parts = ((*posixpath.splitext(composed(name)), content) for name, content in sample.items())
    return {stem + ending.lower(): content for stem, ending, content in parts if ending.lower() in CAPTION_ENDINGS}


def caption_members(photo: str, texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return a photo's members by ending: `my.dog.txt` for `my.dog.jpg`, or else `1.txt` for `1.input.png`."""
    stems = (_key(photo), posixpath.splitext(composed(photo))[0])
    return {ending: texts[stem + ending] for stem in stems for ending in CAPTION_ENDINGS if stem + ending in texts}


def tar_texts(file: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each member that may hold a caption."""
    for sample in _samples(file, with_photos=False):
        yield from _texts(sample).items()


def tar_photos(file: IO[bytes], shard: str, with_photos: bool) -> Iterator[tuple[str, bytes, dict[str, bytes]]]:
    """Yield each photo's name and content, and the caption members that lie next to it."""
    others, sample, count = list[str](), {}, 0
    for sample in _samples(file, with_photos):
        stems = {name: posixpath.splitext(name)[0] for name in sample if _is_picture(name)}
        plain = [name for name, stem in stems.items() if composed(stem) == _key(name)]
        photos = plain or [name for name, stem in stems.items() if not stem.lower().endswith(_ANNOTATIONS)]
        others += [name for name in stems if name not in photos]
        count += len(photos)
        for name in photos:
            yield name, sample[name], caption_members(name, _texts(sample))
    if sample and not count:
        raise NesError(f"The shard {shard} holds no photos, only members such as {some(list(sample))}.")
    if others:
        message = "%s: %d pictures are other fields of their samples, and not photos: %s."
        logger.warning(message, shard, len(others), some(others))
