"""Telling whether some photos are of a source that an output knows, of one that was moved, or of a new one."""

import logging
import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, islice
from pathlib import PurePath

from nes_hf.captioning.jobs import Job
from nes_hf.captioning.ledger import KnownSource, Ledger
from nes_hf.captioning.old_books import is_old_source
from nes_hf.captioning.parts import PartFolder
from nes_hf.captioning.tasks import crc_of
from nes_hf.data.captions.records import Fail
from nes_hf.data.inputs import Input, PhotoSet
from nes_hf.data.outputs import Output
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)

SAMPLE = 32  # photos that are compared to recognise a source in a new place


def _named(photos: PhotoSet, prefix: str) -> PhotoSet:
    files = [photo._replace(file_name=posixpath.join(prefix, photo.file_name)) for photo in photos.files]
    return replace(photos, files=files, prefix=prefix if photos.stream else "")


@dataclass
class Sources:
    """Finds the sources of one command in the ledger of its output."""

    ledger: Ledger
    target: Output | PartFolder
    job: Job
    fail: Fail
    overwrite: bool = False

    def __post_init__(self) -> None:
        self.known = {source.number: source for source in self.ledger.sources()}
        self.taken = {source.prefix for source in self.known.values()}

    def _route(self, place: str) -> str:
        """The way from the output to a place, which stays the same when both are moved or copied together."""
        with suppress(ValueError):  # they are on different drives
            return os.path.relpath(place, self.target.path.resolve().parent) if os.path.isabs(place) else place
        return place

    def _is_gone(self, source: KnownSource) -> bool:
        """Nothing says that an address is gone, so what comes from another one is another source."""
        if source.shard is None and os.path.isabs(source.place):
            return not any(os.path.exists(source.path_of(name)) for name in self.ledger.parts_by_photo(source.number))
        path = source.place.rpartition("#")[0] or source.place
        is_unknown = not path or source.shard is None  # to version 0.2.0
        return is_unknown or (os.path.isabs(path) and not os.path.exists(path))

    def _has_moved(self, source: KnownSource, photos: PhotoSet) -> bool:
        """Whether it left its place, and the photos lie where it did from the output. Content may vouch for one."""
        is_gone, is_on_route = self._is_gone(source), source.route == self._route(photos.place)
        if is_gone == is_on_route or not (entries := self.ledger.entries_of(source.number)):
            return is_gone or is_on_route
        photos, shared, same = _named(photos, source.prefix), list[Input](), list[bool]()
        with suppress(NesError, OSError):  # the run will name what cannot be read
            found = islice(photos.photos(lambda *_: None), len(photos.files) or len(entries) + 1000)
            for photo in islice((photo for photo in found if photo.file_name in entries), SAMPLE):
                shared.append(photo)
                if (crc := entries[photo.file_name].crc) is not None:
                    same.append(crc == crc_of(photo))
        if same or not (shared and source.old):
            return 2 * sum(same) > len(same) if same else bool(shared)
        if (verdict := is_old_source(self.ledger, source, photos, shared, self.job)) is None and not self.overwrite:
            raise NesError(
                f"{self.target.path} is from version 0.2.0, which did not note whether its rows are of {photos.place}. "
                "If they are, pass --overwrite, which keeps a copy of them. If not, name another output."
            )
        return verdict is not False

    def _new(self, photos: PhotoSet, folders: set[str]) -> KnownSource:
        """Its names open with its folder's if another source has, or may come to have, the same."""
        prefix, folder = photos.prefix, PurePath(photos.place.removesuffix(photos.prefix.rstrip("/"))).name
        others = (f"{folder or 'source'}{f'-{number}' * (number > 1)}/{photos.prefix}" for number in count(1))
        while prefix in self.taken or prefix in folders:
            prefix = next(others)
        return KnownSource(len(self.known), photos.place, prefix, photos.shard, photos.is_folder)

    def _save(self, source: KnownSource, place: str) -> None:
        """Folders that were captioned by themselves move with the one that they lie in."""
        self.known[source.number] = source._replace(place=place, route=self._route(place))
        self.ledger.save_source(self.known[source.number])
        self.taken.add(source.prefix)
        for inner in list(self.known.values()) if source.is_folder and source.place != place else ():
            moved = place + inner.place.removeprefix(source.place)
            if inner.number != source.number and inner.place.startswith(source.place + os.sep) and os.path.isdir(moved):
                self._save(inner, moved)

    def _divide_files(self, source: KnownSource | None, photos: PhotoSet) -> dict[int, PhotoSet]:
        """A file stays with the source and the name under which it got its row, however it is given now."""
        real_folder = cache(os.path.realpath)

        def real(path: str) -> tuple[str, str]:
            return real_folder(os.path.dirname(path)), os.path.basename(path)

        of_files = (other for other in self.known.values() if other.shard is None)
        owners = {name: other for other in of_files for name in self.ledger.parts_by_photo(other.number)}
        first_names = {real(owner.path_of(name)): name for name, owner in owners.items()}
        source = source or self._new(photos, {name.partition("/")[0] + "/" for name in owners})
        groups: dict[int, dict[str, Input]] = {}
        for photo in _named(photos, source.prefix).files:
            is_taken = owners.get(photo.file_name, source) != source
            is_own = photo.file_name in owners and not is_taken
            if not is_own and (name := first_names.get(real(str(photo.photo)))):
                groups.setdefault(owners[name].number, {})[name] = photo._replace(file_name=name)
            elif is_taken:
                self.fail(photo.file_name, "A photo of another source has a row of that name. Rename this one.")
            else:
                groups.setdefault(source.number, {})[photo.file_name] = photo
        if source.number in groups and source.number not in self.known:
            folders = (photos.is_folder or other.is_folder for other in self.known.values() if other.shard is None)
            if any(folders) and isinstance(self.target, Output):
                raise NesError(
                    f"{self.target.path} was written with another folder. Name another file, or pass --overwrite."
                )
            self._save(source, photos.place)
        return {number: replace(photos, files=list(files.values())) for number, files in groups.items()}

    def recognise(self, sets: Sequence[PhotoSet]) -> dict[int, PhotoSet]:
        """Return the photos by their sources' numbers, under the names that their rows have."""
        if isinstance(self.target, Output) and self.target.needs_files:  # it lies among its photos, and moves with them
            return dict(enumerate(sets))
        by_place, earlier = {source.place: source for source in self.known.values()}, len(self.known)
        places, absent = {photos.place for photos in sets}, dict[str, list[KnownSource]]()
        for other in self.known.values():
            absent.setdefault(other.shard or "", []).extend([other] * (other.place not in places))
        found: dict[int, PhotoSet] = {}
        for photos in sets:
            others = sorted(
                absent.get(photos.shard or "", ()), key=lambda other: other.route != self._route(photos.place)
            )
            moved = (other for other in others if other.number not in found and self._has_moved(other, photos))
            # The books of version 0.2.0 held only a digest of the folder.
            if source := by_place.get(photos.place) or by_place.get(digest(photos.place)) or next(moved, None):
                self._save(source := source._replace(shard=photos.shard), photos.place)
            if photos.stream:
                self._save(source := source or self._new(photos, set()), photos.place)
                found[source.number] = _named(photos, source.prefix)
            else:
                found |= self._divide_files(source and self.known[source.number], photos)
        own = {photos.prefix for photos in sets}
        if renamed := [new.prefix for new in list(self.known.values())[earlier:] if new.prefix not in own]:
            logger.info("The output holds another source too, so the names of this one open with %s", renamed[0])
        return found
