"""The keeper of a folder of parts."""

from collections.abc import Iterator, Sequence

from nes_hf.captioning.books import Book, State
from nes_hf.captioning.jobs import Job
from nes_hf.captioning.keeper import Keeper
from nes_hf.captioning.ledger import Ledger, Part
from nes_hf.captioning.parts import Parts
from nes_hf.captioning.sources import recognise
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.tasks import Result, Task
from nes_hf.data.inputs import PhotoSet
from nes_hf.data.outputs import Output, Row
from nes_hf.data.outputs.base import flat
from nes_hf.modeling.storage import digest


class PartsKeeper(Keeper):
    """A keeper that holds in memory only the parts that are being worked on."""

    def __init__(self, parts: Parts, ledger: Ledger, job: Job, sets: Sequence[PhotoSet], summary: Summary) -> None:
        super().__init__(parts.path, ledger, job, sets, summary)
        self.parts, self._open, self._failed = parts, dict[str, tuple[Book, set[str]]](), set[str]()

    def _book(self, part: str) -> Book:
        return Book(self.ledger, self.parts.output(part), part)

    def books(self) -> Iterator[Book]:
        """Yield each part's book."""
        return (self._book(part.name) for part in self.ledger.parts())

    def _outputs(self, book: Book) -> list[Output]:
        return [self.parts.output(part.name) for part in self.ledger.parts()]

    def _finished(self, part: str, photos: PhotoSet) -> str | None:
        return photos.version and digest(photos.version, self.run.name, self.parts.output(part).status())

    def plan(self) -> list[Task]:
        """Return a task for each part, but for those whose shard and file are as they were when it was finished."""
        self._continue_run(any((self.path / part.name).exists() for part in self.ledger.parts()))
        self.sets, tasks = recognise(self.ledger, self.given), []
        for name in self.ledger.waiting_parts():
            self._flush(self._book(name))
        for part, photos in self.parts.divide(self.ledger, self.sets):
            if part.finished and part.finished == self._finished(part.name, photos):
                self.summary.parts_already_done += 1
            else:
                (book := self._book(part.name)).look()
                tasks.append(self._task(book, part.source, photos))
        return tasks

    def take(self, result: Result) -> None:
        """Enter a task's result, and write its part once that is whole."""
        if result.part not in self._open:
            self._open[result.part] = self._book(result.part), set()
            self.ledger.save_part(Part(result.part, result.source))
        (book, seen), photos = self._open[result.part], self.sets[result.source]
        self._stage(book, result, seen)
        if result.failures or result.damage:
            self._failed.add(result.part)
        if not result.is_last:
            return
        self._flush(self._open.pop(result.part)[0])
        gone = self._gone(book, seen)
        if photos.stream and (ours := [name for name in gone if book.state(name) is State.OURS]):
            book.take_out(ours)  # a part stands for its shard as that is now
            self.summary.taken_out += ours
        self.summary.gone += [name for name in gone if name in book.entries]
        if result.part not in self._failed:
            self.ledger.save_part(Part(result.part, result.source, self._finished(result.part, photos)))
        self.ledger.commit()

    def finish(self) -> None:
        """End the run."""
        super().finish()
        self.summary.doubtful_list = self.path

    def rows(self) -> Iterator[list[Row]]:
        """Yield the rows of each part of this run's sources."""
        for part in self.ledger.parts():
            if part.source in self.sets:
                yield flat(self._book(part.name).output.read().values())
