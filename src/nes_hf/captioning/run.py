"""Captioning many photos: files, folders, shards or a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nes_hf.captioning.jobs import DETAILS, CaptionJob
from nes_hf.captioning.parts import Parts, names_parts, write_parts
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.writing import Photos, write_output
from nes_hf.data.destinations import check_new_file
from nes_hf.data.inputs import Piece, dataset_inputs, file_inputs, file_pieces, is_dataset, is_excluded, shard_pieces
from nes_hf.data.outputs import OUTPUTS, Output, Terminal, choose_format
from nes_hf.data.photo_shards import is_sharded
from nes_hf.data.recipes import read_recipe
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.terms import check_length

__all__ = ["DETAILS", "Summary", "caption_photos"]


def _find_photos(
    sources: Sequence[str], split: str, exclude: Sequence[str], target: Output, summary: Summary
) -> Photos:
    is_stream = len(sources) == 1 and is_dataset(sources[0])
    if (has_shards := all(map(is_sharded, sources))) or is_stream:
        if target.needs_files:
            raise NesError(f"This format needs photos in a folder, and {sources[0]} is a dataset.")
        if has_shards:
            pieces = shard_pieces(sources, exclude)
            return (photo for piece in pieces for photo in piece.samples(summary.fail))
        return (photo for photo in dataset_inputs(sources[0], split) if not is_excluded(photo.file_name, exclude))
    photos = file_inputs(sources, target.root, exclude)
    conflicts = target.conflicts([photo.file_name for photo in photos])
    for name, reason in conflicts.items():
        summary.fail(name, reason)
    return [photo for photo in photos if photo.file_name not in conflicts]


def _find_pieces(sources: Sequence[str], exclude: Sequence[str]) -> list[Piece]:
    if all(is_sharded(name) or (is_dataset(name) and Path(name).exists()) for name in sources):
        return shard_pieces(sources, exclude)
    if is_dataset(sources[0]):
        raise NesError(f"Parts are made from shards. Name those of a Hub dataset as hf://datasets/{sources[0]}.")
    root = Path(sources[0]) if len(sources) == 1 and Path(sources[0]).is_dir() else Path()
    return file_pieces(file_inputs(sources, root, exclude))


def _one_line(text: str) -> str:
    if len(check_length(text).splitlines()) > 1 or text.endswith(("\n", "\r")):
        raise NesError("--prefix and --suffix take one line of text.")
    return text


def caption_photos(
    paths: Sequence[str | Path] | str | Path,
    model: str | Path = STARTER,
    output: str | Path | None = None,
    *,
    format: str | None = None,
    batch_size: int = 32,
    details: bool = False,
    overwrite: bool = False,
    split: str = "train",
    datastore: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    settings: dict[str, Any] | None = None,
    fast: bool = False,
    prefix: str = "",
    suffix: str = "",
    extension: str | None = None,
    existing: str | None = None,
    exclude: Sequence[str] | str = (),
    min_confidence: float | None = None,
    ray: str | None = None,
    workers: int | None = None,
    **options: Any,
) -> Summary:
    """Caption photos, with the options of `NesModel.describe` and any `instruction` and `checker`."""
    sources = [
        str(name) if "://" in str(name) else Path(name).as_posix()
        for name in ([paths] if isinstance(paths, str | Path) else paths)
    ]
    path, summary, exclude = (
        Path(output) if output else None,
        Summary(),
        [exclude] if isinstance(exclude, str) else exclude,
    )
    if not 0 <= (min_confidence or 0) <= 1:
        raise NesError(f"--min-confidence lies between 0 and 1, so it cannot be {min_confidence}.")
    if fast:
        settings = read_recipe("fast") | (settings or {})
    loading = {"datastore": datastore, "device": device, "precision": precision, "settings": settings}
    loading |= {name: options.pop(name) for name in ("instruction", "checker") if name in options}
    job = CaptionJob(model, loading, batch_size, options, details, _one_line(prefix), _one_line(suffix), min_confidence)
    if names_parts(path, format, ray) and path:
        if extension or existing:
            raise NesError("--extension and --existing are for sidecars.")
        write_parts(job, _find_pieces(sources, exclude), Parts(path, format), overwrite, summary, ray, workers)
    else:
        target = OUTPUTS[choose_format(path, format)].open(path, list(map(Path, sources)))
        if overwrite and existing not in (None, "replace"):
            raise NesError(f"--overwrite and --existing {existing} contradict each other. Give one.")
        target.configure(extension, existing)
        if target.usual_tags and loading.get("checker") != "none":
            options.setdefault("tags", target.usual_tags)
        photos = _find_photos(sources, split, exclude, target, summary)
        if target.holds_one_run and not isinstance(target, Terminal):
            check_new_file(target.path, True, sources)
        write_output(job, photos, target, overwrite, summary)
    summary.warn()
    return summary
