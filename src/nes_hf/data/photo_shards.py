"""Photos and their captions, streamed from WebDataset tars and Parquet files in a folder or at any fsspec address."""

import json
import logging
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from nes_hf.data.addresses import BRACES, connect, list_files, place_of, reaching, size_and_version
from nes_hf.data.folders import photos_under
from nes_hf.data.splits import is_in_split, marked_split, no_such_split, select_files, split_in_name
from nes_hf.data.tar_samples import caption_members, tar_photos, tar_texts
from nes_hf.modeling.errors import NesError, without_login
from nes_hf.modeling.photos import PHOTO_ENDINGS

logger = logging.getLogger(__name__)

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")
SHARD_ENDINGS = (*TAR_ENDINGS, ".parquet")
PHOTO_COLUMNS = ("jpg", "jpeg", "png", "webp", "image")
BLOCK_SIZE = 5 << 20  # bytes in a request; FTP's own 64 KB would take a new connection for each photo


class ShardRow(NamedTuple):
    """A photo's name, which opens with its shard's, its file's bytes, and the other columns of its row."""

    file_name: str
    photo: bytes
    columns: dict[str, Any]
    members: dict[str, bytes]  # the .txt and .json members next to it in a tar, by ending
    find_members: Callable[[], dict[str, bytes]] = dict  # the same from anywhere in the tar, which is read again

    @property
    def split(self) -> str | None:
        """The split that a column of its row or of its .json member names, or None."""
        with suppress(ValueError, TypeError, RecursionError):
            return marked_split(self.columns or dict(json.loads(self.members.get(".json", b"{}"))))
        return None


@dataclass(frozen=True)
class Shard:
    """A tar or Parquet file, with its name inside the folder that was given."""

    name: str
    place: str  # its absolute path, or its address with no login or query
    size: int
    version: str | None  # which changes with its content, if the file system tells more than a size
    address: str = field(repr=False)  # as it was given, since it may hold the host and the login
    path: str = field(repr=False)  # in that address's file system
    split: str | None = None  # to choose its rows by, where they are marked and its name is not

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with reaching(f"the shard {self.name}"):
            system, _ = connect(self.address)  # an archive's file system closes it when it is dropped
            with system.open(self.path, "rb", BLOCK_SIZE) as file:
                yield file

    def _tar_rows(self, file: IO[bytes], with_photos: bool) -> Iterator[ShardRow]:
        @cache
        def all_texts() -> dict[str, bytes]:
            texts: dict[str, bytes] = {}
            with suppress(NesError), self._open() as again:  # the first reading reports any damage
                texts.update(tar_texts(again))
            return texts

        def find_members(photo: str) -> dict[str, bytes]:
            return caption_members(photo, all_texts())

        for name, photo, members in tar_photos(file, self.name, with_photos):
            yield ShardRow(f"{self.name}/{name}", photo, {}, members, partial(find_members, name))

    def _parquet_rows(self, file: IO[bytes], with_photos: bool) -> Iterator[ShardRow]:
        import pyarrow.parquet as pq

        table, failed = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False), 0
        names = table.schema_arrow.names
        if (column := next((name for name in PHOTO_COLUMNS if name in names), None)) is None and with_photos:
            raise NesError(f"{self.name} has no column of photos. Its columns are: {', '.join(names)}.")
        batches = table.iter_batches(32, columns=[name for name in names if with_photos or name != column])
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            photo = row.pop(column, b"")
            if photo is None or ("url" in row and row.get("status") not in (None, "success")):
                failed += 1
                continue
            name = f"{row['key']}.{column}" if row.get("key") and column != "image" else number
            content = photo["bytes"] or b"" if isinstance(photo, dict) else photo
            yield ShardRow(f"{self.name}/{name}", content, row, {})
        if failed:
            logger.warning("%s: %d rows are left out, since their photos were never downloaded.", self.name, failed)

    def rows(self, with_photos: bool = True) -> Iterator[ShardRow]:
        """Yield the shard's photos in order, or only their names and columns."""
        read = self._tar_rows if self.name.lower().endswith(TAR_ENDINGS) else self._parquet_rows
        with self._open() as file:
            for row in read(file, with_photos):
                if not self.split or is_in_split(row.split or "train", self.split):
                    yield row


