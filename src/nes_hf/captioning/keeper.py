"""Keeping one output and its ledger in step during a run: what is left to do, and what has been done."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from nes_hf.captioning.books import Book, Run, State
from nes_hf.captioning.jobs import Job
from nes_hf.captioning.ledger import Ledger, Part, open_ledger
from nes_hf.captioning.old_books import move_old_books
from nes_hf.captioning.parts import PartFolder
from nes_hf.captioning.sources import Sources
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.tasks import Result, Task
from nes_hf.data.destinations import sole_writer
from nes_hf.data.inputs import PhotoSet, is_excluded
from nes_hf.data.outputs import Output, Row, Sidecars
from nes_hf.data.outputs.base import columns_of, flat
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest


@contextmanager
def locked_ledger(target: Output | PartFolder, job: Job) -> Iterator[Ledger]:
    """Yield an output's ledger. No other command may write the output meanwhile."""
    with sole_writer(target.path, target.hidden_file("lock")), open_ledger(target.hidden_file("ledger")) as ledger:
        move_old_books(ledger, target, job.identity)
        yield ledger


@dataclass
class Keeper:
    """The bookkeeping of one run, which hands out tasks and takes their results. One file counts as the part ""."""

    target: Output | PartFolder
    ledger: Ledger
    job: Job
    given: Sequence[PhotoSet]
    summary: Summary
    refresh: bool = False

    def __post_init__(self) -> None:
        self.sets: dict[int, PhotoSet] = {}  # by their numbers in the ledger
        self._books: dict[str, Book] = {}  # of the parts that are being worked on, so that memory does not grow
        self._damaged: set[int] = set()

    @cached_property
    def run(self) -> Run:
        """What decides this run's rows, which takes loading the model."""
        return Run(
            self.job.identity(), self.target.existing if isinstance(self.target, Sidecars) else None, self.refresh
        )

    def _outputs(self) -> list[Output]:
        target = self.target
        return (
            [target.output(part.name) for part in self.ledger.parts()] if isinstance(target, PartFolder) else [target]
        )

    def _book(self, part: str = "") -> Book:
        if isinstance(self.target, PartFolder):
            return self._books.get(part) or Book(self.ledger, self.target.output(part), part)
        if not self._books:
            self._books[""] = Book(self.ledger, self.target, "", [photo.file_name for photo in self.given[0].files])
        return self._books[""]

    def _recognise(self, overwrite: bool = False) -> None:
        self.sources = Sources(self.ledger, self.target, self.job, self.summary.fail, overwrite)
        self.sets = self.sources.recognise(self.given)

    def start_over(self) -> None:
        """Discard the file, or this run's photos' rows in the parts. What the user wrote is kept aside."""
        if isinstance(self.target, Output):
            self._book().start_over()
            self._books.clear()
            self.ledger.clear()
            return self.ledger.commit()
        self._recognise(overwrite=True)
        given = {photo.file_name for photos in self.sets.values() for photo in photos.files}
        for part in (part for part in self.ledger.parts() if part.source in self.sets):
            book, source = self._book(part.name), self.sources.known[part.source]
            if given and any(os.path.exists(source.path_of(name)) for name in book.entries.keys() - given):
                book.look()
                book.take_out(given & book.entries.keys())
            else:
                book.start_over()
                self.ledger.forget_part(part.name)
        self.ledger.set_note("identity", self.run.identity)
        return self.ledger.commit()

    def _begin(self) -> None:
        """Refuse a stranger's file, before any model loads, and to mix two runs' rows unless they are refreshed."""
        has_rows = any(output.path.exists() for output in self._outputs())
        if isinstance(self.target, Output):
            self._book().look()
            has_rows = bool(self._book().present)
        earlier = self.ledger.note("identity", {})
        changed = [name for name, value in self.run.identity.items() if earlier.get(name, value) != value]
        if not has_rows and not self.ledger.waiting_parts():
            self.ledger.clear()
            self.sets, self._books = {}, {}
        elif changed and not self.refresh:
            raise NesError(
                f"{self.target.path} was written with another {changed[0]}. Name another output, or pass "
                f"{'--refresh to renew all that you have not edited, or ' * self.job.can_refresh}"
                "--overwrite to start over."
            )

    def _finished(self, output: Output, photos: PhotoSet) -> str | None:
        return photos.version and digest(photos.version, self.run.name, output.status())

    def _task(self, book: Book, source: int, photos: PhotoSet) -> Task:
        done = book.done([photo.file_name for photo in photos.files] or book.known_names(), self.run)
        self.summary.kept += sum(one.is_kept for one in done.values())
        return Task(photos, done, book.part, source)

    def plan(self) -> list[Task]:
        """Return the work that is left. A part is passed over if its shard and file are as when it was finished."""
        self._begin()
        if not self.sets:
            self._recognise()
        for name in self.ledger.waiting_parts():
            self._flush(self._book(name))
        if isinstance(self.target, Output):
            (book := self._book()).look(book.file_names, afresh=True)
            if self.given[0].stream:  # one stream's task holds what is done of them all
                first = self._task(book, 0, self.given[0])
                return [replace(first, photos=photos, source=source) for source, photos in self.sets.items()]
            return [self._task(book, source, photos) for source, photos in self.sets.items()]
        tasks = []
        for part, photos in self.target.divide(self.ledger, self.sets):
            if part.finished and part.finished == self._finished(self.target.output(part.name), photos):
                self.summary.parts_already_done += 1
            else:
                (book := self._book(part.name)).look()
                tasks.append(self._task(book, part.source, photos))
        return tasks

    def take(self, result: Result) -> None:
        """Enter a task's result. Its rows are written at once where that is quick, and a part when it is whole."""
        book = self._books[result.part] = self._book(result.part)
        self.summary.take(result, self.sets[result.source])
        self.summary.changed += [entry.file_name for entry in result.entries if book.has_changed(entry)]
        if result.damage:
            self._damaged.add(result.source)
        if result.part:
            self.ledger.save_part(Part(result.part, result.source))
        book.take(result, self.run)
        if result.part and result.is_last:
            self._close(self._books.pop(result.part))
            if not book.has_failures:
                finished = self._finished(book.output, self.sets[result.source])
                self.ledger.save_part(Part(result.part, result.source, finished))
            self.ledger.commit()
        elif book.is_quick_to_flush:
            self._flush(book)

    def _flush(self, book: Book) -> None:
        """A key that is new to the output becomes a column of all its files first."""
        if not book.waiting:
            return
        columns, rows = self.ledger.note("columns", []), (entry.row for entry in book.waiting.values() if entry.row)
        book.output.is_ours, book.output.columns = True, list(dict.fromkeys([*columns, *columns_of(rows)]))
        if new := book.output.columns[len(columns) :]:
            book.look()
            for output in self._outputs():
                output.is_ours, output.columns = True, book.output.columns
                output.add_columns(new)
            self.ledger.set_note("columns", book.output.columns)
        for name, reason in book.flush(self.run).items():
            self.summary.refuse(name, reason)

    def flush(self) -> None:
        """Write the rows that are waiting, before the run stops."""
        for book in self._books.values():
            self._flush(book)

    def _is_gone(self, book: Book, name: str) -> bool:
        if book.output.needs_files:
            return not os.path.exists(book.output.root / name)
        source = book.entries[name].source if name in book.entries else None
        if source is None or source not in self.sets or source in self._damaged:
            return False
        if self.sets[source].stream:
            return not is_excluded(name, self.sets[source].exclude)
        return not os.path.exists(self.sources.known[source].path_of(name))

    def _close(self, book: Book) -> None:
        """Write the last rows, and name the photos that are gone. A shard's part stands for the shard as it is now."""
        self._flush(book)
        if gone := sorted(name for name in book.known_names() if name not in book.seen and self._is_gone(book, name)):
            book.look(gone)
        gone = [name for name in gone if book.output.key(name) in book.present]
        ours = [name for name in gone if book.part and self.given[0].stream and book.state(name) is State.OURS]
        if leaving := gone if book.output.drops_missing_photos else ours:
            book.take_out(leaving)
        self.summary.taken_out += leaving
        self.summary.gone += sorted(set(gone) - set(leaving))

    def finish(self) -> None:
        """End a run that has done all its tasks."""
        for book in self._books.values():
            self._close(book)
        self.summary.doubtful_list = self.target.path
        self.ledger.set_note("identity", self.run.identity)
        self.ledger.commit()

    def rows(self) -> Iterator[list[Row]]:
        """Yield the rows of this run's photos, those of earlier runs too."""
        for book in self._books.values():
            yield flat(entry.row for name, entry in book.entries.items() if entry.row and name in book.seen)
        for part in self.ledger.parts():
            if part.source in self.sets:
                yield flat(self._book(part.name).output.read().values())
