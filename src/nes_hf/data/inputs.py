"""The photos to caption: files, folders, shards or a dataset."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.captions import Source, shard_captions
from nes_hf.data.captions.records import Fail
from nes_hf.data.folders import UNREAD_ENDINGS, photos_under, pictures_under, refuse_inside_library, warn_of_unread
from nes_hf.data.hub_datasets import open_dataset
from nes_hf.data.photo_keys import composed
from nes_hf.data.photo_shards import Shard, find_shards
from nes_hf.modeling.errors import NesError, loading, without_login
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS
from nes_hf.modeling.storage import digest


class Input(NamedTuple):
    """A photo under the name that its row gets, with any captions of it that are to be checked."""

    file_name: str
    photo: Path | bytes
    captions: tuple[str, ...] = ()


@dataclass(frozen=True)
class PhotoSet:
    """The photos of one source: a folder, some files, a shard or a dataset."""

    place: str  # an absolute path or an address, without any login
    files: Sequence[Input] = ()
    stream: Callable[[Fail], Iterator[Input]] | None = field(default=None, repr=False)
    prefix: str = ""  # what each streamed photo's name opens with: a shard's name and a slash
    is_folder: bool = False
    version: str | None = None  # changes with a shard's content, where its file system can tell
    exclude: Sequence[str] = ()  # the patterns by which some of its photos were left out

    @property
    def name(self) -> str:
        """What a message calls it."""
        return self.prefix.rstrip("/") or self.place

    @property
    def shard(self) -> str | None:
        """The name of a shard's file, which is empty for a dataset and None for files."""
        return Path(self.prefix).name if self.stream else None

    def photos(self, fail: Fail) -> Iterator[Input]:
        """Yield the photos. One that is unusable goes to `fail`, and a damaged stream raises `NesError`."""
        yield from self.files
        for photo in self.stream(lambda name, reason: fail(self.prefix + name, reason)) if self.stream else ():
            yield photo._replace(file_name=self.prefix + photo.file_name)


def is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches, in any letter case, a file's name, a folder above it, or a run of those."""
    parts = composed(name).lower().split("/") if patterns else []
    runs = ["/".join(parts[start:end]) for start in range(len(parts)) for end in range(start + 1, len(parts) + 1)]
    tidied = (
        composed(pattern).lower().replace("\\", "/").removeprefix("./").removeprefix("**/").rstrip("/")
        for pattern in patterns
    )
    return any(fnmatchcase(run, pattern) for pattern in tidied for run in runs)


def _shard_inputs(
    shard: Shard, prefix: str, exclude: Sequence[str], captions: Source | None, fail: Fail
) -> Iterator[Input]:
    for row in shard.rows():
        name = row.file_name.removeprefix(f"{shard.name}/")
        if is_excluded(prefix + name, exclude):
            continue
        try:
            yield Input(name, row.photo, shard_captions(row, captions) if captions else ())
        except NesError as error:
            fail(name, str(error))


def shard_sets(
    sources: Sequence[str], split: str | None = None, exclude: Sequence[str] = (), captions: Source | None = None
) -> list[PhotoSet]:
    """Return a set for each shard of these files, folders or addresses. `captions` says how to read theirs."""
    found = {shard.place: (number, shard) for number, name in enumerate(sources) for shard in find_shards(name, split)}
    clash = len({shard.name for _, shard in found.values()}) < len(found)
    sets = []
    for number, shard in found.values():
        prefix, reading = f"{number}/" * clash + f"{shard.name}/", (exclude, captions and captions.column)
        if not is_excluded(prefix, exclude):
            stream = partial(_shard_inputs, shard, prefix, exclude, captions)
            version = shard.version and digest(shard.version, *reading, captions and captions.encoding)
            place = f"{shard.place}#{shard.split}" if shard.split else shard.place
            sets.append(PhotoSet(place, (), stream, prefix, False, version, exclude))
    if not sets:
        raise NesError(f"There are no shards in {', '.join(sources)}, but for excluded ones.")
    return sets


def is_dataset(name: str | Path) -> bool:
    """Return whether a name is a Hub dataset or Parquet files, and not photos."""
    path = Path(name)
    if path.exists():
        return path.suffix == ".parquet" or (
            path.is_dir() and any(path.glob("*.parquet")) and not any(photos_under(path))
        )
    hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(name)) and not path.parent.is_dir()
    return bool(hub_id) and path.suffix.lower() not in PHOTO_ENDINGS + HEIC_ENDINGS


def _dataset_inputs(name: str, split: str, exclude: Sequence[str], fail: Fail) -> Iterator[Input]:
    """A photo is named by its row's number and its file's name, since datasets repeat and omit names."""
    import fsspec

    stream = open_dataset(name, split)
    column = next(column for column, kind in stream.features.items() if type(kind).__name__ == "Image")
    with loading(name):
        for number, row in enumerate(stream.select_columns([column])):
            image = row[column] or {"bytes": b"", "path": None}
            stored_name = Path(without_login(image["path"] or "").partition("::")[0]).name
            file_name = f"{number}/{stored_name}" if stored_name else str(number)
            if is_excluded(file_name, exclude):
                continue
            try:
                if (content := image["bytes"]) is None:
                    with loading("the photo"), fsspec.open(image["path"], "rb") as file:
                        content = file.read()
                yield Input(file_name, content)
            except NesError as error:
                fail(file_name, str(error))


def dataset_set(name: str, split: str, exclude: Sequence[str] = ()) -> PhotoSet:
    """Return the photos of a dataset's split."""
    stream = open_dataset(name, split)
    if not any(type(kind).__name__ == "Image" for kind in (stream.features or {}).values()):
        raise NesError(f"{name} has no image column. Its columns are: {', '.join(stream.column_names or ())}.")
    place = Path(name).resolve() if Path(name).exists() else name
    return PhotoSet(f"{place}#{split}", stream=partial(_dataset_inputs, name, split, exclude), exclude=exclude)


def file_set(paths: Sequence[str | Path], root: Path, exclude: Sequence[str] = ()) -> PhotoSet:
    """Return each photo once, named relative to `root` where that is a folder that was given."""
    found: dict[str, Path] = {}
    unread = []
    for path in map(Path, paths):
        refuse_inside_library(path)
        for picture in pictures_under(path) if path.is_dir() else [path]:
            if is_excluded(picture.relative_to(path if path.is_dir() else path.parent).as_posix(), exclude):
                continue
            if picture.suffix.lower() in UNREAD_ENDINGS and picture != path:
                unread.append(picture)
            else:
                found.setdefault(os.path.abspath(picture), picture)
    warn_of_unread(unread)
    if not found:
        raise NesError(
            f"There are no photos in {', '.join(map(str, paths))}{', but for excluded ones' * bool(exclude)}."
        )
    if not any(path.exists() for path in found.values()):
        raise NesError(f"{next(iter(found.values()))} does not exist.")
    names = {path: path if root == Path() else Path(os.path.relpath(path, root)) for path in found.values()}
    files = [Input(name.as_posix(), path.absolute()) for path, name in names.items()]
    return PhotoSet(str(root.resolve()), files, is_folder=root != Path())
