"""Hubs: texts that lie near every photo, and so are retrieved for photos that they do not describe."""

import random
from collections.abc import Iterable
from pathlib import Path

import torch

from nes_hf.data.folders import photos_under
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.datastore import Datastore
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import vectors_of

FEWEST_PHOTOS, MOST_PHOTOS = 20, 2000
NEAREST = 12  # photos, whose mean cosine with a text says how much of a hub it is
WEIGHT = 0.6  # the share of that cosine which is taken off


def sample_photos(folder: str | Path, most: int = MOST_PHOTOS) -> list[Path]:
    """Return up to `most` of a folder's photos, and refuse too few to take statistics from."""
    paths = list(photos_under(Path(folder)))
    if len(paths) < FEWEST_PHOTOS:
        raise NesError(f"{folder} has {len(paths)} photos. Give {FEWEST_PHOTOS} or more, or leave out --photos.")
    return random.Random(0).sample(paths, min(len(paths), most))


def embed_sample(encoding: CachedEncoding, paths: list[Path]) -> tuple[list[Path], torch.Tensor]:
    """Return the photos that can be read, and their unit vectors."""
    if not (found := {path: photo for path, photo in zip(paths, encoding.readable(paths), strict=True) if photo}):
        raise NesError("None of the unlabelled photos can be read.")
    return list(found), vectors_of(list(found.values()))


def hubness(texts: Iterable[torch.Tensor], photos: torch.Tensor) -> torch.Tensor:
    """Return what to take off each text's cosines, from blocks of texts (n, width) and photos (photos, width)."""
    nearest = min(NEAREST, len(photos))
    return WEIGHT * torch.cat([(block.float() @ photos.T).topk(nearest).values.mean(1) for block in texts])


def correct_for_hubs(store: Datastore, retrieval_encoder: Encoder, photos: list[Path]) -> None:
    """Give a datastore each caption's hubness among unlabelled photos."""
    store.hubness = hubness(store.all_keys(), embed_sample(CachedEncoding(retrieval_encoder), photos)[1])
