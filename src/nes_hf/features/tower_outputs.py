"""An aligned encoder's photos before its head, from which that head is fitted."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from nes_hf.data.digests import photo_digest
from nes_hf.features.cache import cached_rows
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.storage import digest

BATCH = 32


def cached_tower_outputs(
    encoder: Encoder,
    photos: Sequence[PhotoSource],
    change: Callable[[Image.Image, str], Image.Image] | None = None,
    change_name: str = "",
) -> torch.Tensor:
    """Return the photo tower's outputs through the cache. `change` gets each photo and a seed."""
    keys = [photo_digest(photo) + change_name for photo in photos]

    def pixels(row: int) -> torch.Tensor:
        photo = load_photo(photos[row], min_side=2 * encoder.view.size)
        return encoder.view([change(photo, keys[row]) if change else photo])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def compute(rows: list[int]) -> np.ndarray:
            return encoder.encode_pixels(torch.cat(list(pool.map(pixels, rows)))).numpy()

        name = f"tower-{digest(encoder.photo_tower_id, encoder.arithmetic)}"
        return torch.from_numpy(cached_rows(name, keys, compute, np.float32, BATCH, "Encoding photos"))
