"""Naming an input by its content, so that a resumed run notices when it has changed."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from nes_hf.data.folders import photos_under
from nes_hf.modeling.errors import loading
from nes_hf.modeling.photos import EXTRA_READERS, PhotoSource
from nes_hf.modeling.storage import MANIFEST, checksum, digest, files_under, read_json


def _model_files(folder: Path) -> list[Path]:
    """A manifest stands for the files that it seals. The card and the history change no result."""
    editable = read_json(folder / MANIFEST).get("editable", ())
    described = [folder / name for name in (MANIFEST, *editable) if name != "history.json"]
    return described + sorted(folder.glob("*.parquet"))


def content_digest(name: object, photos_only: bool = False, beside: Path | None = None) -> str | None:
    """Return a digest of a local file or folder, or None for any other name. The folder `beside` is left out."""
    if not isinstance(name, str | Path) or not name or not (path := Path(name)).exists():
        return None
    if path.is_file():
        return digest(checksum(path))
    if photos_only:
        files = list(photos_under(path))
    else:
        files = _model_files(path) if (path / MANIFEST).is_file() else files_under(path)
    if beside and beside.resolve() != path.resolve():
        files = [file for file in files if not file.resolve().is_relative_to(beside.resolve())]
    return digest([(file.relative_to(path).as_posix(), checksum(file)) for file in files if file.is_file()])


def input_digests(inputs: Mapping[str, object], output: Path | None = None) -> dict[str, str]:
    """Return the digest of each local input. Of a folder of `images`, only the photos count."""
    found = {name: content_digest(value, name.endswith("images"), output) for name, value in inputs.items()}
    return {name: value for name, value in found.items() if value}


def changed_inputs(earlier: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the inputs that both runs noted, and whose content differs."""
    return [name for name in earlier if name in now and earlier[name] != now[name]]


def photo_digest(photo: PhotoSource) -> str:
    """Return a short name for a photo's content, and for its reader where a file's ending chooses that."""
    if isinstance(photo, Image.Image):
        return digest(photo.tobytes(), photo.size, photo.mode)
    if isinstance(photo, bytes):
        return digest(photo)
    with loading(str(photo)), open(photo, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32] + EXTRA_READERS.get(Path(photo).suffix.lower(), "")
