"""Photos and their captions, streamed from WebDataset tars and Parquet files in a folder or at any fsspec address."""

import logging
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from nes_hf.data.folders import photos_under
from nes_hf.data.splits import select_files
from nes_hf.modeling.errors import NesError, loading, without_login
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS

logger = logging.getLogger(__name__)

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")
PHOTO_COLUMNS = ("jpg", "jpeg", "png", "webp", "image")
LARGEST_MEMBER = 1 << 30  # bytes
# What the listings of S3, Google Cloud, Azure, the Hub, HTTP, zip files, FTP and disks call a file's version.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "CRC", "mtime", "Last-Modified", "LastModified", "modify", "created")


class ShardRow(NamedTuple):
    """A photo's name, which opens with its shard's, its file's bytes, and the other columns of its row."""

    file_name: str
    photo: bytes
    columns: dict[str, Any]
    text: bytes = b""  # a tar's .txt member
    json: bytes = b""  # and its .json member


def _members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in iter(archive.next, None):
        archive.members.clear()  # type: ignore[attr-defined]  # or they would pile up
        if member.isfile() and not posixpath.basename(member.name).startswith("."):
            yield member
    # tarfile stops without a word at a header that is damaged or missing. A whole archive ends in two empty blocks.
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
        raise tarfile.ReadError("it is damaged or cut short")


def _sample_key(member: tarfile.TarInfo) -> tuple[str, str]:
    folder, name = posixpath.split(member.name)
    return folder, name.partition(".")[0]


@dataclass(frozen=True)
class Shard:
    """A tar or Parquet file, with its name inside the folder that was given."""

    name: str
    place: str  # its absolute path, or its address with no login or query
    size: int
    version: str | None  # which changes with its content, if the file system tells more than a size
    address: str = field(repr=False)  # as it was given, since it may hold the host and the login
    path: str = field(repr=False)  # in that address's file system

    def _tar_rows(self, file: IO[bytes], with_photos: bool) -> Iterator[ShardRow]:
        with tarfile.open(fileobj=file, mode="r|*") as archive:
            for _, members in groupby(_members(archive), _sample_key):
                photos, texts = {}, {}
                for member in members:
                    ending = posixpath.splitext(member.name)[1].lower()
                    is_photo = ending in PHOTO_ENDINGS + HEIC_ENDINGS
                    wanted = (with_photos if is_photo else ending in (".txt", ".json")) and member.size < LARGEST_MEMBER
                    content = archive.extractfile(member).read() if wanted else b""  # type: ignore[union-attr]
                    if is_photo:
                        photos[posixpath.normpath(member.name)] = content
                    else:
                        texts[ending] = content
                for name, photo in photos.items():
                    yield ShardRow(f"{self.name}/{name}", photo, {}, texts.get(".txt", b""), texts.get(".json", b""))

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
            yield ShardRow(f"{self.name}/{name}", photo["bytes"] or b"" if isinstance(photo, dict) else photo, row)
        if failed:
            logger.warning("%s: %d rows are left out, since their photos were never downloaded.", self.name, failed)

    def rows(self, with_photos: bool = True) -> Iterator[ShardRow]:
        """Yield the shard's photos in order, or only their names and columns."""
        import fsspec

        read = self._parquet_rows if self.name.lower().endswith(".parquet") else self._tar_rows
        with loading(f"the shard {self.name}"), fsspec.url_to_fs(self.address)[0].open(self.path, "rb") as file:
            yield from read(file, with_photos)


def _holds_bytes(path: Path) -> bool:
    """Whether a Parquet file has img2dataset's column of plain bytes."""
    import pyarrow.parquet as pq

    with suppress(OSError, ValueError):
        return any(field.name in PHOTO_COLUMNS and "binary" in str(field.type)[:12] for field in pq.read_schema(path))
    return False


def is_sharded(name: str | Path) -> bool:
    """Return whether a name is an fsspec address, or img2dataset's tars or Parquet files here."""
    if "://" in str(name):
        return True
    path = Path(name)
    files = sorted(path.iterdir()) if path.is_dir() else [path] if path.is_file() else []
    tars = (file for file in files if file.name.lower().endswith(TAR_ENDINGS))
    found = any(tars) or any(_holds_bytes(file) for file in files if file.suffix.lower() == ".parquet")
    return found and not (path.is_dir() and any(photos_under(path)))


def _version(facts: dict[str, Any]) -> str | None:
    return next((f"{facts.get('size')} {facts[key]}" for key in _VERSION_KEYS if facts.get(key)), None)


def find_shards(name: str | Path, split: str | None = None) -> list[Shard]:
    """Return the shards of a file, a folder or a pattern. Parquet files beside tars hold no photos."""
    import fsspec

    with loading(str(name)):
        system, root = fsspec.url_to_fs(str(name))
        is_pattern = "*" in root and not system.exists(root)
        is_file = not is_pattern and root.lower().endswith((*TAR_ENDINGS, ".parquet")) and system.isfile(root)
        found = (
            system.glob(root, detail=True)
            if is_pattern
            else {root: system.info(root)}
            if is_file
            else system.find(root, detail=True)
        )
    folder = posixpath.dirname(root.partition("*")[0]) if is_pattern or is_file else root
    link, colons, chain = without_login(str(name)).partition("::")  # the chain is the archive or store it lies in
    host = "://".join(urlsplit(link)[:2]) if hasattr(system, "host") else ""  # FTP, SFTP and SMB keep it apart
    shards = [
        Shard(
            posixpath.relpath("/" + path, "/" + folder),
            (host + path if host else without_login(system.unstrip_protocol(path))).removeprefix("file://")
            + colons
            + chain,
            facts.get("size") or 0,
            _version(facts),
            str(name),
            path,
        )
        for path, facts in sorted(found.items())
    ]
    shards = [shard for shard in shards if not any(part.startswith(".") for part in shard.name.split("/"))]
    for endings in (TAR_ENDINGS, (".parquet",)):
        if chosen := {shard.name: shard for shard in shards if shard.name.lower().endswith(endings)}:
            return [chosen[kept] for kept in select_files(list(chosen), split, without_login(str(name)))]
    raise NesError(f"There are no .tar or .parquet shards in {name}.")
