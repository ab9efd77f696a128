"""Captioning many photos: written as they come, and resumed where they stopped."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nes_hf.captioners.kinds import load_captioner
from nes_hf.captioning.batches import describe_batches
from nes_hf.captioning.progress import Progress
from nes_hf.data.destinations import check_new_file, sole_writer, started_over
from nes_hf.data.digests import content_digest
from nes_hf.data.inputs import Input, dataset_inputs, file_inputs, is_dataset
from nes_hf.data.outputs import OUTPUTS, Output, Row, Terminal, choose_format
from nes_hf.hub.loading import STARTER, identity_of, model_digest
from nes_hf.modeling.errors import NesError, printable
from nes_hf.modeling.storage import digest
from nes_hf.preparation.processes import Processes

logger = logging.getLogger(__name__)

DETAILS = ("entity_scores", "retrieved_captions", "noun_confidence", "taught_names")


@dataclass
class Summary:
    """What became of the photos of one run."""

    captioned: int = 0
    already_done: int = 0
    failed: list[str] = field(default_factory=list)

    def fail(self, file_name: str, reason: str) -> None:
        """Name a photo that is skipped, with the reason."""
        logger.error("Skipped %s. %s", printable(file_name), reason)
        self.failed.append(file_name)


def _find_photos(sources: Sequence[Path], split: str, target: Output, summary: Summary) -> Iterable[Input]:
    """A list of files, or a dataset's stream."""
    if len(sources) == 1 and is_dataset(sources[0].as_posix()):
        if target.needs_files:
            raise NesError(f"This format needs photos in a folder, and {sources[0]} is a dataset.")
        return dataset_inputs(sources[0].as_posix(), split)
    photos = file_inputs(sources, target.root)
    conflicts = target.conflicts([photo.file_name for photo in photos])
    for name, reason in conflicts.items():
        summary.fail(name, reason)
    return [photo for photo in photos if photo.file_name not in conflicts]


def _write_rows(
    batches: Iterator[list[Row]], target: Output | Progress, details: bool, total: int | None, summary: Summary
) -> None:
    hidden = () if details else DETAILS
    with tqdm(total=total, unit="photo", disable=True if not Processes().is_main or total == 1 else None) as bar:
        for rows in batches:
            target.add(
                [{key: value for key, value in row.items() if value is not None and key not in hidden} for row in rows]
            )
            summary.captioned += len(rows)
            bar.update(len(rows))


def _missing_photos(photos: Iterable[Input], progress: Progress, summary: Summary, seen: list[str]) -> Iterator[Input]:
    """This process's share of the photos that need a row. The main process checks all, to report on them."""
    processes = Processes()
    for number, photo in enumerate(photos):
        seen.append(photo.file_name)
        if (processes.is_main or processes.owns(number)) and progress.is_done(photo):
            summary.already_done += 1
        elif processes.owns(number):
            yield photo


def _identity(
    target: Output, model: str | Path, datastore: str | Path | None, detector: str | None, options: object
) -> dict[str, str]:
    """A digest of each thing that decides the captions, under the name that a message gives it."""
    folder = str(target.root.resolve()) if target.root != Path() and not target.needs_files else None
    facts = {"model": identity_of(model), "datastore": datastore and identity_of(datastore), "folder": folder}
    more = {
        "set of options": options,
        "version of the model": model_digest(model),
        "detector": content_digest(detector),
    }
    return {name: digest(value) for name, value in (facts | more).items()}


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
    **options: Any,
) -> Summary:
    """Caption files, folders or a dataset. `options` are `verify`, `require`, `forbid` and generation arguments."""
    sources = list(map(Path, [paths] if isinstance(paths, str | Path) else paths))
    path, summary, processes = Path(output) if output else None, Summary(), Processes()
    target = OUTPUTS[choose_format(path, format)].open(path, sources)
    photos = _find_photos(sources, split, target, summary)
    names = [photo.file_name for photo in photos] if isinstance(photos, list) else []
    load = partial(load_captioner, model, datastore=datastore, device=device, precision=precision, settings=settings)
    if isinstance(target, Terminal):
        share = islice(photos, processes.rank, None, processes.count)
        batches = describe_batches(load(), share, batch_size, summary.fail, **options)
        _write_rows(batches, target, details, len(names) // processes.count or None, summary)
        return summary
    if target.holds_one_run:
        check_new_file(target.path, True, sources)

    progress = Progress(target, names, processes.rank if processes.count > 1 else None)
    with ExitStack() as stack:
        if processes.is_main:
            stack.enter_context(sole_writer(target.path, target.hidden_file("lock")))
            if not overwrite:
                progress.load(repair=True)
        captioner = load()
        detector = captioner.detector_name if options.get("verify") else None
        identity = _identity(target, model, datastore, detector, [options, settings, details])
        if not overwrite:
            with processes.main_first():
                if processes.is_main:
                    progress.begin(identity)
                progress.load()

        seen: list[str] = []
        missing: Iterable[Input] = _missing_photos(photos, progress, summary, seen)
        missing = list(missing) if isinstance(photos, list) else missing
        batches = describe_batches(captioner, progress.note_photos(missing), batch_size, summary.fail, **options)
        if overwrite:  # only once a first batch shows that the model, the detector and the options work
            first = list(islice(batches, 1))
            if not first and processes.count == 1:
                return summary
            processes.wait()
            with processes.main_first():
                if processes.is_main:
                    progress.start_over()
                    progress.begin(identity)
            batches = chain(first, batches)
        stack.enter_context(started_over(overwrite))
        try:
            _write_rows(batches, progress, details, len(missing) if isinstance(missing, list) else None, summary)
            processes.wait()
        except KeyboardInterrupt:
            if processes.count == 1:
                progress.absorb_journals()
            raise
        if processes.is_main:
            progress.absorb_journals()
            progress.report(seen, on_disk=isinstance(photos, list))
    return summary
