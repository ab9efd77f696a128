"""Photos' features, through a cache that goes by their content."""

from collections.abc import Sequence
from pathlib import Path

import torch

from nes_hf.features.embedding import encode_photo_files
from nes_hf.features.folds import FoldHeads
from nes_hf.modeling.aligned_encoder import AlignedEncoder
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import PhotoFeatures, encode_photos
from nes_hf.modeling.photos import PhotoSource


class CachedEncoding:
    """Encodes photos with both encoders, through `held_out_heads` if an aligned one was fitted on them."""

    def __init__(self, encoder: Encoder, retrieval_encoder: Encoder, held_out_heads: str | Path | None = None) -> None:
        self.encoder, self.retrieval_encoder = encoder, retrieval_encoder
        self.folds = FoldHeads.load(held_out_heads) if held_out_heads else None
        self.fitted = AlignedEncoder.load(Path(held_out_heads)).fingerprint if held_out_heads else None
        if self.fitted not in (None, encoder.fingerprint, retrieval_encoder.fingerprint):
            raise NesError(f"The held-out heads in {held_out_heads} belong to another encoder.")

    def __call__(
        self, photos: Sequence[PhotoSource], images: Sequence[str] = (), with_regions: bool = False
    ) -> list[PhotoFeatures]:
        """Return each photo's features. `images` are the photos' ids, which choose among held-out heads."""

        def embed(encoder: Encoder, regions: bool) -> torch.Tensor:
            tower_outputs = encode_photo_files(encoder, photos, regions=regions)
            if self.folds and encoder.fingerprint == self.fitted:
                return self.folds.project(tower_outputs, images)[:, None]
            return encoder.project(tower_outputs if regions else tower_outputs[:, None])

        return encode_photos(embed, self.encoder, self.retrieval_encoder, with_regions) if photos else []
