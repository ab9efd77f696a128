"""A share of a job's work, and what comes of it. Workers do these, and touch neither the output nor its ledger."""

import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from nes_hf.captioning.jobs import Job
from nes_hf.captioning.ledger import LedgerEntry
from nes_hf.data.inputs import Input, PhotoSet
from nes_hf.features.processes import Processes
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import checksum


class Done(NamedTuple):
    """A photo that has its row: the photo's CRC-32 and status at the time, and whether the row stays even so."""

    crc: int | None
    status: list[int]
    is_kept: bool


@dataclass(frozen=True)
class Task:
    """Photos whose rows go to one part, with those that are done already."""

    photos: PhotoSet
    done: Mapping[str, Done] = field(default_factory=dict)
    part: str = ""
    source: int = 0
    share: tuple[int, int] = (0, 1)  # this worker takes every nth photo: its rank, and n


@dataclass
class Result:
    """What came of some of a task's photos."""

    part: str
    source: int
    entries: list[LedgerEntry] = field(default_factory=list)
    done: dict[str, list[int] | None] = field(default_factory=dict)  # with its new status, if only that has changed
    outdated: list[str] = field(default_factory=list)  # done, but only since the user edited its row
    failures: list[tuple[str, str]] = field(default_factory=list)
    is_last: bool = False
    damage: str = ""  # why the photos could not be read to their end


def status_of(photo: Input) -> list[int]:
    """Return what changes whenever a photo's file or its captions do, or nothing for a photo that is no file."""
    if isinstance(photo.photo, bytes):
        return []
    found, captions = photo.photo.stat(), "\n".join(photo.captions).encode()
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, *([zlib.crc32(captions)] if captions else [])]


def crc_of(photo: Input) -> int:
    """Return the CRC-32 of a photo and of the captions that are being checked."""
    content = zlib.crc32(photo.photo) if isinstance(photo.photo, bytes) else checksum(photo.photo)
    return zlib.crc32("\n".join(photo.captions).encode(), content)


def _new_entry(photo: Input, done: Done | None, result: Result) -> LedgerEntry | None:
    """A photo's entry, with its content as it is before it is read, or None once it is noted as done."""
    name, status = photo.file_name, status_of(photo)
    if done and (done.crc is None or (status and status == done.status)):
        result.done[name] = None
    elif (crc := crc_of(photo)) == (done and done.crc):
        result.done[name] = status or None
    elif done and done.is_kept:
        result.done[name] = None
        result.outdated.append(name)
    else:
        return LedgerEntry(name, None, source=result.source, crc=crc, status=status)
    return None


def do_task(job: Job, task: Task, batch_size: int | None = None) -> Iterator[Result]:
    """Do a job on a task's photos, and yield a result after each batch and at the end."""
    result, (rank, count) = Result(task.part, task.source), task.share
    started: dict[str, LedgerEntry | None] = {}

    def fail(file_name: str, reason: str) -> None:
        result.failures.append((file_name, reason))

    def missing() -> Iterator[Input]:
        try:
            for photo in islice(task.photos.photos(fail if not rank else lambda *_: None), rank, None, count):
                if (name := photo.file_name) in started:
                    fail(name, "An earlier photo has the same name.")
                    continue
                started[name] = LedgerEntry(name, None)
                with suppress(OSError):  # loading it will say what is wrong
                    started[name] = _new_entry(photo, task.done.get(name), result)
                if started[name]:
                    yield photo
        except NesError as error:
            result.damage = "" if rank else str(error)

    for rows in job.batches(missing(), fail, batch_size or job.batch_size):
        for row in rows:
            entry = started.get(row["file_name"]) or LedgerEntry(row["file_name"], None)
            result.entries.append(replace(entry, row=row, time=time.time()))
            started[entry.file_name] = None
        yield replace(result, damage="")
        result = Result(task.part, task.source, damage=result.damage)
    yield replace(result, is_last=True)


def do_tasks(job: Job, tasks: Iterable[Task]) -> Iterator[Result]:
    """Do the first process's tasks: alone, or with the others of `accelerate launch`, which all call this."""
    processes = Processes()
    if processes.count > 1:
        given = processes.gather(list(tasks))[0]
        if len(given) < processes.count and not any(task.part for task in given):
            tasks = [replace(task, share=(processes.rank, processes.count)) for task in given]
        else:
            tasks = given[processes.rank :: processes.count]
    own = (result for task in tasks for result in do_task(job, task))
    while results := list(filter(None, processes.gather(next(own, None)))):
        yield from results
