"""The book of sidecars, which may hold the user's text beside ours and the captions of several runs."""

import logging
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nes_hf.captioning.books import Book, Run, State
from nes_hf.captioning.ledger import Ledger, LedgerEntry
from nes_hf.captioning.tasks import Done, crc_of, status_of
from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row, Sidecars
from nes_hf.data.outputs.sidecars import JOINING
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)


class SidecarBook(Book):
    """The sidecars under one folder."""

    output: Sidecars
    is_quick_to_flush = True

    def look(self, file_names: Collection[str] = (), afresh: bool = False) -> None:
        """Read these photos' sidecars."""
        for name in file_names:
            self.present.pop(name, None)
        self.present |= self.output.read(file_names)

    def _holds(self, entry: LedgerEntry | None, whole: bool = True) -> bool:
        """A row that is marked for review may have left nothing, which is then as it was written."""
        return bool(
            whole and entry and entry.row and self.output.is_as_written(self.present.get(entry.file_name), entry.row)
        )

    def is_kept(self, file_name: str, run: Run) -> bool:
        """Return whether a sidecar stays as it is. Only other options with `--existing` reach one that was edited."""
        state = self.state(file_name)
        if state is State.EDITED:
            return run.refresh or run.existing == "skip" or self.entries[file_name].run == run.name
        return state is State.THEIRS and not self.output.adds_to_users_text

    def is_current(self, file_name: str, run: Run) -> bool:
        """Return whether our caption stays. With `skip`, another run's does too, unless it is being refreshed."""
        if self.state(file_name) is not State.OURS:
            return False
        entry = self.entries[file_name]
        has_caption = bool(entry.run and entry.row and not entry.row.get("review"))
        return entry.run == run.name or (has_caption and run.existing == "skip" and not run.refresh)

    def done(self, file_names: Iterable[str], run: Run) -> dict[str, Done]:
        """Return the photos that need no new row, and say how many of those are of another run."""
        done = super().done(file_names, run)
        if others := sum(not one.is_kept and self.entries[name].run != run.name for name, one in done.items()):
            logger.info("%d sidecars are from another model or other options. --refresh captions them again.", others)
        return done

    def _composed(self, entry: LedgerEntry, run: Run) -> LedgerEntry:
        earlier = self.entries.get(entry.file_name, LedgerEntry(entry.file_name, None))
        # To append with another model or options adds a second caption; anything else renews the first.
        is_second = run.existing in JOINING and not run.refresh and earlier.run not in ("", run.name)
        takes_back = self._holds(earlier) and not (is_second and earlier.crc == entry.crc)
        row = self.output.compose(entry.row or {}, earlier.row, takes_back)
        return replace(entry, row=row, found=digest(self.present.get(entry.file_name)))

    def _has_arrived(self, entry: LedgerEntry) -> bool:
        """Whether a waiting row went into its sidecar just before a kill."""
        return entry.found not in (None, digest(self.present.get(entry.file_name)))

    def flush(self, run: Run) -> dict[str, str]:
        """Write the waiting rows' sidecars, and return the photos whose sidecars could not take them."""
        self.look(self.waiting)
        arrived, coming, refused = [], [], {}
        for name, entry in self.waiting.items():
            if self._has_arrived(entry):
                arrived.append(entry)
            elif entry.run == run.name and not self.is_kept(name, run):
                try:
                    coming.append(self._composed(entry, run))
                except NesError as error:
                    refused[name] = str(error)
        self.stage(coming)
        self.output.replace({entry.file_name: [entry.row or {}] for entry in coming})
        self._settle([*arrived, *coming])
        self.look([entry.file_name for entry in coming])
        return refused

    def mend(self) -> dict[str, str]:
        """Put right the sidecars that hide something, and return the photos whose sidecars cannot be used."""
        refused = {}
        for name in self.file_names:
            entry = self.entries.get(name)
            try:
                row, is_outdated = self.output.mend(name, entry.row if entry else None)
            except NesError as error:
                refused[name] = str(error)
                continue
            if entry and (is_outdated or row != entry.row):
                self.save([replace(entry, row=row, run="" if is_outdated else entry.run)])
        self.ledger.commit()
        return refused

    def _renamed(self, file_name: str, vanished: dict[int, list[LedgerEntry]]) -> LedgerEntry | None:
        """The entry of a vanished photo with this one's content, if a sidecar came along. `vanished` is by size."""
        photo = Input(file_name, self.output.path / file_name)
        with suppress(OSError):
            if self.output.target(file_name).exists() and (same_size := vanished.get(status_of(photo)[0])):
                self.look([file_name])
                crc = crc_of(photo)
                twins = [replace(entry, file_name=file_name) for entry in same_size if entry.crc == crc]
                return max(twins, key=lambda twin: (self._holds(twin), twin.time), default=None)
        return None

    def adopt(self, ledger: Ledger, folder: Path, file_names: Iterable[str]) -> None:
        """Take over what the ledger of this folder, or of one above or below, knows of these photos by other names."""
        written, waiting, vanished = ledger.entries(), ledger.entries(waiting=True), dict[int, list[LedgerEntry]]()
        for old in written.values():
            if old.status and not os.path.exists(folder / old.file_name):
                vanished.setdefault(old.status[0], []).append(old)
        for name in file_names:
            their_name = Path(os.path.relpath(self.output.path / name, folder)).as_posix()
            entry = written.get(their_name)
            if (begun := waiting.get(their_name)) and begun.found:
                self.look([name])
                entry = begun if self._has_arrived(replace(begun, file_name=name)) else entry
            if vanished and not (entry or name in self.entries):
                entry = self._renamed(name, vanished)
            if entry and entry.row and entry.time > self.entries.get(name, LedgerEntry(name, None)).time:
                self.save([replace(entry, file_name=name, row=entry.row | {"file_name": name})])
        self.ledger.commit()

    def start_over(self) -> None:
        """Let every photo of this run be captioned again, in place of what its sidecar says."""
        self.look(self.file_names)
        for name in self.file_names:
            entry = self.entries.get(name, LedgerEntry(name, None))
            row = self.output.given_up(self.present[name], entry.row or {}) if name in self.present else entry.row
            self.save([replace(entry, row=row | {"file_name": name}, run="")] if row else [])
        self._settle([])

    def doubtful_rows(self, run: Run) -> list[Row]:
        """Return the rows that this run's options mark for review, of photos that are still there and uncaptioned."""
        marked = [entry for entry in self.entries.values() if entry.run == run.name and entry.row]
        rows = [entry.row for entry in marked if entry.row and entry.row.get("review")]
        self.look([row["file_name"] for row in rows])
        return [
            row
            for row in rows
            if self.state(row["file_name"]) is State.OURS and (self.output.root / row["file_name"]).exists()
        ]
