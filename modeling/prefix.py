"""From a photo's vector to the decoder's prefix: fusion, the mapper and suppression (equations 2, 3, 7 and 8)."""

import math

import torch
from torch import nn
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention

from .configuration_nes import MapperSettings, NesConfig, SuppressionSettings


def split_heads(tokens: torch.Tensor, heads: int) -> torch.Tensor:
    """Reshape (batch, length, width) to (batch, heads, length, width / heads)."""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


class Attention(nn.Module):
    """Multi-head attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width, bias=False)

    def forward(self, tokens: torch.Tensor, context: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Let tokens (batch, n, width) attend to context (batch, m, width) where mask (batch, m) is set."""
        query, key, value = (
            split_heads(part, self.heads) for part in (self.query(tokens), *self.key_value(context).chunk(2, dim=-1))
        )
        mixed = scaled_dot_product_attention(query, key, value, None if mask is None else mask[:, None, None])
        return self.output(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """A transformer layer."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.mlp_norm = nn.LayerNorm(width)
        self.inner, self.outer = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, tokens: torch.Tensor, keep: int) -> torch.Tensor:
        """Return the last `keep` tokens, having attended to all."""
        normed = self.attention_norm(tokens)
        tokens = tokens[:, -keep:] + self.attention(normed[:, -keep:], normed)
        return tokens + self.outer(gelu(self.inner(self.mlp_norm(tokens))))


class Fusion(nn.Module):
    """Equation 2: the embedding becomes a few tokens, which attend once to the retrieved captions."""

    def __init__(self, config: NesConfig) -> None:
        super().__init__()
        self.length, self.scale = config.input_length, config.feature_width**0.5  # unit vectors to unit variance
        self.project_input = nn.Linear(config.feature_width, config.input_length * config.mapper_width)
        self.project_retrieved = nn.Linear(config.feature_width, config.mapper_width)
        self.attention = Attention(config.mapper_width, config.mapper_heads)

    def forward(self, features: torch.Tensor, retrieved: torch.Tensor | None) -> torch.Tensor:
        """Return tokens from features (batch, width) and retrieved (batch, captions, width), padded with zeros."""
        tokens = self.project_input(features * self.scale).unflatten(-1, (self.length, -1))
        if retrieved is None:
            return tokens
        return tokens + self.attention(tokens, self.project_retrieved(retrieved * self.scale), retrieved.any(-1))


class Mapper(nn.Module):
    """Equation 3: learned queries read the fused tokens through a transformer, and become the prefix."""

    def __init__(self, config: MapperSettings, decoder_width: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(config.prefix_length, config.mapper_width) * 0.1)
        self.layers = nn.ModuleList(
            Layer(config.mapper_width, config.mapper_heads) for _ in range(config.mapper_layers)
        )
        self.output = nn.Linear(config.mapper_width, decoder_width)

    def forward(self, fused: torch.Tensor) -> torch.Tensor:
        """Return the prefix, (batch, prefix length, decoder width)."""
        # Each query starts from a fused token, so the prefix depends on the photo from the first step of training.
        queries = self.queries + fused[:, torch.arange(len(self.queries)) % fused.shape[1]]
        tokens = torch.cat([fused, queries], dim=1)
        for layer in self.layers:
            tokens = layer(tokens, len(self.queries) if layer is self.layers[-1] else tokens.shape[1])
        return self.output(tokens)


def negative_attention(queries: torch.Tensor, prefix: torch.Tensor, mask: torch.Tensor, heads: int) -> torch.Tensor:
    """Equation 7: the most attention that any rejected entity pays to each head of each token.

    queries (batch, rejected, width), prefix (batch, tokens, width), mask (batch, rejected) -> (batch, tokens, heads).
    Both sides are standardised, so that a threshold means the same at any width and at any point of training.
    """
    query, key = (split_heads(side.float(), heads) for side in (queries, prefix))
    size = query.shape[-1]
    weights = (layer_norm(query, [size]) @ layer_norm(key, [size]).mT / math.sqrt(size)).softmax(-1)
    return (weights * mask[:, None, :, None]).amax(2).transpose(1, 2)


def dimension_attention(queries: torch.Tensor, prefix: torch.Tensor, mask: torch.Tensor, heads: int) -> torch.Tensor:
    """Equation 7 by dimension: how far what a rejected entity reads from the prefix agrees with it in each.

    The arguments are those of `negative_attention` -> (batch, 1, width), an entity's shares summing to one.
    """
    query, key = (layer_norm(side.float(), side.shape[-1:]) for side in (queries, prefix))
    read = scaled_dot_product_attention(split_heads(query, heads), split_heads(key, heads), split_heads(key, heads))
    shares = (query * read.transpose(1, 2).flatten(2)).softmax(-1)
    return (shares * mask[..., None]).amax(1, keepdim=True)


def by_unit(attention: torch.Tensor, unit: str) -> torch.Tensor:
    """Return attention (batch, tokens, heads) for a reading of equation 8: each head's peak, or each token's mean."""
    if unit == "head":
        return attention.amax(1, keepdim=True)
    return attention.mean(2, keepdim=True) if unit == "token" else attention


def select(attention: torch.Tensor, rejected: torch.Tensor, config: SuppressionSettings) -> torch.Tensor:
    """Return which parts Table 8 suppresses. attention (batch, tokens, heads), rejected (batch,) counts."""
    if config.suppression == "fixed":
        chosen = attention > config.suppression_threshold
    else:
        share = torch.full_like(rejected, math.ceil(config.suppression_share * attention[0].numel()))
        count = {"top_k": rejected, "top_k_minus_one": rejected - 1, "proportional": share}[config.suppression]
        rank = attention.flatten(1).argsort(descending=True, stable=True).argsort()
        chosen = (rank < count[:, None]).view_as(attention)
    return chosen & (rejected > 0)[:, None, None]


def suppress(prefix: torch.Tensor, chosen: torch.Tensor, strength: float) -> torch.Tensor:
    """Apply equation 8 to prefix (batch, tokens, width), with chosen (batch, tokens, heads) as ones and zeros."""
    factor = 1 - (1 - strength) * chosen
    return (prefix.unflatten(-1, (chosen.shape[-1], -1)) * factor[..., None].to(prefix.dtype)).flatten(2)


class Suppression(nn.Module):
    """Equations 7 and 8, with the learned projection of the rejected entities."""

    def __init__(self, config: NesConfig, decoder_width: int) -> None:
        super().__init__()
        self.heads = math.gcd(config.mapper_heads, decoder_width)
        self.query = nn.Linear(config.feature_width, decoder_width, bias=False)

    def forward(
        self, prefix: torch.Tensor, rejected: torch.Tensor, config: SuppressionSettings
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the suppressed prefix and the share suppressed. Zero rows of `rejected` are padding."""
        mask = rejected.any(-1)
        queries = self.query(rejected * rejected.shape[-1] ** 0.5)
        with torch.autocast(prefix.device.type, enabled=False):
            attend = dimension_attention if config.suppressed_unit == "dimension" else negative_attention
            attention = attend(queries, prefix.detach(), mask, self.heads)
        attention = by_unit(attention, config.suppressed_unit)
        chosen = select(attention, mask.sum(-1), config).float()
        # A threshold passes no gradient, so the queries learn as if the choice were the attention itself.
        straight_through = chosen + (attention - attention.detach())
        return suppress(prefix, straight_through, config.suppression_strength), chosen.mean((1, 2))
