"""This process's place among those that `accelerate launch` started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch

Part = TypeVar("Part")
_sharing = ContextVar("sharing", default=False)


@cache
def _patient_group() -> Any:
    """The default group gives up at a barrier within minutes, and one process may prepare data for hours."""
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    return torch.distributed.new_group(backend="gloo", timeout=timedelta(days=7))


class Processes:
    """This process's rank among all, and ways for them to take turns."""

    def __init__(self, alone: bool = False) -> None:
        self.rank, self.count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if alone:
            self.rank, self.count = 0, 1
        if self.count > 1 and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        self._group = _patient_group() if self.count > 1 else None

    @property
    def is_main(self) -> bool:
        """Whether this is the first process."""
        return self.rank == 0

    def owns(self, number: int) -> bool:
        """Return whether the piece of work with this number is this process's."""
        return number % self.count == self.rank

    def part_of(self, work: Sequence[Part]) -> Sequence[Part]:
        """Return this process's stretch of the work."""
        return work[len(work) * self.rank // self.count : len(work) * (self.rank + 1) // self.count]

    def wait(self) -> None:
        """Wait until every process has come this far."""
        if self.count > 1:
            torch.distributed.barrier(self._group)

    def gather(self, part: Part) -> list[Part]:
        """Return every process's part, by rank."""
        parts = [part] * self.count
        if self.count > 1:
            torch.distributed.all_gather_object(parts, part, self._group)
        return parts

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """Run a block in the main process, and only then in the others."""
        if not self.is_main:
            self.wait()
        yield
        if self.is_main:
            self.wait()

    @contextmanager
    def first_on_each_machine(self) -> Iterator[None]:
        """Run a block in the main process, then in one of every other machine, then in the rest."""
        turn = 0 if self.is_main else 1 if os.environ.get("LOCAL_RANK") == "0" else 2
        for _ in range(turn):
            self.wait()
        yield
        for _ in range(2 - turn):
            self.wait()


@contextmanager
def sharing_work() -> Iterator[None]:
    """Divide a block's embedding and tagging among the processes, all of which must make the same calls in it."""
    token = _sharing.set(True)
    try:
        yield
    finally:
        _sharing.reset(token)


def sharers() -> Processes:
    """Return all processes within `sharing_work`, and elsewhere this one alone."""
    return Processes(alone=not _sharing.get())
