"""Cached embeddings of captions and photos. Vectors are kept in float16, which halves memory and disk."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from nes_hf.features.cache import cached_rows
from nes_hf.modeling.encoders import CPU_PHOTO_BATCH, Encoder, QuickTextTower
from nes_hf.modeling.errors import loading
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)


def _cached_texts(
    name: str, texts: Sequence[str], compute: Callable[[list[int]], np.ndarray], batch: int
) -> torch.Tensor:
    keys = [digest(text.encode()) for text in texts]
    return torch.from_numpy(cached_rows(f"texts-{name}", keys, compute, np.float16, batch, "Embedding captions"))


def embed_quickly(encoder: Encoder, quick: QuickTextTower, texts: Sequence[str]) -> torch.Tensor:
    """Return the texts' vectors by a quick text tower for this encoder, through the cache."""

    def compute(rows: list[int]) -> np.ndarray:
        return quick.embed_texts([texts[row] for row in rows], encoder.device).numpy()

    return _cached_texts(quick.fingerprint, texts, compute, 4096).reshape(len(texts), encoder.width)


def embed_captions(encoder: Encoder, texts: Sequence[str], exact: bool = False) -> torch.Tensor:
    """Return the texts' vectors through the cache, (texts, width) in float16. `exact` rules out the quick tower."""
    if not exact and (quick := encoder.quick_tower_for(len(texts))):
        return embed_quickly(encoder, quick, texts)
    overlong = 0

    def compute(rows: list[int]) -> np.ndarray:
        nonlocal overlong
        batch = [texts[row] for row in rows]
        # No text has more tokens than bytes, so only long ones need a count.
        if long := [text for text in batch if len(text.encode()) + 2 > encoder.max_tokens]:
            overlong += encoder.count_overlong(long)
        return encoder.embed_texts(batch).numpy()

    batch = 128 if encoder.has_slow_text_tower else 4096  # what an interruption may cost
    vectors = _cached_texts(digest(encoder.text_tower_id, encoder.dtype), texts, compute, batch)
    if overlong:
        message = "%d captions reach the encoder's limit of %d tokens; it embeds their beginnings."
        logger.warning(message, overlong, encoder.max_tokens)
    return vectors.reshape(len(texts), encoder.width)


def photo_digest(photo: PhotoSource) -> str:
    """Return a short name for a photo's content."""
    if isinstance(photo, Image.Image):
        return digest(photo.tobytes(), photo.size, photo.mode)
    if isinstance(photo, bytes):
        return digest(photo)
    with loading(str(photo)):
        return digest(Path(photo).read_bytes())


def encode_photo_files(
    encoder: Encoder,
    photos: Sequence[PhotoSource],
    change: Callable[[Image.Image, str], Image.Image] | None = None,
    change_name: str = "",
    regions: bool = False,
) -> torch.Tensor:
    """Return the photo tower's outputs through the cache, or `encode_regions`'. `change` gets each photo and a seed."""
    keys = [photo_digest(photo) + change_name for photo in photos]

    def pixels(row: int) -> torch.Tensor:
        photo = load_photo(photos[row], min_side=2 * encoder.view.size)
        return encoder.view([change(photo, keys[row]) if change else photo])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:

        def compute(rows: list[int]) -> np.ndarray:
            encode = encoder.encode_regions if regions else encoder.encode_pixels
            return encode(torch.cat(list(pool.map(pixels, rows)))).flatten(1).numpy()

        name = digest(encoder.photo_tower_id, torch.int8 if encoder.int8 else encoder.dtype)
        name += f"-merged{encoder.merged_tokens}" * bool(encoder.merged_tokens)
        batch = CPU_PHOTO_BATCH if encoder.device.type == "cpu" else 64
        if regions:
            rows = cached_rows(f"regions-{name}", keys, compute, np.float16, batch, "Embedding photos")
            return torch.from_numpy(rows).float().unflatten(1, (-1, encoder.width))
        return torch.from_numpy(cached_rows(f"photos-{name}", keys, compute, np.float32, batch, "Embedding photos"))
