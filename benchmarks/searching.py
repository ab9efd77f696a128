"""Searching a large folder that the cache knows, with empty files and random vectors."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
from common import Inputs, resident_gb, timed
from torch.nn.functional import normalize

from nes_hf import load_model, search_photos
from nes_hf.features.photo_cache import KnownFile, store_photos
from nes_hf.features.photos import cache_name, status_of

SIZES, IN_FOLDER = (25_000, 50_000, 100_000), 1000


def _fill(folder: Path, numbers: range) -> None:
    encoder = load_model().encoder
    for start in numbers[::IN_FOLDER]:
        (album := folder / f"{start:06}").mkdir(parents=True)
        paths = [album / f"{number}.jpg" for number in range(start, start + IN_FOLDER)]
        for path in paths:
            path.touch()
        files = [KnownFile(str(path), status_of(path.stat())) for path in paths]
        vectors = normalize(torch.randn(len(files), encoder.width), dim=-1)
        store_photos(cache_name(encoder), {}, zip(files, vectors, strict=True))


def _measure(folder: str) -> dict[str, float]:
    """The first search, in one album, loads the text tower."""
    model, samples = load_model(), [0.0]
    search_photos(Path(folder, "000000"), "a cat", model)
    loaded = resident_gb()

    def sample() -> None:
        while not time.sleep(0.02):
            samples.append(resident_gb())

    threading.Thread(target=sample, daemon=True).start()
    seconds = timed(lambda: search_photos(folder, "a dog on a beach", model))[0]
    return {"seconds": seconds, "peak_gb": max(samples), "added_gb": max(samples) - loaded}


def large_folder(inputs: Inputs) -> dict[str, Any]:
    """One search in a fresh process for each size, once the model is loaded."""
    folder, before, figures = inputs.scratch / "library", dict(os.environ), {}
    os.environ |= inputs.new_cache()
    for start, size in zip((0, *SIZES), SIZES, strict=False):
        _fill(folder, range(start, size))
        figures[size] = json.loads(subprocess.check_output([sys.executable, __file__, folder]))
    os.environ |= before
    return figures


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1])))
