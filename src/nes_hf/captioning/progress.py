"""Which photos of an output are done, from what is in it now and a log of what was written to it."""

import glob
import json
import logging
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from nes_hf.data.destinations import set_aside
from nes_hf.data.folders import some
from nes_hf.data.inputs import Input, Sample
from nes_hf.data.outputs import Output, Row
from nes_hf.data.outputs.base import append_bytes, flat
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import checksum, read_json, write_json

logger = logging.getLogger(__name__)


class LoggedRow(TypedDict):
    """A row as it was written, with the CRC-32 of its photo and the file status that spares reading that again."""

    row: Row
    crc: NotRequired[int]
    status: NotRequired[list[int]]
    run: NotRequired[str]  # a digest of the model and options, for an output that holds several runs


def _captions(photo: Input | Sample) -> bytes:
    """Those that are being checked count as part of the photo."""
    return "\n".join(photo.captions if isinstance(photo, Sample) else ()).encode()


def _status(photo: Input | Sample) -> list[int]:
    if isinstance(photo.photo, bytes):
        return []
    found, captions = photo.photo.stat(), _captions(photo)
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, *([zlib.crc32(captions)] if captions else [])]


def _crc(photo: Input | Sample) -> int:
    content = photo.photo
    return zlib.crc32(_captions(photo), zlib.crc32(content) if isinstance(content, bytes) else checksum(content))


def _read_log(path: Path) -> Iterator[LoggedRow]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # a line that a killed run cut short, or an empty one
            entry = json.loads(line)
            yield entry if "row" in entry else {"row": entry}  # a journal of version 0.1 holds bare rows


def _extend_log(path: Path, entries: Iterable[LoggedRow]) -> None:
    append_bytes(path, "".join(f"\n{json.dumps(entry)}" for entry in entries).encode())


