"""Captioning many photos: files, folders, shards or a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nes_hf.captioning.jobs import CaptionJob
from nes_hf.captioning.parts import PartFolder, names_parts
from nes_hf.captioning.runner import run_job
from nes_hf.captioning.summary import Summary
from nes_hf.data.destinations import check_new_file
from nes_hf.data.folders import refuse_inside_library
from nes_hf.data.inputs import PhotoSet, dataset_set, file_set, is_dataset, shard_sets
from nes_hf.data.outputs import OUTPUTS, Output, Sidecars, choose_format
from nes_hf.data.photo_shards import is_sharded
from nes_hf.data.recipes import read_recipe
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.terms import check_length
from nes_hf.parsing.language_tags import language_tag


def _open_target(
    path: Path | None, format: str | None, ray: str | None, sources: list[str]
) -> Output | PartFolder | None:
    """None stands for standard output."""
    if path:
        refuse_inside_library(path)
    if names_parts(path, format, ray) and path:
        return PartFolder(path, format)
    if (name := choose_format(path, format)) == "jsonl" and not path:
        return None
    target = OUTPUTS[name].open(path, list(map(Path, sources)))
    if not isinstance(target, Sidecars):
        check_new_file(target.path, True, sources)
    return target


def _find_photos(
    sources: list[str], split: str | None, exclude: Sequence[str], target: Output | PartFolder | None, summary: Summary
) -> list[PhotoSet]:
    in_parts, output = isinstance(target, PartFolder), target if isinstance(target, Output) else None
    has_shards = all(is_sharded(name) or (in_parts and is_dataset(name) and Path(name).exists()) for name in sources)
    if has_shards or (len(sources) == 1 and is_dataset(sources[0])):
        if output and output.needs_files:
            raise NesError(f"This format needs photos in a folder, and {sources[0]} is a dataset.")
        if has_shards:
            return shard_sets(sources, split, exclude)
        if in_parts:
            raise NesError(f"Parts are made from shards. Name those of a Hub dataset as hf://datasets/{sources[0]}.")
        return [dataset_set(sources[0], split or "train", exclude)]
    lone_folder = Path(sources[0]) if len(sources) == 1 and Path(sources[0]).is_dir() else Path()
    photos = file_set(sources, output.root if output else lone_folder, exclude)
    if not (output and output.needs_files):
        return [photos]
    conflicts = output.conflicts([photo.file_name for photo in photos.files])
    for name, reason in conflicts.items():
        summary.fail(name, reason)
    return [PhotoSet(photos.place, [photo for photo in photos.files if photo.file_name not in conflicts])]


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
    refresh: bool = False,
    split: str | None = None,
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
    language: str | None = None,
    translator: str | None = None,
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
    job.language, job.translator = language and language_tag(language), translator and str(translator)
    if overwrite and (refresh or existing not in (None, "replace")):
        other = "--refresh" if refresh else f"--existing {existing}"
        raise NesError(f"--overwrite and {other} contradict each other. Give one.")
    target = _open_target(path, format, ray, sources)
    if isinstance(target, Sidecars):
        target.configure(extension, existing, prefix, suffix)
        if target.usual_tags and loading.get("checker") != "none":
            options.setdefault("tags", target.usual_tags)
    elif extension or existing:
        raise NesError("--extension is for --format txt." if extension else "--existing is for --format txt and xmp.")
    elif refresh and not target:
        raise NesError("--refresh renews an earlier output. Name that with --output, or with --format txt or xmp.")
    sets = _find_photos(sources, split, exclude, target, summary)
    run_job(job, sets, target, summary, overwrite=overwrite, refresh=refresh, ray=ray, workers=workers)
    summary.warn("captioned")
    return summary
