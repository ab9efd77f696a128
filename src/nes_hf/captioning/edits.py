"""The captions that a user has edited in an output, found by comparing it with its ledger."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from nes_hf.captioning.ledger import KnownSource, Ledger, LedgerEntry, read_ledger
from nes_hf.captioning.parts import PartFolder
from nes_hf.captioning.tasks import crc_of
from nes_hf.data.destinations import sole_writer
from nes_hf.data.folders import some
from nes_hf.data.inputs import Input, dataset_set, shard_sets
from nes_hf.data.outputs import OUTPUTS, Output, TextSidecars, XmpSidecars, choose_format
from nes_hf.data.outputs.base import flat
from nes_hf.data.outputs.sidecars import NOTE
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)

_SIDECAR_LEDGER = re.compile(r"\.sidecars(\.[\w-]+)?\.ledger")


class Edit(NamedTuple):
    """A photo, the caption that nes-hf wrote for it, what the user made of that, its `row` and its language."""

    photo: Input
    written: str
    edited: str
    row: str
    language: str = "en"


class Edits(NamedTuple):
    """An output's edited captions, and the rows that stand as nes-hf wrote them."""

    edited: list[Edit]
    unedited: set[str]


def _row_name(entry: LedgerEntry) -> str:
    """Another once the row is written anew."""
    return digest(entry.crc, entry.time)[:16]


def _captions(output: Output, entries: dict[str, LedgerEntry]) -> Iterator[tuple[LedgerEntry, str, str]]:
    """Each entry with its caption as written and as it is. A sidecar's has its tags, and any text of the user's."""
    output.is_ours, output.remedy = True, "Mend that, and teach again"
    present = output.read(entries)
    for name, entry in entries.items():
        if entry.row and "caption" in entry.row and (found := present.get(output.key(name))):
            written = entry.row[NOTE]["text"] if NOTE in entry.row else entry.row["caption"]
            edited = written if output.is_as_written(found, entry.row) else str(flat([found])[-1].get("caption") or "")
            yield entry, " ".join(written.split()), " ".join(edited.split())


def _photos(source: KnownSource, names: set[str], beside: Path) -> dict[str, Input]:
    """A source's photos of these names, also where it was moved together with the output."""
    moved = os.path.join(beside, source.route)
    if source.shard is None:
        places = (source._replace(place=place) for place in (source.place, moved))
        paths = ((name, Path(own.path_of(name))) for own in places for name in names)
        return {name: Input(name, path) for name, path in paths if path.is_file()}
    place, _, split = (moved if os.path.exists(moved) else source.place).partition("#")
    found = {}
    with suppress(NesError):  # its photos are then named as missing
        (photos,) = shard_sets([place], split or None) if source.shard else [dataset_set(place, split)]
        for photo in photos.photos(lambda *_: None):
            if (name := source.prefix + photo.file_name.removeprefix(photos.prefix)) in names:
                found[name] = photo._replace(file_name=name)
    return found


def _edits(
    ledger: Ledger, output: Output, part: str, unedited: set[str], lost: list[str]
) -> Iterator[tuple[float, Edit]]:
    sources, changed, photos = {source.number: source for source in ledger.sources()}, [], dict[str, Input]()
    for entry, written, edited in _captions(output, ledger.entries(part)):
        if edited == written:
            unedited.add(_row_name(entry))
        elif edited:
            changed.append((entry, written, edited))
    for number in {entry.source for entry, _, _ in changed}:
        names = {entry.file_name for entry, _, _ in changed if entry.source == number}
        if source := KnownSource(0, str(output.root)) if output.needs_files else sources.get(number or 0):
            beside = output.path.resolve().parents[bool(part)] if source.route else output.root
            photos |= _photos(source, names, beside)
    for entry, written, edited in changed:
        if (photo := photos.get(entry.file_name)) and entry.crc in (None, crc_of(photo)):
            yield entry.time, Edit(photo, written, edited, _row_name(entry), (entry.row or {}).get("language", "en"))
        else:
            lost.append(entry.file_name)


def _sidecars(folder: Path) -> Sequence[Output]:
    """Those of the folder, and of any folder above or below it."""
    ledgers = [*(path for above in folder.parents for path in above.glob(".sidecars*")), *folder.rglob(".sidecars*")]
    outputs: list[Output] = []
    for path in ledgers:
        if found := _SIDECAR_LEDGER.fullmatch(path.name):
            outputs.append(output := (XmpSidecars if found[1] == ".xmp" else TextSidecars)(path.parent, path.parent))
            output.configure(None if found[1] == ".xmp" else found[1], None, "", "")
    return outputs


def _targets(path: Path) -> Sequence[Output | PartFolder]:
    if not path.exists():
        raise NesError(f"{path} does not exist.")
    if not path.is_dir():
        return [OUTPUTS[choose_format(path, None)].open(path, [])]
    if (path / ".ledger").exists():
        return [PartFolder(path, None)]
    return [*_sidecars(path.resolve()), OUTPUTS["metadata"].open(path / "metadata.jsonl", [])]


def read_edits(output: str | Path) -> Edits:
    """Return the edited captions of a file of rows, a folder of parts, or a folder of photos with sidecars."""
    path, unedited, lost, found = Path(output), set[str](), list[str](), list[tuple[float, Edit]]()
    if not (targets := [target for target in _targets(path) if target.hidden_file("ledger").exists()]):
        raise NesError(
            f"There is no record of what `nes-hf caption` wrote to {path}, so its edits cannot be told. Give the "
            "output where it was written, beside its hidden ledger; for sidecars, the folder of photos."
        )
    for target in targets:
        lock = target.hidden_file("lock")
        with (
            sole_writer(target.path, lock) if os.access(lock.parent, os.W_OK) else nullcontext(),
            read_ledger(target.hidden_file("ledger")) as ledger,
        ):
            parts = [part.name for part in ledger.parts()]
            outputs = {"": target} if isinstance(target, Output) else {part: target.output(part) for part in parts}
            edits = [edit for part, own in outputs.items() for edit in _edits(ledger, own, part, unedited, lost)]
        is_above = target.path in path.resolve().parents
        found += [one for one in edits if not is_above or Path(str(one[1].photo.photo)).is_relative_to(path.resolve())]
    if lost and not found:
        raise NesError(
            f"The photos of the edited captions have moved or changed: {some(lost)}. If their folder was moved, run "
            "`nes-hf caption` on it with this output first."
        )
    if lost:
        logger.warning("%d corrected photos are gone or have changed, and are left out: %s.", len(lost), some(lost))
    latest = {edit.photo.photo: edit for _, edit in sorted(found, key=lambda timed: timed[0])}
    return Edits(list(latest.values()), unedited)
