"""Rows from Hub datasets, dataset folders and Parquet files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nes_hf.data.headers import column_key
from nes_hf.data.splits import is_in_split, no_such_split
from nes_hf.data.tables import Record
from nes_hf.data.text_files import refuse_stand_in
from nes_hf.modeling.errors import loading

_SHARD_NAME = re.compile(r"(\w+)-\d{5}-of-\d{5}.*|(train|val|valid|validation|dev|test)")


def _shards(path: Path, split: str) -> list[Path]:
    """A folder's Parquet files; where their names tell several splits apart, those of one."""
    shards = [path] if path.is_file() else sorted(path.glob("*.parquet"))
    splits = {shard: found[1] or found[2] for shard in shards if (found := _SHARD_NAME.fullmatch(shard.stem))}
    for shard in shards:
        refuse_stand_in(shard)
    if len(set(splits.values())) < 2:
        return shards
    if chosen := [shard for shard, name in splits.items() if is_in_split(name, split)]:
        return chosen
    raise no_such_split(str(path), split, set(splits.values()))


def open_dataset(name: str, split: str) -> Any:
    """Return a Hub dataset, a dataset folder or a Parquet file as a stream, with its images left undecoded."""
    import datasets

    path = Path(name)
    with loading(f"{name}, which is " + ("a dataset" if path.exists() else "no file here, as a Hub dataset")):
        if shards := _shards(path, split):
            stream = datasets.Dataset.from_parquet([str(shard) for shard in shards]).to_iterable_dataset()
        else:
            stream = datasets.load_dataset(name, split=split, streaming=True)
        return stream.decode(False) if stream.features else stream


def read_dataset(name: str, split: str, names: Sequence[str], others: Sequence[str]) -> Iterator[Record]:
    """Yield a dataset's rows. If it has one of the caption columns `names`, only those and `others` are fetched."""
    stream = open_dataset(name, split)
    text = [column for column, kind in (stream.features or {}).items() if type(kind).__name__ != "Image"]
    if any(column_key(column) in names for column in text):
        stream = stream.select_columns([column for column in text if column_key(column) in (*names, *others)])
    with loading(name):
        for number, record in enumerate(stream, 1):
            yield f"row {number}", record