def _holds_bytes(open_file: Callable[[str, str], Any], path: str) -> bool:
    """Whether a Parquet file has img2dataset's column of plain bytes."""
    import pyarrow.parquet as pq

    with suppress(OSError, ValueError), open_file(path, "rb") as file:
        return any(field.name in PHOTO_COLUMNS and "binary" in str(field.type)[:12] for field in pq.read_schema(file))
    return False


def is_sharded(name: str | Path) -> bool:
    """Return whether a name is an fsspec address, a pattern of shards, or img2dataset's tars or Parquet files here."""
    path, text = Path(name), str(name).lower()
    if "://" in text or not path.exists():
        return "://" in text or (text.endswith(SHARD_ENDINGS) and bool("*" in text or BRACES.search(text)))
    has_table = any(chain(*map(path.glob, ("metadata.jsonl", "metadata.csv", "*.parquet"))))
    patterns = ["*"] if has_table else ["*", "*/*", "**/*"]  # `**` alone would not look into a linked folder
    for file in chain(*map(path.glob, patterns)) if path.is_dir() else [path]:
        text = file.name.lower()
        if text.endswith(TAR_ENDINGS) or (text.endswith(".parquet") and _holds_bytes(open, str(file))):
            return not (path.is_dir() and any(photos_under(path)))
        if text.endswith(PHOTO_ENDINGS) and not any(part.startswith(".") for part in file.relative_to(path).parts):
            break
    return False


def _row_splits(shards: Sequence[Shard]) -> Iterator[str | None]:
    for shard in shards:
        with suppress(NesError):  # which is reported when the shard's turn comes
            yield from (row.split for row in shard.rows(with_photos=False))


def _in_split(shards: list[Shard], split: str | None, source: str, folder: str) -> list[Shard]:
    """By the shards' names, or where those tell nothing, by the marks of their rows."""
    by_name = {shard.name: shard for shard in shards}
    if not split or split == "all" or any(map(split_in_name, by_name)) or not next(_row_splits(shards), None):
        return [by_name[name] for name in select_files(list(by_name), split, source, folder)]
    found = set()
    for mark in _row_splits(shards):
        found.add(mark or "train")
        if is_in_split(mark or "train", split):
            return [replace(shard, split=split) for shard in shards]
    raise no_such_split(source, split, found)


def find_shards(name: str | Path, split: str | None = None) -> list[Shard]:
    """Return the shards of a file, a folder or a pattern: those of one split, or all if none is named."""
    address, source = str(name), without_login(str(name))
    with reaching(source):
        system, root = connect(address)
        folder, found = list_files(system, root, SHARD_ENDINGS)
        names = {path: posixpath.relpath("/" + path, "/" + folder) for path in sorted(found)}
        paths = [path for path in names if path.lower().endswith(SHARD_ENDINGS) and "/." not in "/" + names[path]]
        tars = {Path(path).stem for path in paths if path.lower().endswith(TAR_ENDINGS)}
        shards = [
            Shard(
                names[path],
                place_of(system, path, address),
                *size_and_version(system, path, found[path]),
                address,
                path,
            )
            for path in paths
            # img2dataset writes a Parquet file without photos beside each tar.
            if not tars
            or path.lower().endswith(TAR_ENDINGS)
            or (Path(path).stem not in tars and _holds_bytes(system.open, path))
        ]
    if not shards:
        raise NesError(f"There are no .tar or .parquet shards in {source}.")
    return _in_split(shards, split, source, Path(folder).name)
