"""Hubs: texts that lie near every photo, and so are retrieved for photos that they do not describe."""

import logging
import random
from collections.abc import Iterable
from pathlib import Path

import torch

from nes_hf.data.folders import photos_under
from nes_hf.features.embedding import encode_photo_files
from nes_hf.modeling.datastore import Datastore
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.photos import load_photo

logger = logging.getLogger(__name__)

FEWEST_PHOTOS, MOST_PHOTOS = 20, 2000
NEAREST = 12  # photos, whose mean cosine with a text says how much of a hub it is
WEIGHT = 0.6  # the share of that cosine which is taken off


def sample_photos(folder: str | Path, most: int = MOST_PHOTOS) -> list[Path]:
    """Return up to `most` of a folder's photos, and refuse too few to take statistics from."""
    paths = list(photos_under(Path(folder)))
    if len(paths) < FEWEST_PHOTOS:
        raise NesError(f"{folder} has {len(paths)} photos. Give {FEWEST_PHOTOS} or more, or leave out --photos.")
    return random.Random(0).sample(paths, min(len(paths), most))


def _is_readable(path: Path) -> bool:
    try:
        load_photo(path, 32)
    except NesError as error:
        logger.warning("Skipped %s. %s", path, error)
        return False
    return True


def embed_sample(encoder: Encoder, paths: list[Path]) -> tuple[list[Path], torch.Tensor]:
    """Return the photos that can be read, and their unit vectors."""
    if not (readable := list(filter(_is_readable, paths))):
        raise NesError("None of the unlabelled photos can be read.")
    return readable, encoder.project(encode_photo_files(encoder, readable))


def hubness(texts: Iterable[torch.Tensor], photos: torch.Tensor) -> torch.Tensor:
    """Return what to take off each text's cosines, from blocks of texts (n, width) and photos (photos, width)."""
    nearest = min(NEAREST, len(photos))
    return WEIGHT * torch.cat([(block.float() @ photos.T).topk(nearest).values.mean(1) for block in texts])


def correct_for_hubs(store: Datastore, retrieval_encoder: Encoder, photos: list[Path]) -> None:
    """Give a datastore each caption's hubness among unlabelled photos."""
    store.hubness = hubness(store.all_keys(), embed_sample(retrieval_encoder, photos)[1])
