"""From a source of any kind to its records, its captions, and a dataset of them."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nes_hf.data.captions.files import file_records
from nes_hf.data.captions.folders import folder_records
from nes_hf.data.captions.records import Caption, Fail, Source, captions_of, is_rejected
from nes_hf.data.captions.shards import shard_records
from nes_hf.data.photo_keys import DistinctNames
from nes_hf.data.photo_shards import is_sharded
from nes_hf.data.tables import Record
from nes_hf.modeling.errors import NesError, printable

logger = logging.getLogger(__name__)

_FILE_ENDINGS = (".txt", ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


def _log_skipped(file_name: str, reason: str) -> None:
    logger.error("Skipped %s. %s", printable(file_name), reason)


def read_records(source: Source, split: str = "train", fail: Fail = _log_skipped) -> Iterator[Record]:
    """Yield the source's records with all their columns. `split` is read where it has several and names none."""
    if is_sharded(source.name):
        return shard_records(source, split, fail)
    if not source.path.exists() and (source.ending in _FILE_ENDINGS or not _HUB_ID.fullmatch(source.name)):
        raise NesError(f"{source.path} does not exist.")
    if source.path.is_file() and source.ending != ".parquet":
        return file_records(source, split)
    return folder_records(source, split, fail)


def read_captions(
    source: Source | str | Path, split: str = "train", keep_empty: bool = False, fail: Fail | None = None
) -> Iterator[Caption]:
    """Yield every caption of a source, and report each sidecar or member that is unreadable to `fail` or the log."""
    source, names, count, empty, rejected = Source.of(source), DistinctNames(), 0, 0, 0
    for where, record in read_records(source, split, fail or _log_skipped):
        if is_rejected(record):
            rejected += 1
            continue
        for caption in captions_of(record, source, where, names):
            if caption.text or keep_empty:
                count += 1
                yield caption
            else:
                empty += 1
    if not count:
        raise NesError(f"{source.label} is empty: it holds no captions.")
    if empty:
        logger.warning("%s: %d rows have no caption and were left out.", source.label, empty)
    if rejected:
        logger.warning("%s: %d rows are marked as precanned or rejected, and were left out.", source.label, rejected)


def _dataset_rows(source: Source | str | Path) -> Iterator[dict[str, str | None]]:
    for caption in read_captions(source):
        yield {"caption": caption.text, "image_id": caption.image}


def load_captions(source: Source | str | Path, streaming: bool = False) -> Any:
    """Return the captions as a `datasets` dataset or stream, with the columns `caption` and `image_id`."""
    import datasets

    features = datasets.Features(caption=datasets.Value("string"), image_id=datasets.Value("string"))
    if streaming:
        next(_dataset_rows(source))  # a bad source fails here, not an hour into the run
        return datasets.IterableDataset.from_generator(_dataset_rows, features, {"source": source})
    return datasets.Dataset.from_list(list(_dataset_rows(source)), features=features)
