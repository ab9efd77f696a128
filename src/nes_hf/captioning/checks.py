"""Checking many captions against their photos. It needs no references, and never changes a caption."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nes_hf.captioning.check_report import MostDoubtful, write_check_report
from nes_hf.captioning.jobs import CheckJob
from nes_hf.captioning.parts import Parts, names_parts, write_parts
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.writing import write_output
from nes_hf.data.captions import Source, read_captions
from nes_hf.data.destinations import check_new_file
from nes_hf.data.inputs import Piece, Sample, file_pieces, is_dataset, shard_pieces
from nes_hf.data.outputs import OUTPUTS, choose_format
from nes_hf.data.pages import check_page_path
from nes_hf.data.pairs import PhotoFolder
from nes_hf.data.photo_shards import is_sharded
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError

FORMATS = ("jsonl", "csv", "parquet")


def _samples(source: Source, images: str | Path | None, summary: Summary) -> list[Sample]:
    """Each photo with all its captions. Without `images`, the photos lie where the captions do."""
    captions, path = (
        list(read_captions(source, "test" if source.name.lower().endswith(".json") else "train")),
        Path(source.name),
    )
    folder = PhotoFolder(images or (path if path.is_dir() else path.parent))
    found: dict[Path, list[str]] = {}
    missing: dict[str, None] = {}
    for caption in captions:
        if caption.image is None:
            raise NesError(f"{source.name} does not say which photo a caption is of: it needs file_name or image_id.")
        if photo := folder.find(caption):
            found.setdefault(photo, []).append(caption.text)
        else:
            missing[caption.file_name or caption.image] = None
    if not found:
        raise NesError(f"None of the photos of {source.name}, such as {next(iter(missing))}, is in {folder.folder}.")
    for name in missing:
        summary.fail(name, f"It is not in {folder.folder}.")
    names = (photo.relative_to(folder.folder) if photo.is_relative_to(folder.folder) else photo for photo in found)
    return [Sample(name.as_posix(), photo, tuple(found[photo])) for name, photo in zip(names, found, strict=True)]


def _pieces(source: Source, images: str | Path | None, summary: Summary) -> list[Piece]:
    if images and is_sharded(images) and str(images) != source.name:
        raise NesError("Shards hold their own captions: give them as --captions, with no --images.")
    if is_sharded(source.name) or (not images and is_dataset(source.name)):
        is_here = "://" in source.name or Path(source.name).exists()
        return shard_pieces([source.name if is_here else f"hf://datasets/{source.name}"], source=source)
    return file_pieces(_samples(source, images, summary))


def check_captions(
    captions: Source | str | Path,
    images: str | Path | None = None,
    output: str | Path | None = None,
    model: str | Path = STARTER,
    *,
    verify: bool = False,
    report: str | Path | None = None,
    format: str | None = None,
    batch_size: int = 32,
    overwrite: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    **loading: Any,
) -> Summary:
    """Write a row for each caption, with its confidence and its doubtful words. `loading` is as for `load_model`."""
    source, path, summary = Source.of(captions), Path(output) if output else None, Summary()
    if report:
        check_new_file(Path(report), True, [source.name, output])
        check_page_path(Path(report), MostDoubtful.TITLE, overwrite)
    job, worst = CheckJob(model, loading, batch_size, {"verify": True} if verify else {}), MostDoubtful()
    pieces, watch = _pieces(source, images, summary), worst.add if report else None

    def stream(summary: Summary) -> Iterator[Any]:
        return (photo for piece in pieces for photo in piece.samples(summary.fail))

    if names_parts(path, format, ray) and path:
        write_parts(job, pieces, Parts(path, format), overwrite, summary, ray, workers, watch)
    else:
        if (name := choose_format(path, format)) not in FORMATS:
            raise NesError(f"Checks are written as {', '.join(FORMATS)}, and not as {name}.")
        if path:
            folder = Path(source.name)
            check_new_file(path, True, [source.name, folder / "metadata.jsonl", folder / "metadata.csv"])
        photos: Iterable[Any] = stream(summary) if pieces[0].shard else list(stream(summary))
        write_output(job, photos, OUTPUTS[name].open(path, []), overwrite, summary, watch)
    if report and worst.count:
        write_check_report(Path(report), worst, (photo for piece in pieces for photo in piece.samples(lambda *_: None)))
    return summary
