"""Weakening the parts of the prefix that rejected entities attend to: equations 7 and 8."""

import math

import torch
from torch import nn
from torch.nn.functional import layer_norm

from .configuration_nes import NesConfig
from .prefix import split_heads
from .settings import SuppressionSettings


def negative_attention(queries: torch.Tensor, prefix: torch.Tensor, mask: torch.Tensor, heads: int) -> torch.Tensor:
    """Equation 7: the most attention that any rejected entity pays to each head of each token.

    queries (batch, rejected, width), prefix (batch, tokens, width), mask (batch, rejected) -> (batch, tokens, heads).
    Both sides are standardised, so that a threshold means the same at any width and at any point of training.
    """
    query, key = (split_heads(side.float(), heads) for side in (queries, prefix))
    size = query.shape[-1]
    weights = (layer_norm(query, [size]) @ layer_norm(key, [size]).mT / math.sqrt(size)).softmax(-1)
    return (weights * mask[:, None, :, None]).amax(2).transpose(1, 2)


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
            attention = negative_attention(queries, prefix.detach(), mask, self.heads)
        chosen = select(attention, mask.sum(-1), config).float()
        # A threshold passes no gradient, so the queries learn as if the choice were the attention itself.
        straight_through = chosen + (attention - attention.detach())
        return suppress(prefix, straight_through, config.suppression_strength), chosen.mean((1, 2))
