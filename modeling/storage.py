"""Files and folders that appear whole or not at all, and manifests that show when they were damaged later.

A save replaces only what an earlier save wrote, and a reader finds all the old files or all the new ones.
The folder itself cannot be swapped: it may be a mount point, or hold other files. So each file first becomes a symbolic
link through `current`, which leads to the old files. One rename turns `current` to the draft, and then each link is
replaced by its file. On a volume without links, the whole draft is marked as ready and its files are moved one by one.
"""

import errno
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .errors import NesError, loading

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LONGEST_NAME = 255  # bytes
LFS_POINTER = b"version https://git-lfs"

WORK = ".nes-hf-save"  # inside the folder, which may be the only place that the user can write to
DRAFT, OLD, CURRENT, READY, GONE = "new", "old", "current", "ready", "gone.json"
FIRST = "config.json"  # transformers reads it before any code of ours can finish a save

WRITTEN_LIST = ".written.json"  # the CRC-32 of each file that nes-hf wrote in the folder
ATTRIBUTES = ".gitattributes"
USERS_MAY_EDIT = ("README.md", ATTRIBUTES)
NO_CONVERSION = "# Checksums guard these files, so git must not change their line endings.\n* -text\n"
# A checkpoint without that list holds these modules, which its manifest does not list.
_UNLISTED_MODULES = (
    "aligned_encoder beams checkpoint clip_encoder confidence configuration_nes constraints datastore decoder "
    "describing detection devices encoders entities errors int8 modeling_nes ngrams objects parts photos pipeline_nes "
    "prefix processing_nes products selection storage suppression terms"
)


def digest(*parts: Any) -> str:
    """Return a short name for some content: bytes, or anything that JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode())
    return hashed.hexdigest()[:32]


def is_litter(name: str) -> bool:
    """Return whether a file manager left this file, unasked."""
    return name.lower() in ("desktop.ini", "thumbs.db", "ehthumbs.db", "icon\r")


def files_under(folder: Path, litter: bool = False) -> list[Path]:
    """Return the files at any depth, hidden ones aside, in an order that is the same on every system."""
    paths = (path for path in folder.rglob("*") if path.is_file() and (litter or not is_litter(path.name)))
    visible = (path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    return sorted(visible, key=lambda path: path.parts)


def copy_files(source: Path, target: Path) -> None:
    """Copy the files that `files_under` finds, and so those that a folder's digest covers."""
    for path in files_under(source):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def checksum(path: Path) -> int:
    """Return a file's CRC-32."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def folder_digests(folder: Path) -> list[str]:
    """Return a folder's digest, then those that stored data may hold: with litter, or in Windows' order."""
    sums = [(path.relative_to(folder).as_posix(), checksum(path)) for path in files_under(folder, litter=True)]
    listings = [[entry for entry in sums if not is_litter(Path(entry[0]).name)], sums]
    listings += [sorted(listing, key=lambda entry: entry[0].lower().split("/")) for listing in listings]
    return list(dict.fromkeys(map(digest, listings)))


def folder_digest(folder: Path) -> str:
    """Return a short name for the content of a folder."""
    return folder_digests(folder)[0]


def name_beside(path: Path, template: str) -> Path:
    """Return the path beside this one with its name put into `template`, shortened if no file system would hold it."""
    fits = len(os.fsencode(template.format(path.name))) <= LONGEST_NAME
    return path.with_name(template.format(path.name if fits else f"{path.name[:40]}-{digest(os.fsencode(path.name))}"))


def apply_umask(folder: Path) -> None:
    """Give a new folder's files the mode of any new file; safetensors makes its own readable by their owner alone."""
    (probe := folder / ".mode").touch()
    for path in folder.rglob("*"):
        if path.is_file():
            with suppress(OSError):  # some network and FAT volumes have no modes
                shutil.copymode(probe, path)
    probe.unlink()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or folder, which takes the place of `path` once the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (name_beside(path, ".{}." + ending) for ending in ("draft", "old"))
    _remove(draft)
    try:
        yield draft
        if path.is_dir():
            _remove(old)
            path.rename(old)
        elif path.exists():
            with suppress(OSError):
                shutil.copymode(path, draft)
        os.replace(draft, path)
        _remove(old)
    finally:
        _remove(draft)


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file, whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")


