"""Photos' features, through a cache that goes by their content."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch
from tqdm import tqdm

from nes_hf.data.digests import photo_digest
from nes_hf.features.cache import computed_in_batches
from nes_hf.features.folds import FoldHeads
from nes_hf.features.photo_cache import KnownFile, most_bytes, read_photos, store_photos
from nes_hf.features.tower_outputs import cached_tower_outputs
from nes_hf.modeling.aligned_encoder import AlignedEncoder
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.features import Encoded, PhotoFeatures, encode, features_of, vectors_of
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)

SETTLED = 2.0  # seconds; a file that changed more lately may change again with the same time stamp
BATCH = 32  # what an interruption may cost


def status_of(found: os.stat_result) -> str:
    """Return what changes whenever a file does."""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def cache_name(encoder: Encoder) -> str:
    """Return the name under which the cache holds what an encoder makes, as it is set now."""
    return digest(encoder.fingerprint, encoder.arithmetic)[:16]


@dataclass
class Pending:
    """A photo that has been read. For each encoder it has what the cache holds, or else the pixels to encode."""

    content: str = ""  # empty if it is to leave nothing in the cache
    file: KnownFile | None = None
    encoded: dict[Encoder, Encoded] = field(default_factory=dict)
    pixels: dict[Encoder, torch.Tensor] = field(default_factory=dict)


class CachedEncoding:
    """Encodes photos with a feature encoder and any other one for retrieval.

    An aligned encoder that was fitted on the photos reads them through its `held_out_heads`.
    """

    def __init__(
        self,
        encoder: Encoder,
        retrieval_encoder: Encoder | None = None,
        held_out_heads: str | Path | None = None,
        with_regions: bool = False,
        blank_range: float = 0.0,
    ) -> None:
        self.encoder, self.retrieval_encoder, self.blank_range = encoder, retrieval_encoder or encoder, blank_range
        self.with_regions = {self.retrieval_encoder: False, encoder: with_regions and encoder.has_regions}
        most_bytes()  # which refuses a bound that is no number, before any photo could be blamed
        self.folds = FoldHeads.load(held_out_heads) if held_out_heads else None
        self.fitted = AlignedEncoder.load(Path(held_out_heads)).fingerprint if held_out_heads else None
        if self.fitted not in (None, encoder.fingerprint, self.retrieval_encoder.fingerprint):
            raise NesError(f"The held-out heads in {held_out_heads} belong to another encoder.")

    @classmethod
    def of(cls, model: NesModel, held_out_heads: str | Path | None = None) -> "CachedEncoding":
        """Return the encoding that gives what the model's own `encode` would."""
        encoders = model.encoder, model.retrieval_encoder
        return cls(*encoders, held_out_heads, model.memory.is_judged, model.config.blank_range)

    def _pixels(self, photo: PhotoSource, encoders: Sequence[Encoder]) -> dict[Encoder, torch.Tensor]:
        image = load_photo(photo, 2 * max(encoder.view.size for encoder in self.with_regions))
        return {encoder: encoder.view([image]) for encoder in encoders}

    def _features(self, encoded: dict[Encoder, Encoded], content: str) -> PhotoFeatures:
        query = None if self.retrieval_encoder is self.encoder else encoded[self.retrieval_encoder]
        return features_of(encoded[self.encoder], query, self.encoder, self.blank_range, content)

    def begin(self, photo: PhotoSource) -> Pending:
        """Read a photo, which any thread may do. Only a file or its bytes go through the cache."""
        pending, path = Pending(), photo if isinstance(photo, str | os.PathLike) else None
        with loading(str(path)):
            before = os.stat(path) if path else None
        if path or isinstance(photo, bytes):
            pending.content = photo_digest(photo)
            for encoder, with_regions in self.with_regions.items():
                if found := read_photos(cache_name(encoder), [pending.content], with_regions):
                    pending.encoded[encoder] = found[pending.content]
        if lacking := [encoder for encoder in self.with_regions if encoder not in pending.encoded]:
            pending.pixels = self._pixels(photo, lacking)
        if path and before:
            with loading(str(path)):
                has_changed = status_of(os.stat(path)) != status_of(before)
            if has_changed:  # so the pixels may not be those of the digest
                pending.content = ""
            elif time.time() - before.st_ctime > SETTLED:
                pending.file = KnownFile(os.path.abspath(path), status_of(before))
        return pending

    def finish(self, photos: Sequence[Pending]) -> list[PhotoFeatures]:
        """Encode and store what the cache lacked of photos that were read, and return their features."""
        for encoder, with_regions in self.with_regions.items():
            lacking = [photo for photo in photos if encoder not in photo.encoded]
            if lacking:
                pixels = torch.cat([photo.pixels.pop(encoder) for photo in lacking])
                for photo, encoded in zip(lacking, encode(encoder, pixels, with_regions), strict=True):
                    photo.encoded[encoder] = encoded
            new = {photo.content: photo.encoded[encoder] for photo in lacking if photo.content}
            files = [(photo.file, photo.encoded[encoder].vector) for photo in photos if photo.file]
            store_photos(cache_name(encoder), new, files)
        return [self._features(photo.encoded, photo.content) for photo in photos]

    def readable(self, paths: Sequence[PhotoSource]) -> Iterator[PhotoFeatures | None]:
        """Yield each photo's features, with progress, or None and a warning for one that cannot be read."""

        def begin(path: PhotoSource) -> Pending | None:
            try:
                return self.begin(path)
            except NesError as error:
                logger.warning("Skipped a photo. %s", error)
                return None

        bar = tqdm(total=len(paths), desc="Encoding photos", unit="photo", disable=len(paths) <= BATCH, mininterval=1)
        with bar, ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
            for start in range(0, len(paths), BATCH):
                pending = list(pool.map(begin, paths[start : start + BATCH]))
                features = iter(self.finish(list(filter(None, pending))))
                bar.update(len(pending))
                yield from (next(features) if one else None for one in pending)

    def _encoded(
        self, encoder: Encoder, photos: Sequence[PhotoSource], contents: Sequence[str], images: Sequence[str]
    ) -> list[Encoded]:
        if self.folds and encoder.fingerprint == self.fitted:
            vectors = self.folds.project(cached_tower_outputs(encoder, photos), images)
            return [Encoded(vector, None, math.inf) for vector in vectors]
        name, with_regions = cache_name(encoder), self.with_regions[encoder]
        found, sources = read_photos(name, contents, with_regions), dict(zip(contents, photos, strict=True))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:

            def compute(keys: Sequence[str]) -> list[Encoded]:
                pixels = pool.map(lambda key: self._pixels(sources[key], [encoder])[encoder], keys)
                return encode(encoder, torch.cat(list(pixels)), with_regions)

            missing = [key for key in sources if key not in found]
            for new in computed_in_batches(missing, compute, BATCH, "Encoding photos"):
                store_photos(name, new)
                found |= new
        return [found[key] for key in contents]

    def __call__(self, photos: Sequence[PhotoSource], images: Sequence[str] = ()) -> list[PhotoFeatures]:
        """Return the features of photos that can all be read. `images` are their ids, which choose among heads."""
        contents = list(map(photo_digest, photos))
        encoded = {encoder: self._encoded(encoder, photos, contents, images) for encoder in self.with_regions}
        return [
            self._features({encoder: own[row] for encoder, own in encoded.items()}, "" if self.folds else content)
            for row, content in enumerate(contents)
        ]


def photo_vectors(encoder: Encoder, photos: Sequence[PhotoSource]) -> torch.Tensor:
    """Return the photos' unit vectors through the cache, (photos, width)."""
    return vectors_of(CachedEncoding(encoder)(photos))
