"""The one reader of captions, whatever holds them."""

import ast
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nes_hf.data.folders import photos_under, some
from nes_hf.data.headers import (
    CAPTION_COLUMNS,
    FILE_COLUMNS,
    HEADER_WITHIN,
    ID_COLUMNS,
    OTHER_CAPTION_COLUMNS,
    column_key,
    filled,
    find_header,
    refuse_doubtful_header,
)
from nes_hf.data.hub_datasets import open_dataset, read_dataset
from nes_hf.data.json_layouts import read_json_layout, read_json_lines
from nes_hf.data.names import DistinctNames, composed, image_key, spellings
from nes_hf.data.photo_shards import ShardRow, find_shards, is_sharded
from nes_hf.data.splits import SPLIT_COLUMNS, select_files, select_split, split_in_name
from nes_hf.data.tables import Record, read_delimited, read_workbook, sniff
from nes_hf.data.text_files import decode, parse_json, read_lines, refuse_stand_in
from nes_hf.data.xmp import read_caption, sidecar_path
from nes_hf.modeling.errors import NesError, printable, without_login
from nes_hf.modeling.terms import check_length

logger = logging.getLogger(__name__)

SIDECAR_ENDINGS = (".txt", ".caption")
DATA_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz", ".zip")
REJECTION_COLUMNS = ("is_precanned", "is_rejected")  # VizWiz's marks for a stock sentence and for spam
_FLICKR_LINE = re.compile(r"(\S+)#\d+\t(.*)", re.DOTALL)
_ENTITY_MARK = re.compile(r"\[/EN#\S+ ([^]]*)]")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_LIST_CELL = re.compile(rf"\[(?:\s*+(?:{_STRING})\s*+,?)*+\s*]")  # as pandas saves a list, or an array

Fail = Callable[[str, str], None]  # told a photo's or a shard's name, and why it is left out


def _log_skipped(file_name: str, reason: str) -> None:
    logger.error("Skipped %s. %s", printable(file_name), reason)


class Caption(NamedTuple):
    """A caption, with whatever its source says of its photo."""

    text: str
    image_id: str | int | float | None = None  # as the file has it; `image` is the form to compare
    file_name: str | None = None
    domain: str | None = None  # nocaps only

    @property
    def image(self) -> str | None:
        """The key of its photo, or None."""
        named = self.file_name if self.image_id is None else self.image_id
        return None if named is None else image_key(named)


@dataclass(frozen=True)
class Source:
    """A caption file, a folder of Parquet shards or a Hub dataset id, and how to read it."""

    name: str
    column: str | None = None
    encoding: str = "utf-8"
    split: str | None = None

    def __repr__(self) -> str:
        return f"Source({self.label!r}, column={self.column!r}, encoding={self.encoding!r}, split={self.split!r})"

    @classmethod
    def of(cls, source: "Source | str | Path") -> "Source":
        """Return a source as it is, and a name as a source with the defaults."""
        return source if isinstance(source, Source) else cls(str(source))

    @property
    def label(self) -> str:
        """Its name with no login or query, for messages."""
        return without_login(self.name)

    @property
    def columns(self) -> tuple[str, ...]:
        """The keys that its caption column may have."""
        return (column_key(self.column),) if self.column else CAPTION_COLUMNS


def _text_records(path: Path, source: Source) -> Iterator[Record]:
    lines = enumerate(islice(read_lines(path, source.encoding), HEADER_WITHIN), 1)
    opening = [(number, [line]) for number, line in lines if line.strip()]
    if not any(_FLICKR_LINE.fullmatch(line) for _, (line,) in opening):
        _, header = sniff(path, source.encoding, source.columns)
        if header and filled(header) > 1:
            yield from read_delimited(path, source.encoding, source.columns)
            return
    if not (header := find_header(opening, source.columns)):
        refuse_doubtful_header(opening, source.columns, str(path))
    column, above = source.column or "caption", header[0] if header else 0
    for number, line in islice(enumerate(read_lines(path, source.encoding), 1), above, None):
        if flickr := _FLICKR_LINE.fullmatch(line):
            yield f"line {number}", {"file_name": flickr[1], column: flickr[2]}
        elif "[/EN#" in line:
            yield (
                f"line {number}",
                {"image_id": path.stem, column: _ENTITY_MARK.sub(r"\1", check_length(line, str(path)))},
            )
        elif line.strip():
            yield f"line {number}", {column: line}


def _sidecar_of(photo: Path) -> Path | None:
    """The text file beside a photo, or else its XMP sidecar."""
    endings = (*SIDECAR_ENDINGS, *map(str.upper, SIDECAR_ENDINGS))
    texts = [photo.with_name(stem + ending) for stem in spellings(photo.stem) for ending in endings]
    return next(filter(os.path.isfile, (*texts, sidecar_path(photo), *map(photo.with_suffix, (".xmp", ".XMP")))), None)


