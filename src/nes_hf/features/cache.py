"""Results kept by the content they were computed from, so that an interrupted job loses one batch at most."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import numpy as np
from huggingface_hub.constants import HF_HOME
from tqdm import tqdm

from nes_hf.features.processes import sharers
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import digest

Value = TypeVar("Value")


def cache_folder() -> Path:
    """Return the cache's folder, which is made if it is missing."""
    folder = Path(os.environ.get("NES_HF_CACHE") or Path(HF_HOME, "nes-hf"))
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def computed_in_batches(
    missing: Sequence[str], compute: Callable[[Sequence[str]], Sequence[Value]], batch: int, label: str
) -> Iterator[dict[str, Value]]:
    """Yield the values of the keys that any process lacks, a batch at a time. The processes share the work."""
    processes = sharers()
    keys = list(dict.fromkeys(key for own in processes.gather(missing) for key in own))
    with tqdm(total=len(keys), desc=label, disable=len(keys) <= batch or not processes.is_main, mininterval=1) as bar:
        for start in range(0, len(keys), batch * processes.count):
            own = processes.part_of(chunk := keys[start : start + batch * processes.count])
            parts = processes.gather(list(compute(own)) if own else [])
            yield dict(zip(chunk, (value for part in parts for value in part), strict=True))
            bar.update(len(chunk))


def cached_rows(
    name: str, keys: Sequence[str], compute: Callable[[list[int]], np.ndarray], dtype: type, batch: int, label: str
) -> np.ndarray:
    """Return a vector for each key, asking `compute` for the positions that the cache `name` lacks."""
    path = cache_folder() / f"{name}.sqlite"
    positions: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    result: np.ndarray = np.empty((0, 0), dtype)

    def store(key: str, vector: np.ndarray) -> None:
        nonlocal result
        if not len(result):
            result = np.empty((len(keys), len(vector)), dtype)
        result[positions[key]] = vector

    def vectors_of(own: Sequence[str]) -> list[np.ndarray]:
        return list(compute([positions[key][0] for key in own]).astype(dtype))

    try:
        with closing(sqlite3.connect(path, timeout=600)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, value BLOB)")
            missing = []
            for key in positions:
                if found := database.execute("SELECT value FROM vectors WHERE key = ?", (key,)).fetchone():
                    store(key, np.frombuffer(found[0], dtype))
                else:
                    missing.append(key)
            for vectors in computed_in_batches(missing, vectors_of, batch, label):
                with database:
                    for key, vector in vectors.items():
                        database.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?)", (key, vector.tobytes()))
                        store(key, vector)
    except sqlite3.DatabaseError as error:
        raise NesError(f"Cannot use the cache {path}: {error}. It is safe to delete.") from error
    return result


def cached_file(name: str, make: Callable[[], bytes]) -> Path:
    """Return a file in the cache, made by `make` if it is missing. Several processes may do so at once."""
    path = cache_folder() / name
    if not path.exists():
        content, draft = make(), path.with_name(f".{path.name}.{os.getpid()}")
        path.parent.mkdir(exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    return path


def photo_file(content: bytes) -> Path:
    """Return a file in the cache with these bytes, so that a photo waits on disk and not in memory."""
    return cached_file(f"photos/{digest(content)}", lambda: content)
