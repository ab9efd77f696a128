"""Checking many captions against their photos. It needs no references."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nes_hf.captioning.check_report import MostDoubtful, write_check_report
from nes_hf.captioning.jobs import CheckJob
from nes_hf.captioning.mended_sidecars import MendedSidecars
from nes_hf.captioning.parts import PartFolder, names_parts
from nes_hf.captioning.runner import run_job
from nes_hf.captioning.summary import Summary
from nes_hf.data.captions import Source, read_captions
from nes_hf.data.captions.json_layouts import read_json_layout
from nes_hf.data.destinations import check_new_file
from nes_hf.data.inputs import Input, PhotoSet, is_dataset, shard_sets
from nes_hf.data.outputs import OUTPUTS, Output, Row, choose_format
from nes_hf.data.pages import check_page_path
from nes_hf.data.pairs import PhotoFolder
from nes_hf.data.photo_shards import is_sharded
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError

FORMATS = ("jsonl", "csv", "parquet")


def _captioned_files(source: Source, images: str | Path | None, summary: Summary) -> PhotoSet:
    """Each photo with all its captions. Without `images`, the photos lie where the captions do."""
    path = Path(source.name)
    is_karpathy = path.suffix.lower() == ".json" and read_json_layout(source)[1]
    captions = list(read_captions(source, "test" if is_karpathy else "all", fail=summary.fail))
    folder = PhotoFolder(images or (path if path.is_dir() else path.parent))
    found: dict[Path, list[str]] = {}
    missing: dict[str, None] = {}
    for caption in captions:
        if caption.image is None:
            raise NesError(f"{source.label} does not say which photo a caption is of: it needs file_name or image_id.")
        if photo := folder.find(caption):
            found.setdefault(photo, []).append(caption.text)
        else:
            missing[caption.file_name or caption.image] = None
    if not found:
        raise NesError(f"None of the photos of {source.label}, such as {next(iter(missing))}, is in {folder.folder}.")
    for name in missing:
        summary.fail(name, f"It is not in {folder.folder}.")
    names = (photo.relative_to(folder.folder) if photo.is_relative_to(folder.folder) else photo for photo in found)
    files = [
        Input(name.as_posix(), photo.absolute(), tuple(found[photo])) for name, photo in zip(names, found, strict=True)
    ]
    return PhotoSet(str(folder.folder.resolve()), files)


def _find_photos(source: Source, images: str | Path | None, summary: Summary) -> list[PhotoSet]:
    if images and is_sharded(images) and str(images) != source.name:
        raise NesError("Shards hold their own captions: give them as --captions, with no --images.")
    if is_sharded(source.name) or (not images and is_dataset(source.name)):
        is_on_hub = not is_sharded(source.name) and not Path(source.name).exists()
        return shard_sets([f"hf://datasets/{source.name}" if is_on_hub else source.name], source.split, (), source)
    return [_captioned_files(source, images, summary)]


def _open_target(path: Path | None, format: str | None, ray: str | None, source: Source) -> Output | PartFolder | None:
    if names_parts(path, format, ray) and path:
        return PartFolder(path, format)
    if (name := choose_format(path, format)) not in FORMATS:
        raise NesError(f"Checks are written as {', '.join(FORMATS)}, and not as {name}.")
    if path:
        folder = Path(source.name)
        check_new_file(path, True, [source.name, folder / "metadata.jsonl", folder / "metadata.csv"])
    return OUTPUTS[name].open(path, []) if path or name != "jsonl" else None


def _readable(sets: Iterable[PhotoSet]) -> Iterator[Input]:
    for photos in sets:
        with suppress(NesError):  # the run has named it
            yield from photos.photos(lambda *_: None)


def check_captions(
    captions: Source | str | Path,
    images: str | Path | None = None,
    output: str | Path | None = None,
    model: str | Path = STARTER,
    *,
    verify: bool = False,
    mend: bool = False,
    in_place: bool = False,
    report: str | Path | None = None,
    format: str | None = None,
    batch_size: int = 32,
    overwrite: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    **loading: Any,
) -> Summary:
    """Write a row for each caption, with its confidence and its doubtful words. `loading` is as for `load_model`."""
    source, path, summary = replace(Source.of(captions), keeps_layout=True), Path(output) if output else None, Summary()
    sidecars = MendedSidecars(source, images, summary.fail) if in_place else None
    if report:
        check_new_file(Path(report), True, [source.name, output])
        check_page_path(Path(report), MostDoubtful.TITLE, overwrite)
    job, worst = (
        CheckJob(model, loading, batch_size, {"verify": True} if verify else {}, mend or in_place),
        MostDoubtful(),
    )
    sets, target = _find_photos(source, images, summary), _open_target(path, format, ray, source)

    def watch(rows: list[Row]) -> None:
        if report:
            worst.add(rows)
        if sidecars:
            sidecars.add(rows)

    sets = run_job(
        job,
        sets,
        target,
        summary,
        overwrite=overwrite,
        ray=ray,
        workers=workers,
        watch=watch if report or sidecars else None,
    )
    if sidecars:
        summary.mended = sidecars.rewrite()
    summary.warn("checked")
    if report and worst.count:
        write_check_report(Path(report), worst, _readable(sets))
    return summary
