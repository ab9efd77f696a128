"""SigLIP's photo tower with its most alike tokens merged after each layer's attention (Bolya et al. 2023)."""

from typing import Any

import torch
from torch.nn.functional import normalize, scaled_dot_product_attention


def merge_targets(keys: torch.Tensor, count: int) -> torch.Tensor:
    """Return each token's place, (photos, tokens), once `count` even ones join the odd ones with the nearest keys."""
    keys, (photos, tokens) = normalize(keys.float(), dim=-1), keys.shape[:2]
    cosines, partners = (keys[:, ::2] @ keys[:, 1::2].mT).max(-1)
    joining = cosines.topk(count).indices
    stays = torch.ones(photos, tokens, dtype=torch.bool, device=keys.device).scatter_(1, 2 * joining, False)
    places = stays.cumsum(1) - 1
    return places.scatter(1, 2 * joining, places.gather(1, 2 * partners.gather(1, joining) + 1))


def merge(tokens: torch.Tensor, sizes: torch.Tensor, places: torch.Tensor, left: int) -> tuple[torch.Tensor, ...]:
    """Return the weighted mean of the tokens (photos, tokens, width) at each of `left` places, and their sizes."""
    rows = (places + left * torch.arange(len(places), device=places.device)[:, None]).flatten()
    merged_sizes = sizes.new_zeros(len(places), left).scatter_add_(1, places, sizes)
    weighted = (tokens * (sizes / merged_sizes.gather(1, places))[..., None].to(tokens.dtype)).flatten(0, 1)
    merged = weighted.new_zeros(len(places) * left, tokens.shape[-1]).index_add_(0, rows, weighted)
    return merged.unflatten(0, (-1, left)), merged_sizes


def run_with_merging(tower: Any, pixel_values: torch.Tensor, count: int) -> torch.Tensor:
    """Return the last hidden states, (photos, patches, width), in which merged patches share their token."""
    tokens = tower.embeddings(pixel_values).contiguous()
    sizes = torch.ones(tokens.shape[:2], device=tokens.device)
    token_of_patch = torch.arange(tokens.shape[1], device=tokens.device).expand(len(tokens), -1)
    for layer in tower.encoder.layers:
        attention, normed = layer.self_attn, layer.layer_norm1(tokens)
        queries, keys, values = (
            project(normed).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        # A token draws as much attention as the patches that it stands for would have.
        bias = sizes.log()[:, None, None].to(tokens.dtype) if count else None
        attended = scaled_dot_product_attention(queries, keys, values, bias)
        tokens = tokens + attention.out_proj(attended.transpose(1, 2).flatten(2))
        if joining := min(count, tokens.shape[1] // 2):
            places = merge_targets(keys.mean(1), joining)
            tokens, sizes = merge(tokens, sizes, places, tokens.shape[1] - joining)
            token_of_patch = places.gather(1, token_of_patch)
        tokens = tokens + layer.mlp(layer.layer_norm2(tokens))
    return tower.post_layernorm(tokens).take_along_dim(token_of_patch[..., None], 1)