def _sidecar_records(sidecars: dict[Path, Path | None], source: Source, fail: Fail) -> Iterator[Record]:
    """A caption a line from a text file, or the one description of an XMP sidecar."""
    bare = []
    for photo, sidecar in sidecars.items():
        name = photo.relative_to(source.name).as_posix()
        if sidecar is None:
            bare.append(name)
            continue
        try:
            texts = [read_caption(photo)] if sidecar.suffix.lower() == ".xmp" else read_lines(sidecar, source.encoding)
            captions = [check_length(text, str(sidecar)) for text in texts if text.strip()]
        except NesError as error:
            fail(name, str(error))
        else:
            yield sidecar.name, {"file_name": name, source.column or "caption": captions or ""}
    if bare:
        logger.warning(
            "%s: %d photos have no caption file, and were left out: %s.", source.label, len(bare), some(bare)
        )


def _photos_in_split(sidecars: dict[Path, Path | None], source: Source, usual: str) -> dict[Path, Path | None]:
    """Subfolders may name splits. A photo's own name does not, nor does `train` beside `bus` and `boat`."""
    tops = {photo: photo.relative_to(source.name).parent.as_posix().partition("/")[0] + "/" for photo in sidecars}
    if {split_in_name(top) for top in tops.values()} <= {"train", None}:
        tops = dict.fromkeys(tops, "./")
    chosen = select_files(sorted(set(tops.values())), source.split, usual, source.name, Path(source.name).name)
    return {photo: sidecar for photo, sidecar in sidecars.items() if tops[photo] in chosen}


def _refuse_bare_photos(folder: Path, count: int) -> None:
    """`datasets` reads a folder as whatever most of its files are, and photos only have captions in `metadata.*`."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in DATA_ENDINGS]
    if (
        count
        and count >= len(files)
        and not any(file.stem == "metadata" or file.suffix == ".parquet" for file in files)
    ):
        advice = f" If a file holds them, name that file: {some(sorted(files))}." if files else ""
        raise NesError(
            f"{folder} holds no captions: it has no metadata.jsonl or metadata.csv, and none of its photos has a "
            f".txt, .caption or .xmp file beside it.{advice}"
        )


def _folder_records(source: Source, usual: str, fail: Fail) -> Iterator[Record]:
    """Also for a Hub dataset, which is a folder elsewhere."""
    path = Path(source.name)
    tables = [path] if path.is_file() else list(path.glob("*.parquet"))
    if path.is_dir() and not tables:
        # `datasets` would take a photo named steam_train_1.png for a split of its own.
        if table := next(filter(Path.is_file, (path / "metadata.jsonl", path / "metadata.csv")), None):
            return _file_records(replace(source, name=str(table)), table.suffix, usual)
        sidecars = {photo: _sidecar_of(photo) for photo in photos_under(path)}
        if any(sidecars.values()):
            return _sidecar_records(_photos_in_split(sidecars, source, usual), source, fail)
        _refuse_bare_photos(path, len(sidecars))
    others = (*ID_COLUMNS, *FILE_COLUMNS, *map(column_key, REJECTION_COLUMNS), "domain", *SPLIT_COLUMNS)
    names = [table.name for table in tables]
    is_named = any(split_in_name(name) or name.startswith(source.split or usual) for name in names)
    if source.split and is_named:
        select_files(names, source.split, usual, source.name)  # which refuses a split that the files' names lack
    read = partial(read_dataset, open_dataset(source.name, source.split, usual), source.name, source.columns, others)
    if source.split and not path.exists():
        return read()
    return select_split(read, source.split, usual, source.name, required=bool(tables) and not is_named)


def _member_columns(members: dict[str, bytes], source: Source, photo: str) -> dict[str, Any]:
    """A tar's .txt member is its column `caption`, and its .json member holds the others."""
    content = members.get(".txt", b"") if {"caption", "txt"} & set(source.columns) else b""
    if text := decode(content, source.encoding, f"The .txt member of {photo}").strip():
        return {source.column or "caption": text}
    where = f"The .json member of {photo}"
    columns = parse_json(decode(members.get(".json", b""), source.encoding, where) or "{}", where)
    if not isinstance(columns, dict):
        raise NesError(f"{where} is not a JSON object.")
    return columns


def shard_captions(row: ShardRow, source: Source) -> tuple[str, ...]:
    """Return the captions that a shard holds for one of its photos, which may be none, or refuse unusable ones."""

    def captions_in(members: dict[str, bytes]) -> tuple[str, ...]:
        columns = _member_columns(members, source, row.file_name) if members else row.columns
        if not _find_columns(tuple(columns), source.columns)[0]:
            return ()
        return tuple(caption.text for caption in captions_of(columns, source, row.file_name) if caption.text)

    # A plain `tar cf` packs files in no order, so a photo's caption need not lie next to it.
    return captions_in(row.members) or captions_in(row.find_members())


