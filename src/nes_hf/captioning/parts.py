"""Doing a job into a folder with a part for each shard. A part appears whole, and a rerun does only those missing."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from nes_hf.captioning.jobs import Job
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.writing import Watch
from nes_hf.data.destinations import check_writable, holds_files, sole_writer, started_over
from nes_hf.data.inputs import Piece
from nes_hf.data.outputs import Row
from nes_hf.data.outputs.base import flat
from nes_hf.data.outputs.parquet_table import read_parquet, write_parquet
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest, read_json, replacing, write_json
from nes_hf.preparation.processes import Processes

NOTE = ".parts.json"
PART_FORMATS = ("parquet", "jsonl")


@dataclass
class Outcome:
    """What came of one shard: its rows, or None if it is damaged, and each failure with its reason."""

    name: str
    rows: list[Row] | None
    failures: list[tuple[str, str]] = field(default_factory=list)


def do_piece(job: Job, piece: Piece) -> Outcome:
    """Do a job on one shard."""
    outcome, damage = Outcome(piece.name, []), list[tuple[str, str]]()
    photos = piece.samples(lambda *failure: damage.append(failure))
    rows = [row for batch in job.batches(photos, lambda *failure: outcome.failures.append(failure)) for row in batch]
    return Outcome(piece.name, None, damage) if damage else Outcome(piece.name, rows, outcome.failures)


def names_parts(output: Path | None, format: str | None, ray: str | None) -> bool:
    """Return whether an output is a folder of parts, as one without an ending is."""
    is_folder = output is not None and (output.is_dir() or not output.suffix)
    if ray and not is_folder:
        raise NesError("--ray writes a part for each shard, so it needs a folder as --output.")
    return is_folder and bool(ray or format in (None, "parquet") or (output and output.is_dir()))


class Parts:
    """A folder of parts, with a hidden note of the job and the shards that they are of."""

    def __init__(self, folder: Path, format: str | None) -> None:
        if format not in (None, *PART_FORMATS):
            raise NesError(f"A folder of parts is written as {' or '.join(PART_FORMATS)}, not as {format}.")
        check_writable(folder)
        if holds_files(folder) and not (folder / NOTE).exists():
            raise NesError(f"{folder} holds other files. Name a new or empty folder.")
        self.folder, self.format = folder, format or "parquet"

    def path(self, name: str) -> Path:
        """Return the path of a shard's part."""
        return self.folder / f"{name.removesuffix('.parquet').replace('/', '--')}.{self.format}"

    def begin(self, identity: dict[str, str], pieces: Sequence[Piece], overwrite: bool) -> None:
        """Go on with the folder, unless its parts are of another job. A shard that has changed loses its part."""
        identity = identity | {"format": digest(self.format)}
        earlier = (
            read_json(self.folder / NOTE) if (self.folder / NOTE).exists() else {"identity": identity, "parts": {}}
        )
        written = {
            name: version for name, version in earlier["parts"].items() if (self.folder / Path(name).name).exists()
        }
        if (
            written
            and not overwrite
            and (changed := [key for key in identity if earlier["identity"].get(key) != identity[key]])
        ):
            raise NesError(
                f"{self.folder} was written with another {changed[0]}. Name another folder, or pass --overwrite."
            )
        versions = {self.path(piece.name).name: piece.version for piece in pieces}
        if strangers := [name for name in versions if name not in written and (self.folder / name).exists()]:
            raise NesError(f"{self.folder / strangers[0]} is in the way, and is no part of an earlier run. Move it.")
        for name in [name for name, version in written.items() if overwrite or versions.get(name, version) != version]:
            (self.folder / Path(name).name).unlink()
            del written[name]
        write_json(self.folder / NOTE, {"identity": identity, "parts": written | versions})

    def write(self, name: str, rows: list[Row]) -> None:
        """Write a shard's part, whole or not at all."""
        if self.format == "parquet":
            return write_parquet(self.path(name), rows)
        with replacing(self.path(name)) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")

    def read(self, name: str) -> list[Row]:
        """Return the rows of a shard's part."""
        path = self.path(name)
        return read_parquet(path) if self.format == "parquet" else list(map(json.loads, path.read_bytes().splitlines()))


def _outcomes(job: Job, pieces: Sequence[Piece], ray: str | None, workers: int | None) -> Iterator[Outcome]:
    if ray and pieces:
        from nes_hf.captioning.ray_workers import do_on_ray

        return do_on_ray(job, pieces, ray, workers)
    return (do_piece(job, piece) for piece in pieces)


def write_parts(
    job: Job,
    pieces: Sequence[Piece],
    parts: Parts,
    overwrite: bool,
    summary: Summary,
    ray: str | None = None,
    workers: int | None = None,
    watch: Watch | None = None,
) -> None:
    """Give a folder a part for each shard that lacks one: here, on the processes of `accelerate launch`, or on Ray."""
    processes = Processes()
    with ExitStack() as stack:
        with processes.main_first():
            if processes.is_main:
                stack.enter_context(sole_writer(parts.folder, parts.folder / ".lock"))
                parts.begin(job.identity(), pieces, overwrite)
        stack.enter_context(started_over(overwrite))
        own = [piece for number, piece in enumerate(pieces) if processes.owns(number)]
        missing = [piece for piece in own if not parts.path(piece.name).exists()]
        summary.parts_already_done, summary.doubtful_list = len(own) - len(missing), parts.folder
        for outcome in tqdm(_outcomes(job, missing, ray, workers), total=len(missing), unit="shard", disable=None):
            for failure in outcome.failures:
                summary.fail(*failure)
            if outcome.rows is not None:
                parts.write(outcome.name, flat(outcome.rows))
                summary.count(outcome.rows)
        processes.wait()
        for piece in pieces if watch and processes.is_main else ():
            if watch and parts.path(piece.name).exists():
                watch(parts.read(piece.name))
