"""The photos to caption: files, folders, shards or a dataset."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.captions import Source, shard_captions
from nes_hf.data.folders import UNREAD_ENDINGS, photos_under, pictures_under, some
from nes_hf.data.hub_datasets import open_dataset
from nes_hf.data.photo_shards import Shard, find_shards
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)

FILES_IN_PIECE = 256


class Input(NamedTuple):
    """A photo to caption, under the name that its row gets."""

    file_name: str
    photo: Path | bytes


class Sample(NamedTuple):
    """A photo with the captions of it that are to be checked."""

    file_name: str
    photo: Path | bytes
    captions: tuple[str, ...]


def is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches, in any letter case, a file's name, a folder above it, or a run of those."""
    parts = name.lower().split("/") if patterns else []
    runs = ["/".join(parts[start:end]) for start in range(len(parts)) for end in range(start + 1, len(parts) + 1)]
    tidied = (
        pattern.lower().replace("\\", "/").removeprefix("./").removeprefix("**/").rstrip("/") for pattern in patterns
    )
    return any(fnmatchcase(run, pattern) for pattern in tidied for run in runs)


@dataclass(frozen=True)
class Piece:
    """A share of the work: a shard, with the `source` that says how to read any captions in it, or some files."""

    name: str
    version: str  # which changes with its content
    shard: Shard | None = None
    files: Sequence[Input | Sample] = ()
    exclude: Sequence[str] = ()
    source: Source | None = None

    def samples(self, fail: Callable[[str, str], None]) -> Iterator[Input | Sample]:
        """Yield its photos. A damaged shard ends with a call of `fail`, with its name and the reason."""
        yield from self.files
        if self.shard is None:
            return
        try:
            for row in self.shard.rows():
                name = self.name + row.file_name.removeprefix(self.shard.name)
                if self.source and not is_excluded(name, self.exclude):
                    yield Sample(name, row.photo, shard_captions(row, self.source))
                elif not is_excluded(name, self.exclude):
                    yield Input(name, row.photo)
        except NesError as error:
            fail(self.name, str(error))


def shard_pieces(sources: Sequence[str], exclude: Sequence[str] = (), source: Source | None = None) -> list[Piece]:
    """Return a piece for each shard of these files, folders or addresses."""
    found = [(number, shard) for number, name in enumerate(sources) for shard in find_shards(name)]
    clash = len({shard.name for _, shard in found}) < len(found)
    named = ((f"{number}/" * clash + shard.name, shard) for number, shard in found)
    return [
        Piece(name, digest(shard.size, exclude, source and source.column), shard, (), exclude, source)
        for name, shard in named
        if not is_excluded(name, exclude)
    ]


def file_pieces(photos: Sequence[Input | Sample]) -> list[Piece]:
    """Return files in pieces of a few hundred."""
    pieces = []
    for number, start in enumerate(range(0, len(photos), FILES_IN_PIECE)):
        given = photos[start : start + FILES_IN_PIECE]
        paths = [Path(str(photo.photo)).absolute() for photo in given]  # for a worker in another folder
        sizes = [path.stat().st_size if path.is_file() else 0 for path in paths]
        files = [photo._replace(photo=path) for photo, path in zip(given, paths, strict=True)]
        version = digest([(photo[0], photo[2:]) for photo in given], sizes)
        pieces.append(Piece(f"photos-{number:05d}", version, files=files))
    return pieces


def is_dataset(name: str | Path) -> bool:
    """Return whether a name is a Hub dataset or Parquet files, and not photos."""
    path = Path(name)
    if path.exists():
        return path.suffix == ".parquet" or (
            path.is_dir() and any(path.glob("*.parquet")) and not any(photos_under(path))
        )
    hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(name)) and not path.parent.is_dir()
    return bool(hub_id) and path.suffix.lower() not in PHOTO_ENDINGS + HEIC_ENDINGS


def dataset_inputs(name: str, split: str) -> Iterator[Input]:
    """Yield a dataset's photos, named by row number and file name since datasets repeat and omit names."""
    stream = open_dataset(name, split)
    columns = [column for column, kind in (stream.features or {}).items() if type(kind).__name__ == "Image"]
    if not columns:
        raise NesError(f"{name} has no image column. Its columns are: {', '.join(stream.column_names or ())}.")

    def rows() -> Iterator[Input]:
        import fsspec

        with loading(name):
            for number, row in enumerate(stream.select_columns(columns[:1])):
                image = row[columns[0]] or {"bytes": b"", "path": None}
                if (content := image["bytes"]) is None:
                    with fsspec.open(image["path"], "rb") as file:
                        content = file.read()
                stored_name = Path((image["path"] or "").partition("::")[0]).name
                yield Input(f"{number}/{stored_name}" if stored_name else str(number), content)

    return rows()


def file_inputs(paths: Sequence[str | Path], root: Path, exclude: Sequence[str] = ()) -> list[Input]:
    """Return each photo once, named relative to `root` where that is a folder that was given."""
    found: dict[Path, None] = {}
    unread = []
    for path in map(Path, paths):
        for picture in pictures_under(path) if path.is_dir() else [path]:
            if is_excluded(picture.relative_to(path if path.is_dir() else path.parent).as_posix(), exclude):
                continue
            if picture.suffix.lower() in UNREAD_ENDINGS and picture != path:
                unread.append(picture)
            else:
                found[picture] = None
    if unread:
        message = '%d files are left out: %s. RAW and JPEG XL need pip install ".[raw]", and JPEG 2000 is not read.'
        logger.warning(message, len(unread), some(unread))
    if not found:
        raise NesError(
            f"There are no photos in {', '.join(map(str, paths))}{', but for excluded ones' * bool(exclude)}."
        )
    if not any(path.exists() for path in found):
        raise NesError(f"{next(iter(found))} does not exist.")
    return [Input((path if root == Path() else Path(os.path.relpath(path, root))).as_posix(), path) for path in found]
