"""What nes-hf wrote to an output, from which source, photo and options: one SQLite file beside that output."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nes_hf.data.outputs import Row
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import check_version

VERSION = 1
# Every text is JSON, which can hold a file name that is not valid Unicode.
_TABLES = """
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS sources (number INTEGER PRIMARY KEY, facts TEXT);
CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, source INTEGER, finished TEXT);
CREATE TABLE IF NOT EXISTS entries (
    waiting INTEGER, part TEXT, file_name TEXT, source INTEGER, entry TEXT, PRIMARY KEY (waiting, part, file_name)
);
CREATE INDEX IF NOT EXISTS entries_by_source ON entries (source);
"""


@dataclass
class LedgerEntry:
    """A photo's row as it was written, and what it was made from."""

    file_name: str
    row: Row | None  # None where nothing tells our row from the user's
    run: str = ""  # a digest of the model and options; empty if the row is to be made again whatever they are
    source: int | None = None
    crc: int | None = None  # of the photo, with any captions that were checked
    status: list[int] = field(default_factory=list)  # of its file, which spares reading that again
    time: float = 0.0
    found: str | None = None  # a digest of what its sidecar held just before the row went in
    clues: Row | None = None  # by which a row in a part of version 0.2.0 tells its photo


class KnownSource(NamedTuple):
    """A source whose photos have rows, the names of which open with `prefix`."""

    number: int
    place: str  # empty where version 0.2.0 did not note it
    prefix: str = ""
    shard: str | None = None  # as in its `PhotoSet`
    is_folder: bool = False
    route: str = ""  # from the output's folder to `place`
    old: Row | None = None  # what version 0.2.0 noted of its parts

    def path_of(self, file_name: str) -> str:
        """Return the path of the file whose row has this name."""
        return os.path.join(self.place, file_name.removeprefix(self.prefix))


class Part(NamedTuple):
    """A file in a folder of parts. `finished` is a digest of its shard, run and file when all was done."""

    name: str
    source: int
    finished: str | None = None


class Ledger:
    """An open ledger. A change lasts from the next `commit`, and an entry waits until its row is in the output."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run, self._run_many, self.commit = database.execute, database.executemany, database.commit

    def note(self, name: str, default: Any = None) -> Any:
        """Return a fact about the whole output."""
        found = self._run("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return json.loads(found[0]) if found else default

    def set_note(self, name: str, value: Any) -> None:
        """Keep a fact about the whole output."""
        self._run("REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def sources(self) -> list[KnownSource]:
        """Return the sources, by their numbers."""
        return [KnownSource(*json.loads(facts)) for (facts,) in self._run("SELECT facts FROM sources ORDER BY number")]

    def save_source(self, source: KnownSource) -> None:
        """Add a source, or change the one with its number."""
        self._run("REPLACE INTO sources VALUES (?, ?)", (source.number, json.dumps(source)))

    def parts(self) -> list[Part]:
        """Return the parts, by their names."""
        found = self._run("SELECT * FROM parts ORDER BY name")
        return [Part(Path(json.loads(name)).name, source, finished) for name, source, finished in found]

    def save_part(self, part: Part) -> None:
        """Add a part, or change the one with its name."""
        self._run("REPLACE INTO parts VALUES (?, ?, ?)", (json.dumps(part.name), *part[1:]))

    def _select(self, condition: str, *values: object) -> dict[str, LedgerEntry]:
        found = self._run(f"SELECT entry FROM entries WHERE {condition}", values)
        return {entry.file_name: entry for entry in (LedgerEntry(**json.loads(text)) for (text,) in found)}

    def entries(self, part: str = "", waiting: bool = False) -> dict[str, LedgerEntry]:
        """Return a part's entries by file name, oldest first. An output of one file has the part ""."""
        return self._select("waiting = ? AND part = ? ORDER BY rowid", waiting, json.dumps(part))

    def entries_of(self, source: int) -> dict[str, LedgerEntry]:
        """Return a source's entries by file name."""
        return self._select("source = ?", source)

    def parts_by_photo(self, source: int) -> dict[str, str]:
        """Return the part that each photo of a source went to."""
        found = self._run("SELECT file_name, part FROM entries WHERE source = ? ORDER BY rowid", (source,))
        return {json.loads(name): json.loads(part) for name, part in found}

    def waiting_parts(self) -> list[str]:
        """Return the parts that have waiting entries."""
        return [json.loads(part) for (part,) in self._run("SELECT DISTINCT part FROM entries WHERE waiting = 1")]

    def save(self, entries: Iterable[LedgerEntry], part: str = "", waiting: bool = False) -> None:
        """Add entries, in place of any of the same photos."""
        values = (
            (waiting, json.dumps(part), json.dumps(entry.file_name), entry.source, json.dumps(vars(entry)))
            for entry in entries
        )
        self._run_many("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", values)

    def forget(self, file_names: Iterable[str], part: str = "", waiting: bool = False) -> None:
        """Take these photos' entries out."""
        values = ((waiting, json.dumps(part), json.dumps(name)) for name in file_names)
        self._run_many("DELETE FROM entries WHERE waiting = ? AND part = ? AND file_name = ?", values)

    def forget_part(self, part: str) -> None:
        """Take a part out, with its entries."""
        self._run("DELETE FROM parts WHERE name = ?", (json.dumps(part),))
        self._run("DELETE FROM entries WHERE part = ?", (json.dumps(part),))

    def clear(self) -> None:
        """Take everything out."""
        for table in ("notes", "sources", "parts", "entries"):
            self._run(f"DELETE FROM {table}")


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    """Yield the ledger at a path, to the one command that holds its output's lock."""
    is_new = not path.exists()
    try:
        # SQLite's own locks fail on many network drives.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?nolock=1", uri=True)) as database:
            check_version(database.execute("PRAGMA user_version").fetchone()[0], path)
            database.executescript(f"BEGIN; {_TABLES} PRAGMA user_version = {VERSION}; COMMIT;")
            ledger = Ledger(database)
            try:
                yield ledger
            finally:
                database.rollback()
                is_unused = is_new and ledger.note("identity") is None
                database.close()
                if is_unused:
                    path.unlink()
    except sqlite3.OperationalError as error:
        raise NesError(f"Cannot write {path}: {error}. Mend that, and run the command again.") from error
    except sqlite3.DatabaseError as error:
        raise NesError(f"{path} is damaged: {error}. Delete it, and every row will count as your own.") from error


@contextmanager
def read_ledger(path: Path) -> Iterator[Ledger]:
    """Yield the ledger at a path for reading only, which a read-only folder allows too."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?nolock=1&mode=ro", uri=True)) as database:
            check_version(database.execute("PRAGMA user_version").fetchone()[0], path)
            yield Ledger(database)
    except sqlite3.DatabaseError as error:
        raise NesError(f"Cannot read {path}: {error}. Run its `nes-hf caption` command again first.") from error
