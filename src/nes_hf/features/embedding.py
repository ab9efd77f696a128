"""Cached embeddings of captions. Vectors are kept in float16, which halves memory and disk."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch

from nes_hf.features.cache import cached_rows
from nes_hf.modeling.encoders import Encoder, QuickTextTower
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
