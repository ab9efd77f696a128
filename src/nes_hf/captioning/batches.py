"""Captioning a stream of photos, which are loaded in the background."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import load_photo


def caption_batches(
    model: NesModel, inputs: Iterable[Input], batch_size: int, fail: Callable[[str, str], None], **options: Any
) -> Iterator[list[Row]]:
    """Rows, a batch at a time. Worker threads stay one batch ahead, so memory does not grow with the folder."""
    verify = options.get("verify", False)

    def prepare(source: Any) -> tuple[Any, Any]:
        photo = load_photo(source, model.min_side(verify))
        pixels = model.processor(photo)
        if verify and (factor := min(photo.size) // (2 * model.min_side(True))) > 1:
            scale, photo = photo.info["reduced_by"] * factor, photo.reduce(factor)
            photo.info["reduced_by"] = scale
        return pixels, photo if verify else None

    waiting: deque[tuple[str, Future]] = deque()
    remaining = iter(inputs)
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        while True:
            more = islice(remaining, 2 * batch_size - len(waiting))
            waiting.extend((own.file_name, pool.submit(prepare, own.photo)) for own in more)
            if not waiting:
                return
            loaded = {}
            for name, future in [waiting.popleft() for _ in range(min(batch_size, len(waiting)))]:
                try:
                    loaded[name] = future.result()
                except NesError as error:
                    fail(name, str(error))
            if loaded:
                pixels, photos = zip(*loaded.values(), strict=True)
                embedded = model.embed(**{name: torch.cat([own[name] for own in pixels]) for name in pixels[0]})
                described = model.describe(model.read(*embedded), photos, **options)
                yield [{"file_name": name, **asdict(own[0])} for name, own in zip(loaded, described, strict=True)]