class Progress:
    """The state of one output. A row that differs from its entry in the log is the user's, and is never replaced.

    Rows that cannot simply be appended wait in a journal: those of several processes, and those that replace others.
    """

    def __init__(self, output: Output, file_names: Collection[str], journal: int | None) -> None:
        self.output, self.file_names, self.journal = output, file_names, journal
        self.log = output.hidden_file("written")
        self.run = ""
        self.logged: dict[str, LoggedRow] = {}
        self.present: dict[str, Row] = {}
        self.outdated: list[str] = []  # edited rows whose photo has changed
        self._loading: dict[str, LoggedRow] = {}

    def load(self, repair: bool = False) -> None:
        """Read the output and its log, and refuse an output that cannot be continued."""
        self.logged = {entry["row"]["file_name"]: entry for entry in _read_log(self.log)}
        if repair:
            self.output.repair([entry["row"] for entry in self.logged.values()])
        self.present = self.output.read({*self.file_names, *self.logged})
        self.output.earlier = {name: entry["row"] for name, entry in self.logged.items()}
        if self.output.merges:
            self.present = {name: row for name, row in self.present.items() if self._is_of_this_run(name)}

    def _is_of_this_run(self, name: str, doubtful: bool = False) -> bool:
        entry = self.logged.get(name)
        return entry is not None and entry.get("run") == self.run and bool(entry["row"].get("review")) == doubtful

    def doubtful_rows(self) -> list[Row]:
        """Return the rows that these options mark for review, of photos that are still there."""
        if not self.log.exists() or b'"review": true' not in self.log.read_bytes():
            return []
        self.load()
        names = (name for name in self.logged if self._is_of_this_run(name, doubtful=True) and name not in self.present)
        return [self.logged[name]["row"] for name in names if (self.output.root / name).exists()]

    def _journals(self) -> list[Path]:
        first = self.output.hidden_file("part-00000")
        return sorted(first.parent.glob(glob.escape(first.name.removesuffix("00000")) + "*"))

    def _is_unedited(self, name: str) -> bool:
        entry, present = self.logged.get(name), self.present.get(self.output.key(name))
        return entry is not None and present is not None and self.output.is_as_written(present, entry["row"])

    def begin(self, identity: Mapping[str, str]) -> None:
        """Go on with the output, unless it holds the captions of another model, folder or set of options."""
        note = self.output.hidden_file("settings")
        if self.output.holds_one_run:
            earlier = read_json(note) if note.exists() and (self.present or self._journals()) else {}
            if changed := [name for name, value in earlier.items() if identity.get(name, value) != value]:
                raise NesError(
                    f"{self.output.path} was written with another {changed[0]}. Name another file, or pass --overwrite."
                )
            write_json(note, identity)
        self.absorb_journals()

    def start_over(self) -> None:
        """Discard the output."""
        for journal in self._journals():
            journal.unlink()
        self.output.clear([entry["row"] for entry in _read_log(self.log)], self.file_names)
        if self.output.holds_one_run:
            self.log.unlink(missing_ok=True)

    def is_done(self, photo: Input | Sample) -> bool:
        """Return whether the photo has a row that stays: one of this very photo, or one that the user edited."""
        has_row = self.output.key(photo.file_name) in self.present
        if not (has_row or (self.output.leaves_out_doubtful and self._is_of_this_run(photo.file_name, doubtful=True))):
            return False
        entry = self.logged.get(photo.file_name)
        with suppress(OSError):
            touched = entry and "crc" in entry and (not entry["status"] or entry["status"] != _status(photo))
            if entry and touched and entry["crc"] != _crc(photo):
                if not has_row or self._is_unedited(photo.file_name):
                    return False
                self.outdated.append(photo.file_name)
        return True

    def note_photos(self, photos: Iterable[Input | Sample]) -> Iterator[Input | Sample]:
        """Pass the photos on, noting the content of each before it is read."""
        for photo in photos:
            with suppress(OSError):  # loading it will say what is wrong
                self._loading[photo.file_name] = {"row": {}, "status": _status(photo), "crc": _crc(photo)}
            yield photo

    def add(self, rows: Sequence[Row]) -> None:
        """Add rows to the output, or to this process's journal."""
        entries = [self._loading.pop(row["file_name"], {"row": {}}) | {"row": row} for row in rows]
        for entry in () if self.output.holds_one_run else entries:
            entry["run"] = self.run
        replaces = any(self.output.key(row["file_name"]) in self.present for row in rows)
        if self.journal is not None or replaces or self.output.written_whole:
            _extend_log(self.output.hidden_file(f"part-{self.journal or 0:05d}"), entries)
        else:
            self._append(entries)

    def _append(self, entries: Sequence[LoggedRow]) -> None:
        rows = [
            entry["row"] for entry in entries if not (self.output.leaves_out_doubtful and entry["row"].get("review"))
        ]
        if self.output.merges:  # which can be done twice, while a logged row would count as done
            self.output.add(rows)
        _extend_log(self.log, entries)  # before other outputs, so that a row that is cut short can be finished from it
        if not self.output.merges:
            self.output.add(flat(rows))

    def absorb_journals(self) -> None:
        """Move the waiting rows into the output, in place of unedited rows of the same photos."""
        for journal in self._journals():
            self.load(repair=True)
            waiting = {entry["row"]["file_name"]: entry for entry in _read_log(journal)}
            if replaced := [name for name in waiting if self._is_unedited(name)]:
                verb = "checked" if "rows" in waiting[replaced[0]]["row"] else "captioned"
                self.output.withdraw({self.output.key(name): self.logged[name]["row"] for name in replaced})
                logger.warning("%d photos had changed, and were %s again: %s.", len(replaced), verb, some(replaced))
            kept = self.present.keys() - set(map(self.output.key, replaced))
            self._append([entry for name, entry in waiting.items() if self.output.key(name) not in kept])
            journal.unlink()

    def report(self, seen: Collection[str], on_disk: bool) -> None:
        """Name the rows whose photo has changed or gone. `seen` are the photos of this run."""
        if self.outdated:
            message = "%d photos have changed, but their rows were edited and are kept: %s. Delete a row to renew it."
            logger.warning(message, len(self.outdated), some(self.outdated))
        names = {self.output.key(name): name for name in self.logged}
        unseen = self.present.keys() - set(map(self.output.key, seen))
        gone = sorted(names.get(key, key) for key in unseen)
        if not (gone := [name for name in gone if not (on_disk and os.path.exists(self.output.root / name))]):
            return
        dropped = self.output.drops_missing_photos
        message = "The rows of %d photos that were renamed or removed are %s: %s."
        logger.warning(message, len(gone), "taken out" if dropped else "kept", some(gone))
        if dropped:
            self.load()
            if edited := [self.present[name] for name in gone if name in self.present and not self._is_unedited(name)]:
                lines = "".join(json.dumps(row) + "\n" for row in edited)
                set_aside(self.output.path, lines.encode(), "What you wrote in those rows")
            self.output.remove(set(gone))
