"""Doing a job into one output: written as the rows come, and resumed where it stopped."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from tqdm import tqdm

from nes_hf.captioning.doubtful import list_doubtful
from nes_hf.captioning.jobs import Job
from nes_hf.captioning.progress import Progress
from nes_hf.captioning.summary import Summary
from nes_hf.data.destinations import sole_writer, started_over
from nes_hf.data.inputs import Input, Sample
from nes_hf.data.outputs import Output, Row, Terminal
from nes_hf.data.outputs.base import flat
from nes_hf.modeling.storage import digest
from nes_hf.preparation.processes import Processes

Photos = Iterable[Input | Sample]  # a list of files, or a stream
Watch = Callable[[list[Row]], None]  # is shown every row of the output, earlier runs' too


def _write_rows(batches: Iterator[list[Row]], add: Watch, total: int | None, summary: Summary) -> None:
    with tqdm(total=total, unit="photo", disable=True if not Processes().is_main or total == 1 else None) as bar:
        for rows in batches:
            add(rows)
            summary.count(rows)
            bar.update(len(rows))


def _missing_photos(photos: Photos, progress: Progress, summary: Summary, seen: list[str]) -> Iterator[Input | Sample]:
    """This process's share of the photos that need a row. The main process checks all, to report on them."""
    processes = Processes()
    for number, photo in enumerate(photos):
        seen.append(photo.file_name)
        if (processes.is_main or processes.owns(number)) and progress.is_done(photo):
            summary.already_done += 1
        elif processes.owns(number):
            yield photo


def _print_rows(job: Job, photos: Photos, target: Terminal, summary: Summary, watch: Watch | None) -> None:
    def add(rows: list[Row]) -> None:
        for take in filter(None, (target.add, watch)):
            take(flat(rows))

    processes, count = Processes(), len(photos) if isinstance(photos, list) else 0
    share = islice(photos, processes.rank, None, processes.count)
    _write_rows(job.batches(share, summary.fail), add, count // processes.count or None, summary)


def write_output(
    job: Job, photos: Photos, target: Output, overwrite: bool, summary: Summary, watch: Watch | None = None
) -> None:
    """Give an output a row for each photo that lacks one."""
    if isinstance(target, Terminal):
        return _print_rows(job, photos, target, summary, watch)
    processes, names = Processes(), [photo.file_name for photo in photos] if isinstance(photos, list) else []
    progress = Progress(target, names, processes.rank if processes.count > 1 else None)
    with ExitStack() as stack:
        if processes.is_main:
            stack.enter_context(sole_writer(target.path, target.hidden_file("lock")))
            if not overwrite:
                progress.load(repair=True)
        folder = str(target.root.resolve()) if target.root != Path() and not target.needs_files else None
        identity = job.identity() | {"folder": digest(folder)}
        progress.run = digest(identity, getattr(target, "existing", None))
        if not overwrite:
            with processes.main_first():
                if processes.is_main:
                    progress.begin(identity)
                progress.load()

        seen: list[str] = []
        missing: Photos = _missing_photos(photos, progress, summary, seen)
        missing = list(missing) if isinstance(photos, list) else missing
        batches = job.batches(progress.note_photos(missing), summary.fail)
        if overwrite:  # only once a first batch shows that the model, the detector and the options work
            first = list(islice(batches, 1))
            if not first and processes.count == 1:
                return None
            processes.wait()
            with processes.main_first():
                if processes.is_main:
                    progress.start_over()
                    progress.begin(identity)
            batches = chain(first, batches)
        stack.enter_context(started_over(overwrite))
        try:
            _write_rows(batches, progress.add, len(missing) if isinstance(missing, list) else None, summary)
            processes.wait()
        except KeyboardInterrupt:
            if processes.count == 1:
                progress.absorb_journals()
            raise
        if processes.is_main:
            progress.absorb_journals()
            progress.report(seen, on_disk=isinstance(photos, list) and all(isinstance(one, Input) for one in photos))
            summary.doubtful_list = list_doubtful(progress) if target.leaves_out_doubtful else target.path
            if watch:
                progress.load()
                watch(flat([progress.logged[name]["row"] for name in seen if name in progress.logged]))
    return None
