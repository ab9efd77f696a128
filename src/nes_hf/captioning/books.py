"""An output beside its entries in the ledger: which rows are ours, which the user's, and which may be written."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from nes_hf.captioning.ledger import Ledger, LedgerEntry
from nes_hf.captioning.tasks import Done, Result
from nes_hf.data.destinations import set_aside
from nes_hf.data.outputs import Output, Row
from nes_hf.data.outputs.base import LineOutput, flat
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest


@dataclass(frozen=True)
class Run:
    """What decides the rows of one command, and whether it also renews those of other runs."""

    identity: dict[str, str]
    existing: str | None = None  # for sidecars
    refresh: bool = False

    @cached_property
    def name(self) -> str:
        """A digest of what decides the rows."""
        return digest(self.identity, self.existing)


class State(Enum):
    """Whose a photo's row is."""

    MISSING = auto()
    OURS = auto()  # as it was written
    EDITED = auto()
    THEIRS = auto()  # the ledger knows of no row


class Book:
    """One file of rows, or one part. A new row first waits in the ledger, so a kill at any moment loses nothing."""

    def __init__(self, ledger: Ledger, output: Output, part: str = "", file_names: Collection[str] = ()) -> None:
        self.ledger, self.output, self.part, self.file_names = ledger, output, part, file_names
        self.present: dict[str, Row] = {}
        self._status: list[int] | None = None  # of the file, when it was last read or added to
        self.seen: set[str] = set()  # the photos that this run has met
        self.has_failures = False
        self.entries, self.waiting = ledger.entries(part), ledger.entries(part, waiting=True)
        output.is_ours, output.columns = ledger.note("identity") is not None, ledger.note("columns", [])

    def look(self, file_names: Collection[str] = (), afresh: bool = False) -> None:
        """Read the output if someone else has changed it, and refuse one that cannot be continued."""
        if afresh or self._status is None or self._status != self.output.status():
            self.output.repair([entry.row for entry in (self.entries | self.waiting).values() if entry.row])
            names = dict.fromkeys([*self.file_names, *self.entries])
            self._status, self.present = self.output.status(), self.output.read(names)

    def _holds(self, entry: LedgerEntry | None, whole: bool = True) -> bool:
        """Whether the output has an entry's rows as they were written: all of them, or else some and nothing else."""
        if not (entry and entry.row):
            return False
        present, written = self.present.get(self.output.key(entry.file_name)), flat([entry.row])
        found = flat([present]) if present is not None else []
        is_ours = all(any(self.output.is_as_written(one, row) for row in written) for one in found)
        return is_ours and (len(found) == len(written) if whole else len(found) < len(written))

    def state(self, file_name: str) -> State:
        """Return whose a photo's row is. Where the user deleted one of a photo's rows, it is missing."""
        entry = self.entries.get(file_name)
        if self._holds(entry):
            return State.OURS
        if self.output.key(file_name) not in self.present or self._holds(entry, whole=False):
            return State.MISSING
        return State.EDITED if entry and entry.row else State.THEIRS

    def is_kept(self, file_name: str, run: Run) -> bool:
        """Return whether a photo's row is the user's, which a run leaves alone."""
        return self.state(file_name) in (State.EDITED, State.THEIRS)

    def is_current(self, file_name: str, run: Run) -> bool:
        """Return whether a photo's row is ours, and stays as long as the photo does."""
        return self.state(file_name) is State.OURS and self.entries[file_name].run == run.name

    def known_names(self) -> list[str]:
        """Return the photos that have an entry or a row."""
        return [*self.entries, *self.present.keys() - set(map(self.output.key, self.entries))]

    def done(self, file_names: Iterable[str], run: Run) -> dict[str, Done]:
        """Return those of the photos that need no new row."""
        done = {}
        for name in file_names:
            if (is_kept := self.is_kept(name, run)) or self.is_current(name, run):
                entry = self.entries.get(name, LedgerEntry(name, None))
                done[name] = Done(entry.crc, entry.status, is_kept)
        return done

    def save(self, entries: Sequence[LedgerEntry]) -> None:
        """Note that these are in the output."""
        self.entries |= {entry.file_name: entry for entry in entries}
        self.ledger.save(entries, self.part)

    def stage(self, entries: Sequence[LedgerEntry]) -> None:
        """Let new rows wait in the ledger."""
        self.waiting |= {entry.file_name: entry for entry in entries}
        self.ledger.save(entries, self.part, waiting=True)
        self.ledger.commit()

    @property
    def is_quick_to_flush(self) -> bool:
        """Whether the waiting rows can go in without the whole file being written again."""
        can_add = isinstance(self.output, LineOutput) and not self.part
        return can_add and not any(self.output.key(name) in self.present for name in self.waiting)

    def flush(self, run: Run) -> dict[str, str]:
        """Move the waiting rows into the output, except over the user's, and return the photos that it refused."""
        self.look()
        arrived = [entry for entry in self.waiting.values() if self._holds(entry)]
        coming = [
            entry
            for name, entry in self.waiting.items()
            if self._holds(entry, whole=False) or not (self._holds(entry) or self.is_kept(name, run))
        ]
        rows = {self.output.key(entry.file_name): flat([entry.row or {}]) for entry in coming}
        if isinstance(self.output, LineOutput) and self.is_quick_to_flush:
            self.output.add([row for own in rows.values() for row in own])
            self._status = self.output.status()
        elif rows:
            self.output.replace(rows)
        self._settle([*arrived, *coming])
        return {}

    def _settle(self, written: Sequence[LedgerEntry]) -> None:
        self.ledger.forget(self.waiting, self.part, waiting=True)
        self.save(written)
        self.ledger.commit()
        self.waiting = {}

    def _set_aside(self, content: bytes, what: str) -> None:
        path = self.output.path  # readers of a folder of parts pass over a name that opens with an underscore
        set_aside(path.with_name("_" * bool(self.part) + path.name), content, what)

    def take_out(self, file_names: Collection[str]) -> None:
        """Remove these photos' rows, after keeping aside those that are the user's."""
        if theirs := [name for name in file_names if self.state(name) in (State.EDITED, State.THEIRS)]:
            lines = "".join(json.dumps(self.present[self.output.key(name)]) + "\n" for name in theirs)
            self._set_aside(lines.encode(), "What you wrote in those rows")
        self.output.replace({self.output.key(name): [] for name in file_names})
        self.ledger.forget(file_names, self.part)
        self.ledger.commit()
        for name in file_names:
            self.entries.pop(name, None)

    def start_over(self) -> None:
        """Remove the file, and keep a copy if the user wrote any of it."""
        try:
            self.look()
            edited = self.output.holds_notes() or any(
                self.state(name) in (State.EDITED, State.THEIRS) and not self._holds(self.waiting.get(name))
                for name in self.known_names()
            )
        except NesError:
            edited = True
        path = self.output.path
        if edited:
            self._set_aside(path.read_bytes(), f"The earlier {path.name}")
        path.resolve().unlink(missing_ok=True)

    def has_changed(self, entry: LedgerEntry) -> bool:
        """Return whether a new entry's photo differs from the one that its earlier row was of."""
        return self.entries.get(entry.file_name, entry).crc not in (None, entry.crc)

    def take(self, result: Result, run: Run) -> None:
        """Let a result's rows wait, and note the new status of touched files and the source of rows from 0.2.0."""
        self.seen.update((entry.file_name for entry in result.entries), result.done, dict(result.failures))
        self.has_failures |= bool(result.failures or result.damage)
        done = ((self.entries[name], status) for name, status in result.done.items() if name in self.entries)
        news = ((entry, status or entry.status) for entry, status in done if status or entry.source != result.source)
        self.save([replace(entry, status=status, source=result.source) for entry, status in news])
        if result.entries:
            self.ledger.set_note("identity", run.identity)
            self.stage([replace(entry, run=run.name) for entry in result.entries])
