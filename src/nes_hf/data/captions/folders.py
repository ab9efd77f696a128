"""The records of a folder: its metadata file, the sidecars of its photos, or a dataset here or on the Hub."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nes_hf.data.captions.files import file_records
from nes_hf.data.captions.records import FILE_COLUMNS, ID_COLUMNS, REJECTION_COLUMNS, Fail, Source
from nes_hf.data.folders import photos_under, some
from nes_hf.data.hub_datasets import open_dataset, parquet_files
from nes_hf.data.photo_keys import spellings
from nes_hf.data.splits import SPLIT_COLUMNS, select_files, select_split, split_in_name
from nes_hf.data.tables import Record, column_key
from nes_hf.data.text_files import read_lines
from nes_hf.data.xmp.sidecar import read_caption, sidecar_path
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.terms import check_length
from nes_hf.parsing.layout import is_document

logger = logging.getLogger(__name__)

SIDECAR_ENDINGS = (".txt", ".caption")
METADATA_FILES = ("metadata.jsonl", "metadata.csv")
DATA_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz", ".zip")
_OTHER_COLUMNS = (*ID_COLUMNS, *FILE_COLUMNS, *map(column_key, REJECTION_COLUMNS), "domain", *SPLIT_COLUMNS)


def sidecar_of(photo: Path) -> Path | None:
    """Return the text file beside a photo, or else its XMP sidecar."""
    endings = (*SIDECAR_ENDINGS, *map(str.upper, SIDECAR_ENDINGS))
    texts = [photo.with_name(stem + ending) for stem in spellings(photo.stem) for ending in endings]
    return next(filter(os.path.isfile, (*texts, sidecar_path(photo), *map(photo.with_suffix, (".xmp", ".XMP")))), None)


def sidecar_texts(sidecar: Path, source: Source, photo: Path = Path()) -> list[str]:
    """Return a caption a line of a text file, or its whole Markdown or JSON, or the description in a photo's XMP."""
    lines = [read_caption(photo)] if sidecar.suffix.lower() == ".xmp" else list(read_lines(sidecar, source.encoding))
    texts = ["".join(lines)] if source.keeps_layout and is_document("".join(lines)) else lines
    return [check_length(text, str(sidecar)) for text in texts if text.strip()]


def _sidecar_records(sidecars: dict[Path, Path | None], source: Source, fail: Fail) -> Iterator[Record]:
    bare = []
    for photo, sidecar in sidecars.items():
        name = photo.relative_to(source.name).as_posix()
        if sidecar is None:
            bare.append(name)
            continue
        try:
            captions = sidecar_texts(sidecar, source, photo)
        except NesError as error:
            fail(name, str(error))
        else:
            yield sidecar.name, {"file_name": name, source.caption_column: captions or ""}
    if bare:
        message = "%s: %d photos have no caption file, and were left out: %s."
        logger.warning(message, source.label, len(bare), some(bare))


def _photos_in_split(sidecars: dict[Path, Path | None], source: Source, usual: str) -> dict[Path, Path | None]:
    """Subfolders may name splits. A photo's own name does not, nor does `train` beside `bus` and `boat`."""
    tops = {photo: photo.relative_to(source.name).parent.as_posix().partition("/")[0] + "/" for photo in sidecars}
    if {split_in_name(top) for top in tops.values()} <= {"train", None}:
        tops = dict.fromkeys(tops, "./")
    chosen = select_files(sorted(set(tops.values())), source.split, usual, source.name, source.path.name)
    return {photo: sidecar for photo, sidecar in sidecars.items() if tops[photo] in chosen}


def _refuse_bare_photos(folder: Path, count: int) -> None:
    """`datasets` reads a folder as whatever most of its files are, and photos only have captions in `metadata.*`."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in DATA_ENDINGS]
    is_dataset = any(file.stem == "metadata" or file.suffix == ".parquet" for file in files)
    if count and count >= len(files) and not is_dataset:
        advice = f" If a file holds them, name that file: {some(sorted(files))}." if files else ""
        raise NesError(
            f"{folder} holds no captions: it has no metadata.jsonl or metadata.csv, and none of its photos has a "
            f".txt, .caption or .xmp file beside it.{advice}"
        )


def _stream_records(stream: Any, source: Source) -> Iterator[Record]:
    """If the stream has a caption column, only the columns that tell of captions are fetched."""
    texts = [column for column, kind in (stream.features or {}).items() if type(kind).__name__ != "Image"]
    if any(column_key(column) in source.columns for column in texts):
        stream = stream.select_columns([name for name in texts if column_key(name) in source.columns + _OTHER_COLUMNS])
    with loading(source.name):
        for number, record in enumerate(stream, 1):
            yield f"row {number}", record


def _dataset_records(source: Source, usual: str) -> Iterator[Record]:
    """Its files' names may tell its splits apart, and so may a column."""
    names = [file.name for file in parquet_files(source.path)]
    is_named = any(split_in_name(name) or name.startswith(source.split or usual) for name in names)
    if source.split and is_named:
        select_files(names, source.split, usual, source.name)  # which refuses a split that the files' names lack
    read = partial(_stream_records, open_dataset(source.name, source.split, usual), source)
    if source.split and not source.path.exists():
        return read()
    return select_split(read, source.split, usual, source.name, required=bool(names) and not is_named)


def folder_records(source: Source, usual: str, fail: Fail) -> Iterator[Record]:
    """Yield the records of a folder, a Parquet file or a Hub dataset: those of its named or else the usual split."""
    if (folder := source.path).is_dir() and not parquet_files(folder):
        # `datasets` would take a photo named steam_train_1.png for a split of its own.
        if table := next(filter(Path.is_file, (folder / name for name in METADATA_FILES)), None):
            return file_records(replace(source, name=str(table)), usual)
        sidecars = {photo: sidecar_of(photo) for photo in photos_under(folder)}
        if any(sidecars.values()):
            return _sidecar_records(_photos_in_split(sidecars, source, usual), source, fail)
        _refuse_bare_photos(folder, len(sidecars))
    return _dataset_records(source, usual)
