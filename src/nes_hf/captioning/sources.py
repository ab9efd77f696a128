"""Telling whether some photos are of a source that an output knows, of one that was moved, or of a new one."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import PurePath

from nes_hf.captioning.ledger import KnownSource, Ledger
from nes_hf.captioning.tasks import crc_of
from nes_hf.data.inputs import PhotoSet
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)

SAMPLE = 32  # photos that are compared to recognise a source in a new place


def _has_moved(ledger: Ledger, known: KnownSource, photos: PhotoSet) -> bool:
    """Whether a source is gone from its place, and most of its first photos are among these."""
    if known.size_digest != photos.size_digest or os.path.exists(known.place.rpartition("#")[0] or known.place):
        return False
    entries, same = ledger.first_entries(known.number, SAMPLE), 0
    with suppress(NesError, OSError):
        found = replace(photos, prefix=known.prefix).photos(lambda *_: None)
        for photo in islice(found, len(photos.files) or 8 * SAMPLE):
            if entry := entries.get(photo.file_name):
                same += entry.crc in (None, crc_of(photo))
    return 2 * same > len(entries) or not entries


def _free_prefix(ledger: Ledger, photos: PhotoSet, namesakes: Sequence[KnownSource]) -> str:
    """The photos' own prefix or, if another source's rows have their names, one that opens with their folder."""
    names = {photo.file_name for photo in photos.files}
    if not any(photos.stream or names & ledger.parts_by_photo(other.number).keys() for other in namesakes):
        return photos.prefix
    folder = PurePath(photos.place.replace("/" + photos.prefix.rstrip("/"), "") if photos.prefix else photos.place).name
    taken = {other.prefix for other in namesakes}
    prefixes = (f"{folder or 'source'}{f'-{number}' * (number > 1)}/{photos.prefix}" for number in count(1))
    return next(prefix for prefix in prefixes if prefix not in taken)


def recognise(ledger: Ledger, sets: Sequence[PhotoSet], one_folder: str | None = None) -> dict[int, PhotoSet]:
    """Return the sets by their numbers in the ledger, named as there. `one_folder` names an output for one alone."""
    known = ledger.sources()
    by_place, by_name = {source.place: source for source in known}, dict[str, list[KnownSource]]()
    for other in known:
        by_name.setdefault(other.name, []).append(other)
    numbers, found, renamed = count(len(known)), dict[int, PhotoSet](), list[str]()
    places = {photos.place for photos in sets}
    for photos in sets:
        namesakes = by_name.setdefault(photos.prefix, [])
        # The books of version 0.2.0 held only a digest of the folder.
        source = by_place.get(photos.place) or by_place.get(digest(photos.place))
        absent = (other for other in namesakes if other.number not in found and other.place not in places)
        moved = (other for other in absent if _has_moved(ledger, other, photos))
        if not (source := source or next(moved, None)):
            if one_folder and photos.files and any(other.is_folder or photos.is_folder for other in namesakes):
                raise NesError(f"{one_folder} was written with another folder. Name another file, or pass --overwrite.")
            prefix = _free_prefix(ledger, photos, namesakes)
            renamed += [prefix] * (prefix != photos.prefix)
            namesakes.append(source := KnownSource(next(numbers), "", photos.prefix, prefix, photos.is_folder))
        ledger.save_source(source._replace(place=photos.place, size_digest=photos.size_digest))
        found[source.number] = replace(photos, prefix=source.prefix)
    if renamed:
        logger.info("An earlier source has the same names, so those of this one open with %s", renamed[0])
    return found
