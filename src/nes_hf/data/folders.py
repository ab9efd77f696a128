"""Finding photos in folders."""

import logging
import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

from nes_hf.modeling.errors import NesError, printable
from nes_hf.modeling.photos import EXTRA_READERS, HEIC_ENDINGS, PHOTO_ENDINGS

logger = logging.getLogger(__name__)

_EXTRA_ENDINGS = (*EXTRA_READERS, ".jp2")
UNREAD_ENDINGS = tuple(  # JPEG 2000 and, without the extra `raw`, camera RAW and JPEG XL
    ending for ending in _EXTRA_ENDINGS if ending not in EXTRA_READERS or not find_spec(EXTRA_READERS[ending])
)
PICTURE_ENDINGS = PHOTO_ENDINGS + HEIC_ENDINGS + _EXTRA_ENDINGS
_SYSTEM_FOLDERS = (  # thumbnails, recycle bins and snapshots of Synology, QNAP, Windows, macOS and Linux
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "$recycle.bin", "recycler"),
    *("system volume information", "__macosx", "lost+found"),
)
_LIBRARY_ENDINGS = (  # of Apple's applications, Lightroom and Capture One
    *(".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".migratedaplibrary", ".apvault"),
    *(".imovielibrary", ".fcpbundle", ".lrdata", ".lrlibrary", ".lrcat-data", ".cocatalog"),
)
_LIBRARY_NAMES = ("iphoto library", "ipod photo cache", "photo booth library", ".picasaoriginals", ".dtrash")
_CACHES = (("captureone", "cache"), (".cache", "darktable"), (".cache", "thumbnails"), (".cache", "shotwell"))
_TRAINING_AIDS = ("-masklabel", "-condlabel")  # OneTrainer's masks and conditioning images


def some(names: Sequence[object]) -> str:
    """Return the first few names, for a message."""
    return ", ".join(map(printable, names[:5])) + (", ..." if len(names) > 5 else "")


def _library_around(path: Path) -> Path | None:
    """The application's own folder that a path is or lies in, by its name or by where its links lead."""
    for whole in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        for folder in (*reversed(whole.parents), whole):
            name = folder.name.lower()
            is_cache = (folder.parent.name.lower(), name) in _CACHES
            if is_cache or name in _LIBRARY_NAMES or name.endswith(_LIBRARY_ENDINGS):
                return folder
    return None


def refuse_inside_library(path: Path) -> None:
    """Refuse a path in an application's own library or preview folder, which only that application may touch."""
    if library := _library_around(path):
        place = "is" if library.name == path.name else f"lies in {library.name}, which is"
        raise NesError(
            f"{path} {place} an application's own library or preview folder. "
            "Export the photos from the application first, and use the exported ones."
        )


def picture_paths(folder: Path) -> Iterator[str]:
    """Yield the pictures at any depth, readable or not, in a fixed order. A linked folder is followed, once."""

    def is_an_applications(path: Path) -> bool:
        if library := _library_around(path):
            logger.warning("%s is left out: it is an application's own. Export its photos to use them.", path)
        return bool(library)

    def is_new(path: Path) -> bool:
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FOLDERS or is_an_applications(path):
            return False
        target = path.resolve()
        if path.is_symlink() and (target.is_relative_to(top) or top.is_relative_to(target) or target in visited):
            logger.warning("The link %s is left out: it leads to a folder that is read already.", path)
            return False
        is_first = target not in visited
        visited.add(target)
        return is_first

    refuse_inside_library(folder)
    top, visited = folder.resolve(), set[Path]()
    waiting = [str(folder)]
    while waiting:  # as os.walk does, but with the entries, which know a link without a further call
        try:
            entries = sorted(os.scandir(waiting.pop()), key=attrgetter("name"))
        except OSError as error:
            raise NesError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error
        inner = {
            entry.path: None for entry in entries if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
        }
        waiting += reversed([path for path in inner if is_new(Path(path))])
        for entry in entries:
            path, (stem, dot, ending) = entry.path, entry.name.lower().rpartition(".")
            if path in inner:
                continue
            if stem and dot + ending in PICTURE_ENDINGS:
                is_aid = stem.startswith("._") or stem.endswith(_TRAINING_AIDS)
                if not is_aid and not (entry.is_symlink() and is_an_applications(Path(path))):
                    yield path
            elif entry.is_symlink() and not os.path.exists(path):
                logger.warning("The link %s is left out: what it leads to is not there.", path)


def pictures_under(folder: Path) -> Iterator[Path]:
    """Yield those pictures as `Path`s, which take longer to make than the folder does to list."""
    return map(Path, picture_paths(folder))


def warn_of_unread(paths: Sequence[str | Path]) -> None:
    """Name any pictures that are left out for their format."""
    if paths:
        message = '%d files are left out: %s. RAW and JPEG XL need pip install ".[raw]", and JPEG 2000 is not read.'
        logger.warning(message, len(paths), some(paths))


def photos_under(folder: Path) -> Iterator[Path]:
    """Yield the photos at any depth that are in a readable format, in a fixed order."""
    return (path for path in pictures_under(folder) if path.suffix.lower() not in UNREAD_ENDINGS)
