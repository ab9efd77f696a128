"""From an embedding and its retrieved captions to the soft prefix: equations 2 and 3."""

import torch
from torch import nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from .configuration_nes import NesConfig
from .settings import MapperSettings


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
