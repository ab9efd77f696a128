"""Files that appear whole or not at all, and manifests that show when they were damaged later."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import NesError, loading

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LONGEST_NAME = 255  # bytes
LFS_POINTER = b"version https://git-lfs"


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
