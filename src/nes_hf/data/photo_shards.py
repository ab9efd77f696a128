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
from nes_hf.data.splits import RowSplit, choose_rows, marks_of, say_chosen, select_files, split_in_name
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
    def marks(self) -> dict[str, str]:
        """What its row or its .json member holds in the columns that may name a split."""
        with suppress(ValueError, TypeError, RecursionError):
            return marks_of(self.columns or dict(json.loads(self.members.get(".json", b"{}"))))
        return {}


@dataclass(frozen=True)
class Shard:
    """A tar or Parquet file, with its name inside the folder that was given."""

    name: str
    place: str  # its absolute path, or its address with no login or query
    size: int
    version: str | None  # which changes with its content, if the file system tells more than a size
    address: str = field(repr=False)  # as it was given, since it may hold the host and the login
    path: str = field(repr=False)  # in that address's file system
    split: RowSplit | None = None  # to choose its rows by, where they are marked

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
                if not self.split or self.split.holds(row.marks):
                    yield row


def _holds_bytes(open_file: Callable[[str, str], Any], path: str) -> bool:
    """Whether a Parquet file has img2dataset's column of plain bytes."""
    import pyarrow.parquet as pq

    with suppress(OSError, ValueError), open_file(path, "rb") as file:
        return any(field.name in PHOTO_COLUMNS and "binary" in str(field.type)[:12] for field in pq.read_schema(file))
    return False


def _with_photos(paths: list[str], system: Any) -> list[str]:
    """img2dataset writes a Parquet file without photos beside each tar."""
    if not (tars := {path for path in paths if path.lower().endswith(TAR_ENDINGS)}):
        return paths
    stems = {Path(path).stem for path in tars}
    return [
        path for path in paths if path in tars or (Path(path).stem not in stems and _holds_bytes(system.open, path))
    ]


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


def _row_marks(shards: Sequence[Shard]) -> Iterator[dict[str, str]]:
    for shard in shards:
        with suppress(NesError):  # which is reported when the shard's turn comes
            yield from (row.marks for row in shard.rows(with_photos=False))


def _in_split(shards: list[Shard], split: str | None, usual: str, source: str, folder: str) -> list[Shard]:
    """By the marks of their rows, unless the shards' names tell splits apart or answer for the one that is named."""
    by_name = {shard.name: shard for shard in shards}
    named = set(map(split_in_name, by_name))
    is_by_name = (split or usual) == "all" or len(named) > 1 or (split and any(named))
    is_marked = not is_by_name and next(_row_marks(shards), None)
    if is_marked and (chosen := choose_rows(_row_marks(shards), split, usual, source)):
        if not split:
            say_chosen(source, usual)
        return [replace(shard, split=chosen) for shard in shards]
    return [by_name[name] for name in select_files(list(by_name), split, usual, source, folder)]


def find_shards(name: str | Path, split: str | None = None, usual: str = "all") -> list[Shard]:
    """Return the shards of a file, a folder or a pattern: those of the named or else the usual split."""
    address, source = str(name), without_login(str(name))
    with reaching(source):
        system, root = connect(address)
        folder, found = list_files(system, root, SHARD_ENDINGS)
        names = {path: posixpath.relpath("/" + path, "/" + folder) for path in sorted(found)}
        paths = [path for path in names if path.lower().endswith(SHARD_ENDINGS) and "/." not in "/" + names[path]]
        shards = []
        for path in _with_photos(paths, system):
            size, version = size_and_version(system, path, found[path])
            shards.append(Shard(names[path], place_of(system, path, address), size, version, address, path))
    if not shards:
        raise NesError(f"There are no .tar or .parquet shards in {source}.")
    return _in_split(shards, split, usual, source, Path(folder).name)
