"""A photo, once it is encoded."""

from typing import NamedTuple

import torch


class Embedded(NamedTuple):
    """Photos' unit vectors: their features, their retrieval queries, and perhaps those of their regions."""

    features: torch.Tensor
    queries: torch.Tensor
    regions: torch.Tensor | None = None  # (photos, regions, width), in float16

    @classmethod
    def from_regions(cls, vectors: torch.Tensor) -> "Embedded":
        """Split vectors (photos, 1 + regions, width), whose first is of the whole photo."""
        whole = vectors[:, 0].clone()
        return cls(whole, whole, vectors[:, 1:].half())
