"""Telling which ids and file names mean the same photo."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Generic, TypeVar

from nes_hf.modeling.errors import without_login
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS
from nes_hf.modeling.storage import digest

Value = TypeVar("Value")

PHOTO_ENDING = re.compile(rf"\.({'|'.join(ending[1:] for ending in PHOTO_ENDINGS + HEIC_ENDINGS)})$", re.IGNORECASE)
_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{1,100})(?:\.0)?")
_COCO_PATH = re.compile(r"(?:^|/)(?:COCO_[a-z]+\d{4}_\d+|(?:(?:train|val|test|unlabeled)\d{4}|images)/\d{12})$")


class WholeName(str):
    """A file name that is its own key, because another photo has the short one: `1.png` beside `1.jpg`."""


def composed(text: str) -> str:
    """Return text with each accent joined to its letter. macOS saves names with the two apart."""
    return unicodedata.normalize("NFC", text)


def spellings(name: str) -> list[str]:
    """Return a name as it is, and as it would be with its accents joined or apart."""
    return list(dict.fromkeys((name, composed(name), unicodedata.normalize("NFD", name))))


def _without_secrets(name: str) -> str:
    """Keys are stored and published. An address's query may be a signature, or all that tells its photo apart."""
    public, query = without_login(name), name.partition("?")[2]
    return f"{public}#{digest(query)[:12]}" if query and "?" not in public else public


def _tidy_path(name: object) -> str:
    path = PurePosixPath(composed(_without_secrets(str(name).strip())).replace("\\", "/")).as_posix()
    return PHOTO_ENDING.sub(lambda ending: ending[0].lower(), path)


def image_key(name: object) -> str:
    """Return one key for 42, "000000000042.jpg" and "val2014/COCO_val2014_000000000042.jpg", but not "cats/42.jpg"."""
    if isinstance(name, WholeName | int):
        return str(name)
    stem = PHOTO_ENDING.sub("", _tidy_path(name))
    folder, slash, last = stem.rpartition("/")
    if not (number := _NUMBER.fullmatch(last)):
        return stem
    return ("" if _COCO_PATH.search(stem) else folder + slash) + str(int(number[1]))


class DistinctNames:
    """Gives the file names of one collection ids that differ whenever the photos do."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def clash(self, file_name: str) -> WholeName | None:
        """Return the whole name if an earlier photo has this one's key, and otherwise None."""
        path = _tidy_path(file_name)
        first = self._first.setdefault(image_key(path), path)
        same = first.rpartition("/")[2] == path.rpartition("/")[2] or not all(map(PHOTO_ENDING.search, (first, path)))
        return None if same else WholeName(path)


def _tails(key: str) -> list[str]:
    parts = key.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class NameIndex(Generic[Value]):
    """Finds a photo by a name that may have more or fewer leading folders. A name that fits several finds none."""

    def __init__(self, named: Iterable[tuple[object, Value]]) -> None:
        self._exact: dict[str, Value] = {}
        self._whole: dict[str, list[tuple[str, Value]]] = defaultdict(list)
        self._ending_in: dict[str, list[tuple[str, Value]]] = defaultdict(list)
        for name, value in named:
            path = _tidy_path(name)
            self._exact[path] = value
            self._whole[image_key(path)].append((path, value))
            for tail in _tails(image_key(path))[1:]:
                self._ending_in[tail].append((path, value))
        self._one_folder = len({key.rpartition("/")[0] for key in self._whole}) == 1

    def find(self, name: object) -> Value | None:
        """Return the value of the one photo that the name can mean."""
        path = _tidy_path(name)
        if path in self._exact:
            return self._exact[path]
        key, *shorter = tails = _tails(image_key(path))
        tiers = [self._whole.get(key), self._ending_in.get(key), *map(self._whole.get, shorter)]
        if self._one_folder and not tails[-1].isdecimal():  # then the folder's name tells no photo from another
            tiers.append(self._ending_in.get(tails[-1]))
        found = next(filter(None, tiers), [])
        if len(found) > 1:
            found = [entry for entry in found if entry[0].rpartition("/")[2] == path.rpartition("/")[2]]
        return found[0][1] if len(found) == 1 else None
