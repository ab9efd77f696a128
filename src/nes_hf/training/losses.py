"""The losses of See or Guess, as sums over their rows, like the paper's equations.

`log_probs[:, i]` is the distribution of token i given the image and the tokens before it.
"""

import torch

from nes_hf.writers.base import token_log_probs


def nll_loss(log_probs: torch.Tensor, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return equation 3, over the tokens where mask (rows, length) is set."""
    return -token_log_probs(log_probs, ids)[mask].sum()


def anywhere(
    log_probs: torch.Tensor, mask: torch.Tensor, phrase: torch.Tensor, phrase_mask: torch.Tensor
) -> torch.Tensor:
    """Return the sum over phrase tokens of their mean log-probability at the counterfactual caption's places.

    log_probs (phrases, places, vocabulary), mask (phrases, places), phrase and phrase_mask (phrases, tokens).
    """
    picked = log_probs.gather(-1, phrase[:, None].expand(-1, log_probs.shape[1], -1))
    counted = mask[:, :, None] & phrase_mask[:, None, :]
    return (picked.where(counted, 0).sum((1, 2)) / mask.sum(1)).sum()


def te_loss(
    factual: torch.Tensor,
    starts: torch.Tensor,
    masked: torch.Tensor,
    mask: torch.Tensor,
    phrase: torch.Tensor,
    phrase_mask: torch.Tensor,
) -> torch.Tensor:
    """Return equation 5, the loss on the total effect.

    factual (phrases, length): the log-probability of each token of the phrase's caption, given the photo.
    starts (phrases,): where the phrase begins in it. masked: log_probs of the counterfactual caption given the
    masked photo, with the other arguments as for `anywhere`.
    """
    places = (starts[:, None] + torch.arange(phrase.shape[1], device=starts.device)).clamp(max=factual.shape[1] - 1)
    return anywhere(masked, mask, phrase, phrase_mask) - factual.gather(1, places)[phrase_mask].sum()


def nde_loss(
    unmasked: torch.Tensor, masked: torch.Tensor, mask: torch.Tensor, phrase: torch.Tensor, phrase_mask: torch.Tensor
) -> torch.Tensor:
    """Return equation 6. Both log_probs follow the counterfactual caption: given the photo, and given it masked."""
    return anywhere(masked, mask, phrase, phrase_mask) - anywhere(unmasked, mask, phrase, phrase_mask)


def mix(nll: torch.Tensor, regulariser: torch.Tensor, alpha: float) -> torch.Tensor:
    """Return equation 4, the weighted sum of the likelihood and a regulariser."""
    return alpha * nll + (1 - alpha) * regulariser
