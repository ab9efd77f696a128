"""Opening a Hub dataset, a dataset folder or Parquet files as a stream."""

import re
from pathlib import Path
from typing import Any

from nes_hf.data.splits import default_split, is_in_split, select_files, split_in_name
from nes_hf.data.text_files import refuse_stand_in
from nes_hf.modeling.errors import loading

_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")


def parquet_files(path: Path) -> list[Path]:
    """Return a folder's Parquet files, or a file itself."""
    return [path] if path.is_file() else sorted(path.glob("*.parquet"))


def _shards(path: Path, split: str | None, usual: str) -> list[Path]:
    """A folder's Parquet files; where their names tell splits apart, those of one."""
    shards = {shard.name: shard for shard in parquet_files(path)}
    for shard in shards.values():
        refuse_stand_in(shard)
    splits = {found[1] if (found := _HUB_SHARD.match(name)) else split_in_name(name) for name in shards}
    # A lone split is what the default means, and unmarked files may have a column of splits.
    if len(splits) < 2 and (split in (None, "train") or not any(map(split_in_name, shards))):
        return list(shards.values())
    return [shards[name] for name in select_files(list(shards), split, usual, str(path))]


def _stream(name: str, split: str | None, usual: str) -> Any:
    import datasets

    if split not in (None, "all"):
        return datasets.load_dataset(name, split=split, streaming=True)
    streams = datasets.load_dataset(name, streaming=True)
    usual = "train" if usual == "all" and not Path(name).exists() else usual
    split = split or default_split(list(streams), usual, name)
    chosen = [stream for key, stream in streams.items() if is_in_split(key, split)]
    return datasets.concatenate_datasets(chosen) if len(chosen) > 1 else chosen[0]


def open_dataset(name: str, split: str | None, usual: str = "train") -> Any:
    """Return a Hub dataset, a dataset folder or a Parquet file as a stream, with its images left undecoded."""
    import datasets

    path = Path(name)
    with loading(f"{name}, which is " + ("a dataset" if path.exists() else "no file here, as a Hub dataset")):
        if shards := _shards(path, split, usual):
            stream = datasets.Dataset.from_parquet([str(shard) for shard in shards]).to_iterable_dataset()
        else:
            stream = _stream(name, split, usual)
        return stream.decode(False) if stream.features else stream
