"""The keepers of one file of rows, and of the sidecars under one folder."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from nes_hf.captioning.books import Book, Run
from nes_hf.captioning.doubtful import list_doubtful
from nes_hf.captioning.jobs import Job
from nes_hf.captioning.keeper import Keeper, locked_ledger
from nes_hf.captioning.old_books import old_books
from nes_hf.captioning.sidecar_books import SidecarBook
from nes_hf.captioning.sources import recognise
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.tasks import Result, Task
from nes_hf.data.inputs import PhotoSet
from nes_hf.data.outputs import Row
from nes_hf.data.outputs.base import flat


class FileKeeper(Keeper):
    """The keeper of one file of rows."""

    def __init__(self, book: Book, job: Job, sets: Sequence[PhotoSet], summary: Summary) -> None:
        super().__init__(book.output.path, book.ledger, job, sets, summary)
        self.book, self._seen = book, set[str]()

    def books(self) -> Iterator[Book]:
        """Yield the one book."""
        yield self.book

    def _begin(self) -> None:
        self.book.look()  # which refuses a stranger's file before any model loads
        self._continue_run(bool(self.book.present))
        self.book.load()

    def plan(self) -> list[Task]:
        """Return a task for each source."""
        self._begin()
        self.sets = recognise(self.ledger, self.given, str(self.path))
        self._flush(self.book)
        self.book.look(self.book.file_names, afresh=True)
        first = self._task(self.book, *next(iter(self.sets.items())))  # a stream's holds what is done of every stream
        return [replace(first, photos=photos, source=source) for source, photos in self.sets.items()]

    def take(self, result: Result) -> None:
        """Enter a task's result, and write its rows at once where that is quick."""
        self._stage(self.book, result, self._seen)
        if self.book.is_quick_to_flush:
            self.flush()

    def flush(self) -> None:
        """Write the rows that are waiting."""
        self._flush(self.book)

    def finish(self) -> None:
        """Write the last rows, and name the photos that are gone."""
        self.flush()
        super().finish()
        gone, self.summary.doubtful_list = self._gone(self.book, self._seen), self.path
        if gone and self.book.output.drops_missing_photos:
            self.book.take_out(gone)
            self.summary.taken_out += gone
        else:
            self.summary.gone += gone

    def rows(self) -> Iterator[list[Row]]:
        """Yield the rows as they were written."""
        yield flat(entry.row for name, entry in self.book.entries.items() if entry.row and name in self._seen)


class SidecarKeeper(FileKeeper):
    """The keeper of sidecars, which never refuses another run, and heeds the ledgers of folders above and below."""

    book: SidecarBook

    @cached_property
    def run(self) -> Run:
        """What decides this run's sidecars."""
        return Run(self.job.identity(), self.book.output.existing, self.refresh)

    def adopt_neighbours(self) -> None:
        """Learn what runs on other folders wrote beside these photos."""
        folders = {folder for name in self.book.file_names for folder in (self.path / name).parents} - {self.path}
        for folder in sorted(folders):
            other = copy(self.book.output)
            other.path = other.root = folder
            if os.access(folder, os.W_OK | os.R_OK) and (other.hidden_file("ledger").exists() or old_books(other)):
                with locked_ledger(other, self.job) as ledger:
                    self.book.adopt(ledger, folder)

    def start_over(self) -> None:
        """Let every photo be captioned again."""
        self._begin()
        self.book.start_over()

    def _begin(self) -> None:
        self._flush(self.book)
        refused = self.book.mend()
        for name, reason in refused.items():
            self.summary.fail(name, reason)
        self.book.file_names = [name for name in self.book.file_names if name not in refused]
        self.given = [
            replace(photos, files=[photo for photo in photos.files if photo.file_name not in refused])
            for photos in self.given
        ]

    def finish(self) -> None:
        """Also list the photos that were too doubtful for a sidecar."""
        super().finish()
        self.summary.doubtful_list = list_doubtful(self.path, self.book.doubtful_rows(self.run))
