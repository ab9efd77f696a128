"""Vectors for parts of a photo, from the patch tokens that the photo tower has already made."""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.nn.functional import linear

GRID = 7  # regions along each side; larger and overlapping ones told present from absent objects less well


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


@cache
def region_masks(side: int) -> torch.Tensor:
    """Return which of a square's patches the whole and each region hold, (1 + regions, side * side)."""
    bands = torch.arange(side) * (count := min(GRID, side)) // side
    regions = (bands[:, None] * count + bands).flatten() == torch.arange(count**2)[:, None]
    return torch.cat([torch.ones_like(regions[:1]), regions])


def pool_regions(head: Any, patches: torch.Tensor) -> torch.Tensor:
    """Run SigLIP's head on all patches (photos, patches, width) and on each region: (photos, 1 + regions, width).

    Regions differ only in what the head may attend to, so the patches' logits and values are made once.
    """
    attention, masks = head.attention, region_masks(math.isqrt(patches.shape[1])).to(patches.device)
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    query = linear(head.probe[0, 0], weights[0], biases[0]).view(attention.num_heads, -1)
    # The keys' bias adds the same to every logit of a head, so the query can pass through their weights first.
    directions = torch.einsum("hd,hdw->hw", query, weights[1].unflatten(0, query.shape)) * query.shape[1] ** -0.5
    logits = (patches @ directions.T).mT[:, :, None].masked_fill(~masks, -torch.inf)
    values = linear(patches, weights[2], biases[2]).unflatten(-1, query.shape).transpose(1, 2)
    pooled = attention.out_proj((logits.softmax(-1) @ values).transpose(1, 2).flatten(2))
    return pooled + head.mlp(head.layernorm(pooled))
