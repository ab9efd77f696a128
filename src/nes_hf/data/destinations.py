"""Checking a destination before the work starts, and keeping what a user wrote there."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import name_beside, written_files

logger = logging.getLogger(__name__)


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written in."""
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise NesError(f"Cannot write in {folder}: {error.strerror}.") from error


def _refuse_inputs(replaced: Iterable[Path], inputs: Iterable[object]) -> None:
    targets = {path.resolve() for path in replaced}
    for name in inputs:
        if isinstance(name, str | Path) and Path(name).resolve() in targets:
            raise NesError(f"{name} is an input of this command, and its output would replace it. Name another output.")


def check_new_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse to write a file over a folder, over one of the command's `inputs` or, unless told, over any file."""
    check_writable(path.parent)
    _refuse_inputs([path], inputs)
    if path.is_dir():
        raise NesError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise NesError(f"{path} exists. Name another file, or pass --overwrite.")


def holds_files(folder: Path) -> bool:
    """Return whether a folder holds more than hidden files and a fresh volume's lost+found."""
    return folder.exists() and any(path.name[0] != "." and path.name != "lost+found" for path in folder.iterdir())


def check_new_folder(folder: Path, marker: str, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse a folder that holds anything, unless `marker` shows an earlier output of the kind that may be replaced."""
    check_writable(folder)
    written = written_files(folder)
    _refuse_inputs((folder / name for name in written), inputs)
    if holds_files(folder):
        if marker not in written:
            raise NesError(f"{folder} holds other files. Name a new or empty folder.")
        if not overwrite:
            raise NesError(f"{folder} exists. Name another folder, or pass --overwrite.")


def set_aside(path: Path, content: bytes, what: str) -> Path:
    """Keep what has to leave a file in a new `.bak` beside it, say so, and return that."""
    backups = (name_beside(path, f"{{}}.bak{number or ''}") for number in count())
    backup = next(backup for backup in backups if not backup.exists())
    backup.write_bytes(content)
    logger.warning("%s is kept in %s.", what, backup)
    return backup


@contextmanager
def sole_writer(path: Path, lock_file: Path) -> Iterator[None]:
    """Refuse a second command on one output for as long as the block runs. A killed process lets go by itself."""
    from filelock import FileLock, Timeout

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock_file).acquire(timeout=0)
    except Timeout:
        raise NesError(f"Another run is writing {path}. Wait for it to end, or name another output.") from None
    with held:
        yield


@contextmanager
def started_over(overwrite: bool) -> Iterator[None]:
    """Mark the work after an earlier output was discarded, which the same command would discard again."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        if overwrite:
            interruption.add_note("To continue, run it again without --overwrite, which would start over.")
        raise
