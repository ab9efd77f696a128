"""Replacing many files of a folder at once, so that a reader finds all the old ones or all the new ones.

The folder itself cannot be swapped: it may be a mount point, or hold other files. So each file first becomes a symbolic
link through `current`, which leads to the old files. One rename turns `current` to the draft, and then each link is
replaced by its file. On a volume without links, the whole draft is marked as ready and its files are moved one by one.
"""

import errno
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import NesError
from .storage import read_json, write_json

WORK = ".nes-hf-save"  # inside the folder, which may be the only place that the user can write to
DRAFT, OLD, CURRENT, READY, GONE = "new", "old", "current", "ready", "gone.json"
FIRST = "config.json"  # transformers reads it before any code of ours can finish a save


@contextmanager
def locked(folder: Path, purpose: str = "save", wait: bool = True) -> Iterator[None]:
    """Keep other processes from doing the same in a folder. A killed process lets go by itself."""
    is_new, path = not folder.exists(), folder / f".nes-hf-{purpose}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path).acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise NesError(f"Another run is writing {folder}. Wait for it to end, or name another output.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
                if is_new:
                    folder.rmdir()  # if nothing was saved


def files_in(folder: Path) -> list[str]:
    """Return the names of a folder's files at any depth, hidden ones too."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, target)


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    for parent in Path(name).parents[:-1]:
        with suppress(OSError):
            (folder / parent).rmdir()


def _link_text(folder: Path, name: str) -> str:
    return os.path.relpath(folder.resolve() / WORK / CURRENT / name, (folder / name).parent.resolve())


def switch(folder: Path, gone: Collection[str]) -> None:
    """Have the draft's files take effect in a locked folder, and those that are `gone` vanish. `settle` follows."""
    work = folder / WORK
    names = [*files_in(work / DRAFT), *(name for name in gone if (folder / name).is_file())]
    try:
        for name in (name for name in names if (folder / name).is_file()):
            (work / OLD / name).parent.mkdir(parents=True, exist_ok=True)
            os.link((folder / name).resolve(), work / OLD / name)
        os.symlink(OLD, work / CURRENT, target_is_directory=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        write_json(work / GONE, sorted(gone))
        os.replace(work / DRAFT, work / READY)
        return
    for name in names:
        os.symlink(_link_text(folder, name), work / "link")
        _move(work / "link", folder / name)
    os.symlink(DRAFT, work / "link", target_is_directory=True)
    os.replace(work / "link", work / CURRENT)


def settle(folder: Path) -> None:
    """Leave plain files in a locked folder: those of a save that took effect, and otherwise the earlier ones."""
    work, inside = folder / WORK, folder.resolve()
    if work.is_symlink() or not work.is_dir():
        return

    def is_inside(path: Path) -> bool:
        return path.parent.resolve().is_relative_to(inside)

    if (work / READY).is_dir():
        for name in sorted(files_in(work / READY), key=lambda name: name != FIRST):
            if is_inside(work / READY / name) and is_inside(folder / name):
                _move(work / READY / name, folder / name)
        for name in read_json(work / GONE):
            if is_inside(folder / name):
                _remove(folder, name)
        shutil.rmtree(work / READY)
    for name in {*files_in(work / OLD), *files_in(work / DRAFT)}:
        if (path := folder / name).is_symlink() and path.readlink() == Path(_link_text(folder, name)):
            if path.exists():
                os.replace(work / CURRENT / name, path)
            else:
                _remove(folder, name)
    shutil.rmtree(work)


def clear_up(folder: Path) -> None:
    """Settle what a killed save left in a folder, unless a save is running there or the folder is read-only."""
    with suppress(NesError, OSError):
        if (folder / WORK).is_dir():
            with locked(folder, wait=False):
                settle(folder)


def mend_if_torn(folder: Path) -> None:
    """Finish a save that was killed while it moved its files, on a volume without links."""
    if (folder / WORK / READY).is_dir() and not (folder / WORK / READY / FIRST).exists():
        with locked(folder):
            settle(folder)
