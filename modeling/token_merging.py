"""Merging a transformer's most alike tokens, so that its later layers have fewer to work on (Bolya et al. 2023)."""

import torch
from torch.nn.functional import normalize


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
