"""Finding photos in folders."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from nes_hf.modeling.errors import NesError, printable
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS

logger = logging.getLogger(__name__)

UNREAD_ENDINGS = (  # camera RAW, JPEG XL and JPEG 2000
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl", ".pef"),
    *(".srw", ".x3f", ".3fr", ".iiq", ".raw", ".jxl", ".jp2"),
)
_SYSTEM_FOLDERS = (  # thumbnails, recycle bins and snapshots of Synology, QNAP, Windows, macOS and Linux
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "$recycle.bin", "recycler"),
    *("system volume information", "__macosx", "lost+found"),
)
_TRAINING_AIDS = ("-masklabel", "-condlabel")  # OneTrainer's masks and conditioning images


def some(names: Sequence[object]) -> str:
    """Return the first few names, for a message."""
    return ", ".join(map(printable, names[:5])) + (", ..." if len(names) > 5 else "")


def pictures_under(folder: Path) -> Iterator[Path]:
    """Yield the pictures at any depth, readable or not, in a fixed order. A linked folder is followed, once."""

    def refuse(error: OSError) -> None:
        raise NesError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    def is_new(path: Path) -> bool:
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FOLDERS:
            return False
        target = path.resolve()
        if path.is_symlink() and (target.is_relative_to(top) or top.is_relative_to(target) or target in visited):
            logger.warning("The link %s is left out: it leads to a folder that is read already.", path)
            return False
        return target not in visited and not visited.add(target)  # type: ignore[func-returns-value]

    top, visited = folder.resolve(), set[Path]()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in sorted(folders) if is_new(Path(parent, name))]
        for name in sorted(files):
            stem, ending = os.path.splitext(name.lower())
            if ending in PHOTO_ENDINGS + HEIC_ENDINGS + UNREAD_ENDINGS:
                if not name.startswith("._") and not stem.endswith(_TRAINING_AIDS):
                    yield Path(parent, name)
            elif os.path.islink(link := os.path.join(parent, name)) and not os.path.exists(link):
                logger.warning("The link %s is left out: what it leads to is not there.", link)


def photos_under(folder: Path) -> Iterator[Path]:
    """Yield the photos at any depth that are in a readable format, in a fixed order."""
    return (path for path in pictures_under(folder) if path.suffix.lower() not in UNREAD_ENDINGS)
