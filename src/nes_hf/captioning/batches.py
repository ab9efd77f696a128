"""Captioning a stream of photos, which are loaded in the background."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from nes_hf.data.captions.records import Fail
from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.modeling.errors import NesError
from nes_hf.parsing.language_tags import is_english
from nes_hf.writers.base import Captioner, Prepared
from nes_hf.writers.translating import Translation


def prepared_batches(
    captioner: Captioner, inputs: Iterable[Input], batch_size: int, fail: Fail, verify: bool = False
) -> Iterator[list[tuple[Input, Prepared]]]:
    """Yield the photos that can be read. Threads stay one batch ahead, so memory does not grow with the folder."""
    waiting: deque[tuple[Input, Future[Prepared]]] = deque()
    remaining = iter(inputs)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        while True:
            more = islice(remaining, 2 * batch_size - len(waiting))
            waiting.extend((item, pool.submit(captioner.prepare, item.photo, verify)) for item in more)
            if not waiting:
                return
            loaded = []
            for item, future in [waiting.popleft() for _ in range(min(batch_size, len(waiting)))]:
                try:
                    loaded.append((item, future.result()))
                except NesError as error:
                    fail(item.file_name, str(error))
            if loaded:
                yield loaded


def describe_batches(
    captioner: Captioner,
    inputs: Iterable[Input],
    batch_size: int,
    fail: Fail,
    translation: Translation | None = None,
    **options: Any,
) -> Iterator[list[Row]]:
    """Yield rows, a batch at a time."""
    for batch in prepared_batches(captioner, inputs, batch_size, fail, options.get("verify", False)):
        described = captioner.describe_prepared([prepared for _, prepared in batch], **options)
        translated = translation(described, [one.source for _, one in batch]) if translation else [{}] * len(batch)
        tag = translation.translator.target if translation else captioner.language
        yield [
            {"file_name": item.file_name} | asdict(best) | ({} if is_english(tag) else {"language": tag}) | other
            for (item, _), best, other in zip(batch, described, translated, strict=True)
        ]
