"""Saving into a folder: only what an earlier save wrote is replaced, and a reader finds all old files or all new.

The folder itself cannot be swapped: it may be a mount point, or hold other files. So each file first becomes a symbolic
link through `current`, which leads to the old files. One rename turns `current` to the draft, and then each link is
replaced by its file. On a volume without links, the whole draft is marked as ready and its files are moved one by one.
"""

import errno
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import NesError
from .storage import MANIFEST, apply_umask, checksum, read_json, write_json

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


LEDGER = ".written.json"  # the CRC-32 of each file that nes-hf wrote in the folder
ATTRIBUTES = ".gitattributes"
USERS_MAY_EDIT = ("README.md", ATTRIBUTES)
NO_CONVERSION = "# Checksums guard these files, so git must not change their line endings.\n* -text\n"
# A checkpoint without a ledger holds these modules, which its manifest does not list.
_UNLISTED_MODULES = (
    "aligned_encoder beams checkpoint clip_encoder confidence configuration_nes constraints datastore decoder "
    "describing detection devices encoders entities errors int8 modeling_nes ngrams objects parts photos pipeline_nes "
    "prefix processing_nes products selection storage suppression terms"
)


def _listed_files(folder: Path) -> list[str]:
    """What a folder without a ledger says of itself."""
    with suppress(NesError, LookupError, TypeError):
        manifest = read_json(folder / MANIFEST)
        code = [f"{name}.py" for name in _UNLISTED_MODULES.split()] if manifest["kind"] == "checkpoint" else []
        return [MANIFEST, *manifest["files"], *manifest.get("editable", ()), *code]
    if (folder / "aligned.json").is_file():
        towers = [path for role in ("photo", "text") for path in (folder / role).rglob("*") if path.is_file()]
        local = read_json(folder / "aligned.json").get("towers", {}).values()
        copied = [
            name for path in towers if f"./{(name := path.relative_to(folder).as_posix()).split('/')[0]}" in local
        ]
        return ["aligned.json", "head.safetensors", "folds.safetensors", *copied]
    return []


def written_files(folder: Path) -> dict[str, int | None]:
    """Return the files that nes-hf wrote in the folder, each with its checksum where that was noted."""
    clear_up(folder)  # or a killed save's links would pass for the user's files
    written = dict.fromkeys(_listed_files(folder)) if not (folder / LEDGER).is_file() else read_json(folder / LEDGER)
    inside = folder.resolve()
    return {name: crc for name, crc in written.items() if (folder / name).parent.resolve().is_relative_to(inside)}


def adopt_files(folder: Path, patterns: Iterable[str]) -> None:
    """Start the ledger of a folder whose files of these names are known to be an earlier output."""
    write_json(folder / LEDGER, dict.fromkeys(path.name for pattern in patterns for path in folder.glob(pattern)))


def is_user_edited(folder: Path, name: str) -> bool:
    """Return whether the folder holds a file of this name that the user wrote or edited."""
    return (folder / name).is_file() and written_files(folder).get(name) != checksum(folder / name)


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse if writing these files would replace one that nes-hf did not write."""
    written = written_files(folder)
    for name in names:
        blocked = [parent for parent in Path(name).parents if (folder / parent).is_file()]
        if blocked or (folder / name).is_dir() or (name not in written and os.path.lexists(folder / name)):
            path = folder / (blocked[0] if blocked else name)
            raise NesError(
                f"{path} is in the way, and is no part of an earlier output here. Move it, or name another folder."
            )


def _move_into(draft: Path, folder: Path) -> None:
    """Put a draft's files in the place of those written before, except where the user's own are to stay."""
    apply_umask(draft)
    kept = [name for name in USERS_MAY_EDIT if is_user_edited(folder, name)]
    found = [name for name in files_in(draft) if name not in kept and Path(name).name != LEDGER]
    check_replaceable(folder, (name for name in found if Path(name).name != ATTRIBUTES))
    old = written_files(folder).keys() - kept
    new = {name: checksum(draft / name) for name in found if name in old or not (folder / name).exists()}
    for name in set(files_in(draft)) - new.keys():
        (draft / name).unlink()
    write_json(draft / LEDGER, new)
    switch(folder, gone=old - new.keys())


@contextmanager
def saving_into(folder: Path) -> Iterator[Path]:
    """Yield an empty draft folder, whose files all take effect in `folder` at once when the block succeeds."""
    with locked(folder):
        settle(folder)
        try:
            (draft := folder / WORK / DRAFT).mkdir(parents=True)
            yield draft
            _move_into(draft, folder)
        finally:
            settle(folder)
