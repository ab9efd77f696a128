"""Data that is prepared for training: a folder of Parquet shards, built a shard at a time by any processes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nes_hf.data.destinations import check_writable, holds_files
from nes_hf.data.digests import changed_inputs
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.storage import MANIFEST, read_json, read_manifest, replacing, write_manifest


@dataclass(frozen=True)
class PreparedData:
    """A folder of Parquet shards, with their number and the settings that made them."""

    folder: Path
    count: int
    settings: dict[str, Any]

    @classmethod
    def open(cls, folder: str | Path, kind: str) -> "PreparedData":
        """Return the data in an existing folder of that kind."""
        manifest = read_manifest(Path(folder), f"set of {kind}")
        return cls(Path(folder), manifest["shards"], manifest["settings"])

    @classmethod
    def create(
        cls, folder: str | Path, kind: str, count: int, settings: dict[str, Any], inputs: dict[str, str] | None = None
    ) -> "PreparedData":
        """Start the folder, or go on with it if its settings and the digests of its `inputs` are the same."""
        folder = Path(folder)
        check_writable(folder)
        if (folder / MANIFEST).exists():
            earlier = cls.open(folder, kind).settings
            if changed := [name for name in earlier | settings if earlier.get(name) != settings.get(name)]:
                raise NesError(f"{folder} was started with other settings: {', '.join(changed)}. Name a new folder.")
            if changed := changed_inputs(read_json(folder / MANIFEST).get("inputs", {}), inputs or {}):
                raise NesError(
                    f"The content of the {changed[0]} has changed since {folder} was started. Name a new folder."
                )
        elif holds_files(folder):
            raise NesError(f"{folder} holds other files. Name a new or empty folder.")
        else:
            write_manifest(folder, f"set of {kind}", [], shards=count, settings=settings, inputs=inputs or {})
        return cls(folder, count, settings)

    def path(self, number: int) -> Path:
        """Return a shard's path, by whose name `datasets` takes the shards alone as its train split."""
        return self.folder / f"train-{number:05d}-of-{self.count:05d}.parquet"

    def missing(self) -> list[int]:
        """Return the numbers of the shards that are not written yet."""
        return [number for number in range(self.count) if not self.path(number).exists()]

    def write(self, number: int, rows: list[dict[str, Any]], features: Any) -> None:
        """Write one shard, whole or not at all."""
        table = pa.Table.from_pylist(rows, features.arrow_schema)
        with replacing(self.path(number)) as draft, draft.open("wb") as file:
            # A dictionary this large stores a photo once, however many rows repeat it.
            pq.write_table(table, file, write_page_checksum=True, dictionary_pagesize_limit=1 << 30)
            file.flush()
            os.fsync(file.fileno())

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield the shards that exist so far."""
        done = [path for number in range(self.count) if (path := self.path(number)).exists()]
        if not done:
            raise NesError(f"{self.folder} has no finished shard yet.")
        for path in done:
            with loading(f"{path}, which is damaged (delete it and run its command again)"):
                table = pq.read_table(path, columns=columns and list(columns), page_checksum_verification=True)
            yield table

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return those shards as one table."""
        return pa.concat_tables(self.tables(columns))
