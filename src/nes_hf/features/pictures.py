"""Photos as a model's two embeddings, cached."""

from collections.abc import Sequence
from pathlib import Path

import torch

from nes_hf.features.embedding import encode_photo_files
from nes_hf.features.folds import FoldHeads
from nes_hf.modeling.aligned_encoder import AlignedEncoder
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import Embedded
from nes_hf.modeling.photos import PhotoSource


class PhotoEmbedder:
    """Embeds photos with both encoders, through `held_out_heads` if an aligned one was fitted on them."""

    def __init__(self, encoder: Encoder, retrieval_encoder: Encoder, held_out_heads: str | Path | None = None) -> None:
        self.encoder, self.retrieval_encoder = encoder, retrieval_encoder
        self.folds = FoldHeads.load(held_out_heads) if held_out_heads else None
        self.fitted = AlignedEncoder.load(Path(held_out_heads)).fingerprint if held_out_heads else None
        if self.fitted not in (None, encoder.fingerprint, retrieval_encoder.fingerprint):
            raise NesError(f"The held-out heads in {held_out_heads} belong to another encoder.")

    def _embed(self, encoder: Encoder, photos: Sequence[PhotoSource], images: Sequence[str]) -> torch.Tensor:
        tower_outputs = encode_photo_files(encoder, photos)
        if self.folds and encoder.fingerprint == self.fitted:
            return self.folds.project(tower_outputs, images)
        return encoder.project(tower_outputs)

    def __call__(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """Features and retrieval queries. `images` are the photos' ids."""
        features = self._embed(self.encoder, photos, images)
        same = self.retrieval_encoder is self.encoder
        return features, features if same else self._embed(self.retrieval_encoder, photos, images)

    def with_regions(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> Embedded:
        """Return the same, with the photos' regions if the feature encoder has any."""
        if not (self.encoder.has_regions and photos):
            return Embedded(*self(photos, images))
        embedded = Embedded.from_regions(self.encoder.project(encode_photo_files(self.encoder, photos, regions=True)))
        if self.retrieval_encoder is self.encoder:
            return embedded
        return embedded._replace(queries=self._embed(self.retrieval_encoder, photos, images))
