"""Saving into a folder that may hold other things: only what an earlier save wrote is replaced or removed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import NesError
from .storage import MANIFEST, apply_umask, checksum, read_json, write_json
from .switching import DRAFT, WORK, clear_up, files_in, locked, settle, switch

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
