"""The store of encoded photos: one SQLite file of bounded size, which any number of commands may use at once.

Nothing depends on it. Where it cannot be read or written, the work goes on without it.
"""

import json
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from nes_hf.features.cache import cache_folder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import Encoded

logger = logging.getLogger(__name__)

FILE, LIMIT, USUAL_GB = "photos-1.sqlite", "NES_HF_CACHE_GB", "8"
PATIENCE = 60  # seconds of waiting for another command's transaction
BLOCK = 8192  # rows that are read at once
# In the order in which they give up their oldest rows. A search needs only the last, which is small.
_TABLES = {
    "features": "encoder TEXT, content TEXT, vector BLOB, regions BLOB, contrast REAL, UNIQUE (content, encoder)",
    "writings": "key TEXT UNIQUE, value TEXT",
    "files": "encoder TEXT, path BLOB, status TEXT, vector BLOB, UNIQUE (encoder, path)",
}


class KnownFile(NamedTuple):
    """A file's absolute path, and what changes whenever the file does."""

    path: str
    status: str


def most_bytes() -> float:
    """Return the bound on the store's size."""
    try:
        return max(0.0, float(given := os.environ.get(LIMIT) or USUAL_GB)) * 1e9
    except ValueError:
        raise NesError(f"{LIMIT} is a number of gigabytes, and cannot be {given!r}.") from None


@cache
def _warn(problem: str) -> None:
    logger.warning("The cache cannot be used: %s. Delete its %s, or set NES_HF_CACHE.", problem, FILE)


def _connect() -> closing[sqlite3.Connection]:
    """A connection lasts for one step, so that the file may be deleted at any time."""
    database = sqlite3.connect(cache_folder() / FILE, timeout=PATIENCE)
    if not database.execute("PRAGMA user_version").fetchone()[0]:
        tables = "".join(f"CREATE TABLE IF NOT EXISTS {name} ({columns});" for name, columns in _TABLES.items())
        database.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE; {tables} PRAGMA user_version = 1; COMMIT;")
    return closing(database)


def _select(query: str, *values: object) -> Iterator[Any]:
    try:
        if most_bytes():
            with _connect() as database:
                yield from database.execute(query, values)
    except (sqlite3.Error, OSError) as error:
        _warn(str(error))


def _size(database: sqlite3.Connection) -> int:
    pages, free, each = (
        database.execute(f"PRAGMA {n}").fetchone()[0] for n in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * each


def _insert(**tables: Sequence[tuple]) -> None:
    """Add rows to each table in one transaction, which also takes out what no longer fits."""
    if not (bound := most_bytes()) or not any(tables.values()):
        return
    try:
        with _connect() as database, database:
            for name, rows in ((name, rows) for name, rows in tables.items() if rows):
                database.executemany(f"REPLACE INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
            for name in _TABLES:
                oldest = f"DELETE FROM {name} WHERE rowid = (SELECT min(rowid) FROM {name})"
                while _size(database) > bound and database.execute(oldest).rowcount:
                    pass
    except (sqlite3.Error, OSError) as error:
        _warn(str(error))


def _tensor(content: bytes, dtype: type) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(content, dtype).copy())


def read_photos(encoder: str, contents: Sequence[str], with_regions: bool) -> dict[str, Encoded]:
    """Return what is stored of these photos for an encoder, by content. One that lacks wanted regions is left out."""
    query = (
        f"SELECT content, vector, {'regions' if with_regions else 'NULL'}, contrast FROM features "
        "WHERE encoder = ? AND content IN (SELECT value FROM json_each(?))"
    )
    found = {}
    for content, whole, regions, contrast in _select(query, encoder, json.dumps(contents)):
        if regions or not with_regions:
            vector = _tensor(whole, np.float32)
            found[content] = Encoded(vector, regions and _tensor(regions, np.float16).view(-1, len(vector)), contrast)
    return found


def store_photos(
    encoder: str, photos: Mapping[str, Encoded], files: Iterable[tuple[KnownFile, torch.Tensor]] = ()
) -> None:
    """Keep what an encoder made of photos, by their content, and the vector of each of some files."""

    def raw(tensor: torch.Tensor | None) -> bytes | None:
        return None if tensor is None else tensor.numpy().tobytes()

    _insert(
        features=[(encoder, key, raw(one.vector), raw(one.regions), one.contrast) for key, one in photos.items()],
        files=[(encoder, os.fsencode(file.path), file.status, raw(vector.half())) for file, vector in files],
    )


def read_folder(encoder: str, folder: str) -> Iterator[list[tuple[bytes, str, bytes]]]:
    """Yield blocks of the path, status and float16 vector of each file that was encoded under an absolute folder."""
    query = "SELECT path, status, vector FROM files WHERE encoder = ? AND path > ? AND path < ?"
    opening = os.fsencode(os.path.join(folder, ""))
    rows = _select(query, encoder, opening, opening[:-1] + bytes([opening[-1] + 1]))
    while block := list(islice(rows, BLOCK)):
        yield block


def read_writings(keys: Sequence[str]) -> dict[str, Any]:
    """Return what a decoder wrote under these keys, where that is stored."""
    found = _select("SELECT * FROM writings WHERE key IN (SELECT value FROM json_each(?))", json.dumps(keys))
    return {key: json.loads(value) for key, value in found}


def store_writings(writings: Mapping[str, Any]) -> None:
    """Keep what a decoder wrote, each under a digest of all that decided it."""
    _insert(writings=[(key, json.dumps(value)) for key, value in writings.items()])
