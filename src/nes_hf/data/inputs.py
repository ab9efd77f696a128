"""The photos to caption: files, folders, or a dataset."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.folders import UNREAD_ENDINGS, photos_under, pictures_under, some
from nes_hf.data.hub_datasets import open_dataset
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.photos import HEIC_ENDINGS, PHOTO_ENDINGS

logger = logging.getLogger(__name__)


class Input(NamedTuple):
    """A photo to caption, under the name that its row gets."""

    file_name: str
    photo: Path | bytes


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


def file_inputs(paths: Sequence[str | Path], root: Path) -> list[Input]:
    """Return each photo once, named relative to `root` where that is a folder that was given."""
    found: dict[Path, None] = {}
    unread = []
    for path in map(Path, paths):
        for picture in pictures_under(path) if path.is_dir() else [path]:
            if picture.suffix.lower() in UNREAD_ENDINGS and picture != path:
                unread.append(picture)
            else:
                found[picture] = None
    if unread:
        logger.warning("%d files are left out, since RAW and JPEG XL are not read: %s.", len(unread), some(unread))
    if not found:
        raise NesError(f"There are no photos in {', '.join(map(str, paths))}.")
    if not any(path.exists() for path in found):
        raise NesError(f"{next(iter(found))} does not exist.")
    return [Input((path if root == Path() else Path(os.path.relpath(path, root))).as_posix(), path) for path in found]
