"""SigLIP's towers, layer by layer: tokens can merge, regions get vectors, and a CPU gets its quickest operators."""

import math
from functools import cache
from typing import Any

import torch
from torch.nn.functional import gelu, linear, normalize, scaled_dot_product_attention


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


def _is_cpu_bfloat16(tokens: torch.Tensor) -> bool:
    return tokens.is_cpu and tokens.dtype == torch.bfloat16


def _attend(layer: Any, tokens: torch.Tensor, sizes: torch.Tensor | None, asking: slice) -> tuple[torch.Tensor, ...]:
    """The `asking` tokens after a layer's attention, and all tokens' keys."""
    attention, normed = layer.self_attn, layer.layer_norm1(tokens)
    queries, keys, values = (
        projected.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for projected in (attention.q_proj(normed[:, asking]), attention.k_proj(normed), attention.v_proj(normed))
    )
    # A token draws as much attention as those that it stands for would have.
    bias = None if sizes is None else sizes.log()[:, None, None].to(tokens.dtype)
    if _is_cpu_bfloat16(tokens):  # where the fused operator takes twice as long as two products
        scores = (queries * attention.scale) @ keys.mT
        attended = (scores if bias is None else scores.add_(bias)).softmax(-1) @ values
    else:
        attended = scaled_dot_product_attention(queries, keys, values, bias)
    return tokens[:, asking] + attention.out_proj(attended.transpose(1, 2).flatten(2)), keys


def _feed_forward(layer: Any, tokens: torch.Tensor) -> torch.Tensor:
    mlp, normed = layer.mlp, layer.layer_norm2(tokens)
    if _is_cpu_bfloat16(tokens) and mlp.config.hidden_act == "gelu_pytorch_tanh":
        return tokens + mlp.fc2(gelu(mlp.fc1(normed)))  # within rounding of the tanh form, and seven times as quick
    return tokens + mlp(normed)


def run_photo_tower(tower: Any, pixel_values: torch.Tensor, count: int) -> torch.Tensor:
    """Return the last hidden states, (photos, patches, width), with `count` tokens merged in each layer."""
    tokens = tower.embeddings(pixel_values).contiguous()
    sizes = torch.ones(tokens.shape[:2], device=tokens.device)
    token_of_patch = torch.arange(tokens.shape[1], device=tokens.device).expand(len(tokens), -1)
    for layer in tower.encoder.layers:
        tokens, keys = _attend(layer, tokens, sizes if count else None, slice(None))
        if joining := min(count, tokens.shape[1] // 2):
            places = merge_targets(keys.mean(1), joining)
            tokens, sizes = merge(tokens, sizes, places, tokens.shape[1] - joining)
            token_of_patch = places.gather(1, token_of_patch)
        tokens = _feed_forward(layer, tokens)
    tokens = tower.post_layernorm(tokens)
    return tokens.take_along_dim(token_of_patch[..., None], 1) if count else tokens


def run_text_tower(tower: Any, input_ids: torch.Tensor, count: int = 0) -> torch.Tensor:
    """Return a vector for each padded text, with `count` tokens merged in each layer. The last token gives it."""
    tokens, (*layers, last) = tower.embeddings(input_ids), tower.encoder.layers
    sizes = torch.ones(tokens.shape[:2], device=tokens.device)
    for layer in layers:
        tokens, _ = _attend(layer, tokens, sizes if count else None, slice(None))
        if joining := min(count, (tokens.shape[1] - 1) // 2):
            left, places = tokens.shape[1] - 1 - joining, merge_targets(tokens[:, :-1], joining)
            tokens, sizes = merge(tokens, sizes, torch.nn.functional.pad(places, (0, 1), value=left), left + 1)
        tokens = _feed_forward(layer, tokens)
    tokens, _ = _attend(last, tokens, sizes if count else None, slice(-1, None))
    return tower.head(tower.final_layer_norm(_feed_forward(last, tokens)[:, 0]))


GRID = 7  # regions along each side; larger and overlapping ones told present from absent objects less well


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
