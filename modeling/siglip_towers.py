"""SigLIP's towers, run layer by layer, so that tokens can merge and a CPU gets the operators that suit it."""

from typing import Any

import torch
from torch.nn.functional import gelu, scaled_dot_product_attention

from .token_merging import merge, merge_targets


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