def _shard_records(source: Source, usual: str, fail: Fail) -> Iterator[Record]:
    """A bad member costs only itself, and a damaged shard only the rest of itself."""
    for shard in find_shards(source.name, source.split, usual):
        try:
            for row in shard.rows(with_photos=False):
                try:
                    texts = list(shard_captions(row, source)) or ""
                except NesError as error:
                    fail(row.file_name, str(error))
                else:
                    yield row.file_name, {"file_name": row.file_name, source.column or "caption": texts}
        except NesError as error:
            fail(shard.name, str(error))


def read_records(source: Source, split: str = "train", fail: Fail = _log_skipped) -> Iterator[Record]:
    """Yield the source's rows with all their columns. `split` is read where the source has several and names none."""
    if is_sharded(source.name):
        return _shard_records(source, split, fail)
    path = Path(source.name)
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.exists() and (
        ending in (".txt", ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
        or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source.name)
    ):
        raise NesError(f"{path} does not exist.")
    if not path.is_file() or ending == ".parquet":
        return _folder_records(source, split, fail)
    return _file_records(source, ending, split)


def _file_records(source: Source, ending: str, usual: str) -> Iterator[Record]:
    path = Path(source.name)
    if ending in (".xls", ".ods", ".numbers", ".docx", ".pdf", ".pkl", ".pickle", ".pt", ".zip"):
        raise NesError(f"{ending} files are not read. Save {path.name} as .xlsx, .csv, .jsonl or .txt.")
    refuse_stand_in(path)
    read: Callable[[], Iterable[Record]]
    if ending == ".json":
        read = read_json_layout(path, source.encoding, source.columns)[0].copy
    elif ending in (".jsonl", ".ndjson"):
        read = partial(read_json_lines, path, source.encoding)
    elif ending in (".xlsx", ".xlsm"):
        read = list(read_workbook(path, source.columns, source.split or (usual if usual == "all" else None))).copy
    elif ending in (".csv", ".tsv"):
        read = partial(read_delimited, path, source.encoding, source.columns)
    else:
        read = partial(_text_records, path, source)
    return select_split(read, source.split, usual, source.name, required=ending != ".json")


@lru_cache(maxsize=64)
def _find_columns(names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    def matching(keys: Iterable[str]) -> list[str]:
        return [name for key in keys for name in names if column_key(name) == key]

    texts = matching(wanted) or matching(OTHER_CAPTION_COLUMNS if wanted == CAPTION_COLUMNS else ())
    return texts, matching(ID_COLUMNS), matching(FILE_COLUMNS)


def _first(record: dict[str, Any], columns: list[str]) -> Any:
    values = (record[name].strip() if isinstance(record[name], str) else record[name] for name in columns)
    return next((value for value in values if isinstance(value, str | int | float) and value != ""), None)


def is_rejected(record: dict[str, Any]) -> bool:
    """Return whether the row is marked as no real caption, which VizWiz's own scorer leaves out."""
    return any(str(record[name]).strip().lower() in ("true", "1") for name in REJECTION_COLUMNS if name in record)


def _texts(value: object) -> list[Any]:
    if isinstance(value, str) and _LIST_CELL.fullmatch(value.strip()):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(text) for text in re.findall(_STRING, value)] or [""]
    return value if isinstance(value, list) else [value]


def captions_of(
    record: dict[str, Any], source: Source, where: str, names: DistinctNames | None = None
) -> Iterator[Caption]:
    """Yield a row's captions. `names` keeps photos apart whose file names have one key."""
    texts, ids, files = _find_columns(tuple(record), source.columns)
    if len(texts) != 1:
        problem = (
            "several columns could hold the captions" if texts else f"no column is named {source.column or 'caption'!r}"
        )
        columns = ", ".join(repr(name) for name in record if name)
        raise NesError(f"{source.label}, {where}: {problem}. The columns are {columns}. Choose one with --column.")
    image_id, file_name = _first(record, ids), _first(record, files)
    if names and image_id is None and file_name is not None:
        image_id = names.clash(str(file_name))
    for text in _texts(record[texts[0]]):
        text = text.get("raw", text) if isinstance(text, dict) else text
        if not isinstance(text, str | None):
            raise NesError(f"{source.label}, {where}: the caption is not text: {str(text)[:40]}.")
        clean = " ".join(
            check_length(text or "", f"{source.label}, {where},").encode(errors="replace").decode().split()
        )
        yield Caption(composed(clean), image_id, None if file_name is None else str(file_name), record.get("domain"))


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