def read_json(path: Path) -> Any:
    """Return the value of a JSON file of ours."""
    with loading(str(path)):
        return json.loads(path.read_bytes())


def check_version(version: Any, what: Any) -> None:
    """Refuse a format version that is missing, or newer than this code."""
    if not isinstance(version, int):
        raise NesError(f"{what} is damaged: it has no format version.")
    if version > FORMAT_VERSION:
        raise NesError(
            f"{what} has format version {version}, but this nes-hf reads up to {FORMAT_VERSION}. Upgrade it."
        )


def write_manifest(folder: Path, kind: str, files: Iterable[Path], **facts: Any) -> None:
    """Write a folder's manifest, with the checksums of `files`."""
    sums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    write_json(folder / MANIFEST, {"kind": kind, "format_version": FORMAT_VERSION, **facts, "files": sums})


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    """Return a stored folder's manifest, once its kind and version are known to be readable."""
    if not (folder / MANIFEST).is_file():
        raise NesError(f"{folder} is not a complete {kind}: it has no {MANIFEST}.")
    manifest = read_json(folder / MANIFEST)
    check_version(manifest.get("format_version"), folder)
    if manifest.get("kind") != kind:
        raise NesError(f"{folder} is not a {kind}: it holds a {manifest.get('kind')}.")
    if any(
        Path(name).anchor or ".." in Path(name).parts for name in [*manifest["files"], *manifest.get("editable", ())]
    ):
        raise NesError(f"{folder} is damaged: its manifest lists files outside it.")
    return manifest


def _damage(path: Path, expected: int) -> str:
    content = path.read_bytes() if path.is_file() and path.stat().st_size < 1 << 28 else b""
    if content.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    if content and zlib.crc32(content.replace(b"\r\n", b"\n")) == expected:
        return "had its line endings changed. Clone it again with `git clone --config core.autocrlf=false`."
    return "is missing or damaged. Copy, download or build it again."


def verify_files(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuse a folder that lacks a file of its manifest, or whose checksums differ."""
    for name in manifest.get("editable", ()):
        if not (folder / name).is_file():
            raise NesError(f"{folder / name} {_damage(folder / name, 0)}")
    for name, expected in manifest["files"].items():
        if is_litter(Path(name).name):
            continue
        if not (folder / name).is_file() or checksum(folder / name) != expected:
            raise NesError(f"{folder / name} {_damage(folder / name, expected)}")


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


def _remove_file(folder: Path, name: str) -> None:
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
                _remove_file(folder, name)
        shutil.rmtree(work / READY)
    for name in {*files_in(work / OLD), *files_in(work / DRAFT)}:
        if (path := folder / name).is_symlink() and path.readlink() == Path(_link_text(folder, name)):
            if path.exists():
                os.replace(work / CURRENT / name, path)
            else:
                _remove_file(folder, name)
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


def _listed_files(folder: Path) -> list[str]:
    """What a folder without that list says of itself."""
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
    written = (
        dict.fromkeys(_listed_files(folder))
        if not (folder / WRITTEN_LIST).is_file()
        else read_json(folder / WRITTEN_LIST)
    )
    inside = folder.resolve()
    return {name: crc for name, crc in written.items() if (folder / name).parent.resolve().is_relative_to(inside)}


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
    found = [name for name in files_in(draft) if name not in kept and Path(name).name != WRITTEN_LIST]
    check_replaceable(folder, (name for name in found if Path(name).name != ATTRIBUTES))
    old = written_files(folder).keys() - kept
    new = {name: checksum(draft / name) for name in found if name in old or not (folder / name).exists()}
    for name in set(files_in(draft)) - new.keys():
        (draft / name).unlink()
    write_json(draft / WRITTEN_LIST, new)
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
