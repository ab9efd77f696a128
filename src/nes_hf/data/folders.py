"""Finding photos in folders."""

import logging
import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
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
            if ending in PICTURE_ENDINGS:
                if not name.startswith("._") and not stem.endswith(_TRAINING_AIDS):
                    yield Path(parent, name)
            elif os.path.islink(link := os.path.join(parent, name)) and not os.path.exists(link):
                logger.warning("The link %s is left out: what it leads to is not there.", link)


def photos_under(folder: Path) -> Iterator[Path]:
    """Yield the photos at any depth that are in a readable format, in a fixed order."""
    return (path for path in pictures_under(folder) if path.suffix.lower() not in UNREAD_ENDINGS)
