"""Keeping one output and its ledger in step during a run: what is left to do, and what has been done."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nes_hf.captioning.books import Book, Run
from nes_hf.captioning.jobs import Job
from nes_hf.captioning.ledger import Ledger, open_ledger
from nes_hf.captioning.old_books import move_old_books
from nes_hf.captioning.parts import Parts
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.tasks import Result, Task
from nes_hf.data.destinations import sole_writer
from nes_hf.data.inputs import PhotoSet, is_excluded
from nes_hf.data.outputs import Output, Row
from nes_hf.data.outputs.base import columns_of
from nes_hf.modeling.errors import NesError


@contextmanager
def locked_ledger(target: Output | Parts, job: Job) -> Iterator[Ledger]:
    """Yield an output's ledger. No other command may write the output meanwhile."""
    with sole_writer(target.path, target.hidden_file("lock")), open_ledger(target.hidden_file("ledger")) as ledger:
        move_old_books(ledger, target, job.identity)
        yield ledger


class Keeper(ABC):
    """The bookkeeping of one run. It hands out tasks, takes their results, and says what became of each photo."""

    def __init__(self, path: Path, ledger: Ledger, job: Job, sets: Sequence[PhotoSet], summary: Summary) -> None:
        self.path, self.ledger, self.job, self.given, self.summary = path, ledger, job, sets, summary
        self.sets: dict[int, PhotoSet] = {}  # by their numbers in the ledger
        self.refresh = False
        self._damaged: set[int] = set()

    @cached_property
    def run(self) -> Run:
        """What decides this run's rows, which takes loading the model."""
        return Run(self.job.identity(), refresh=self.refresh)

    @abstractmethod
    def books(self) -> Iterator[Book]:
        """Yield the book of each file of the output."""

    @abstractmethod
    def plan(self) -> list[Task]:
        """Return the work that is left, or refuse an output that cannot be continued."""

    @abstractmethod
    def take(self, result: Result) -> None:
        """Enter a task's result."""

    @abstractmethod
    def rows(self) -> Iterator[list[Row]]:
        """Yield the rows of this run's photos, those of earlier runs too."""

    def flush(self) -> None:  # noqa: B027  (a part is written when its shard is done)
        """Write the rows that are waiting, before the run stops."""

    def finish(self) -> None:
        """End a run that has done all its tasks."""
        self.ledger.set_note("identity", self.run.identity)
        self.ledger.commit()

    def start_over(self) -> None:
        """Discard the output, but for copies of what the user wrote."""
        for book in self.books():
            book.start_over()
        self.ledger.clear()
        self.ledger.commit()

    def _continue_run(self, has_rows: bool) -> None:
        """Refuse to mix the rows of two runs, unless the earlier ones are being refreshed."""
        earlier = self.ledger.note("identity", {})
        changed = [name for name, value in self.run.identity.items() if earlier.get(name, value) != value]
        if not has_rows and not self.ledger.waiting_parts():
            self.ledger.clear()
        elif changed and not self.refresh:
            raise NesError(
                f"{self.path} was written with another {changed[0]}. Name another output, or pass "
                f"{'--refresh to renew all that you have not edited, or ' * self.job.can_refresh}"
                "--overwrite to start over."
            )

    def _stage(self, book: Book, result: Result, seen: set[str]) -> None:
        names = [entry.file_name for entry in result.entries]
        seen.update(names, result.done, (name for name, _ in result.failures))
        self.summary.take(result, self.sets[result.source])
        self.summary.changed += [
            entry.file_name
            for entry in result.entries
            if book.entries.get(entry.file_name, entry).crc not in (None, entry.crc)
        ]
        if result.damage:
            self._damaged.add(result.source)
        book.note_statuses(result.done)
        if result.entries:
            self.ledger.set_note("identity", self.run.identity)
            book.stage([replace(entry, run=self.run.name) for entry in result.entries])

    def _flush(self, book: Book) -> None:
        """A key that is new to the output becomes a column of all its files first."""
        if not book.waiting:
            return
        columns, rows = self.ledger.note("columns", []), (entry.row for entry in book.waiting.values() if entry.row)
        book.output.is_ours, book.output.columns = True, list(dict.fromkeys([*columns, *columns_of(rows)]))
        if new := book.output.columns[len(columns) :]:
            book.look()
            for output in self._outputs(book):
                output.is_ours, output.columns = True, book.output.columns
                output.add_columns(new)
            self.ledger.set_note("columns", book.output.columns)
        for name, reason in book.flush(self.run).items():
            self.summary.refuse(name, reason)

    def _outputs(self, book: Book) -> list[Output]:
        return [book.output]

    def _task(self, book: Book, source: int, photos: PhotoSet) -> Task:
        names = [photos.prefix + photo.file_name for photo in photos.files] or book.known_names()
        done = book.done(names, self.run)
        self.summary.kept += sum(one.is_kept for one in done.values())
        return Task(photos, done, book.part, source)

    def _gone(self, book: Book, seen: set[str]) -> list[str]:
        """The photos that have a row, but are no longer in their source."""

        def is_gone(name: str) -> bool:
            if book.output.needs_files:
                return not os.path.exists(book.output.root / name)
            source = book.entries[name].source if name in book.entries else None
            if source is None or source not in self.sets or source in self._damaged:
                return False
            photos = self.sets[source]
            if photos.stream:
                return not is_excluded(name, photos.exclude)
            return not os.path.exists(Path(photos.place, name.removeprefix(photos.prefix)))

        if gone := [name for name in book.known_names() if name not in seen and is_gone(name)]:
            book.look(gone)
        return sorted(name for name in gone if book.output.key(name) in book.present)
