"""The one runner: it takes a job's photos to any output, and goes on where an earlier run stopped."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from tqdm import tqdm

from nes_hf.captioning.jobs import Job
from nes_hf.captioning.keeper import Keeper, locked_ledger
from nes_hf.captioning.parts import PartFolder
from nes_hf.captioning.sidecar_keeper import SidecarKeeper
from nes_hf.captioning.summary import Summary
from nes_hf.captioning.tasks import Result, Task, do_task, do_tasks
from nes_hf.data.destinations import started_over
from nes_hf.data.inputs import PhotoSet
from nes_hf.data.outputs import Output, Row, Sidecars
from nes_hf.data.outputs.base import flat
from nes_hf.data.outputs.json_lines import print_rows
from nes_hf.features.processes import Processes
from nes_hf.modeling.errors import NesError

Watch = Callable[[list[Row]], None]  # is shown every row of these photos, earlier runs' too


def _with_progress(results: Iterable[Result], sets: Sequence[PhotoSet]) -> Iterator[Result]:
    total = None if any(photos.stream for photos in sets) else sum(len(photos.files) for photos in sets)
    with tqdm(total=total, unit="photo", disable=True if total == 1 else None) as bar:
        for result in results:
            yield result
            bar.update(len(result.entries) + len(result.done) + len(result.failures))


def _try_out(job: Job, sets: Sequence[PhotoSet]) -> None:
    """Refuse unless the job works on a first photo, and so the model, the detector and the options do."""
    failures = dict[str, str]()
    for photos in sets:
        for result in do_task(job, Task(photos), batch_size=1):
            if result.entries:
                return
            failures |= dict(result.failures) or {photos.name: result.damage or "It is empty."}
    name, reason = next(iter(failures.items()))
    raise NesError(f"No photo can be read, so the earlier output stays. {name}: {reason}")


def _print_rows(results: Iterable[Result], sets: Sequence[PhotoSet], summary: Summary, watch: Watch | None) -> None:
    for result in results:
        rows = flat(entry.row for entry in result.entries if entry.row)
        summary.take(result, sets[result.source])
        # Everything outside ASCII is escaped, control codes included.
        print_rows(rows)
        sys.stdout.flush()
        if watch:
            watch(rows)


def _write_rows(results: Iterable[Result], keeper: Keeper) -> None:
    try:
        for result in results:
            keeper.take(result)
    except KeyboardInterrupt:
        with suppress(NesError, OSError):  # the rows wait in the ledger all the same
            keeper.flush()
        raise
    keeper.finish()


def run_job(
    job: Job,
    sets: Sequence[PhotoSet],
    target: Output | PartFolder | None,
    summary: Summary,
    *,
    overwrite: bool = False,
    refresh: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    watch: Watch | None = None,
) -> list[PhotoSet]:
    """Give each photo that lacks one a row in the target, or print it, and return the sets as the rows name them."""
    do: Callable[[Sequence[Task]], Iterator[Result]] = partial(do_tasks, job)
    if ray:
        from nes_hf.captioning.ray_workers import do_on_ray

        do = partial(do_on_ray, job, address=ray, workers=workers)
    if not Processes().is_main:  # the first process alone keeps the books, and sends the others their tasks
        for _ in do_tasks(job, []):
            pass
        return list(sets)
    if target is None:
        results = do([Task(photos, source=number) for number, photos in enumerate(sets)])
        _print_rows(_with_progress(results, sets), sets, summary, watch)
        return list(sets)
    with locked_ledger(target, job) as ledger:
        keeper = (SidecarKeeper if isinstance(target, Sidecars) else Keeper)(
            target, ledger, job, sets, summary, refresh
        )
        if overwrite:
            _try_out(job, sets)
            keeper.start_over()
        with started_over(overwrite):
            tasks = keeper.plan()
            _write_rows(_with_progress(do(tasks), [task.photos for task in tasks]), keeper)
        if watch:
            for rows in keeper.rows():
                watch(rows)
        return list(keeper.sets.values())
