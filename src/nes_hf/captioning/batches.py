"""Captioning a stream of photos, which are loaded in the background."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from nes_hf.captioners.base import Captioner, Prepared
from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.modeling.errors import NesError


def describe_batches(
    captioner: Captioner, inputs: Iterable[Input], batch_size: int, fail: Callable[[str, str], None], **options: Any
) -> Iterator[list[Row]]:
    """Yield rows, a batch at a time. Worker threads stay one batch ahead, so memory does not grow with the folder."""
    waiting: deque[tuple[str, Future[Prepared]]] = deque()
    remaining, verify = iter(inputs), options.get("verify", False)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        while True:
            more = islice(remaining, 2 * batch_size - len(waiting))
            waiting.extend((name, pool.submit(captioner.prepare, photo, verify)) for name, photo in more)
            if not waiting:
                return
            loaded = {}
            for name, future in [waiting.popleft() for _ in range(min(batch_size, len(waiting)))]:
                try:
                    loaded[name] = future.result()
                except NesError as error:
                    fail(name, str(error))
            if loaded:
                described = captioner.describe_prepared(list(loaded.values()), **options)
                yield [{"file_name": name, **asdict(best)} for name, best in zip(loaded, described, strict=True)]
