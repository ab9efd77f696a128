"""Moving a photo's vector to where captions lie."""

import torch
from torch.nn.functional import normalize

from .encoders import Moments


def project_onto_captions(cosines: torch.Tensor, captions: torch.Tensor, temperature: float) -> torch.Tensor:
    """Return the mean of captions (n, width) weighted by the softmax of their cosines (..., n), at unit length."""
    return normalize((cosines / temperature).softmax(-1) @ captions, dim=-1)


def match_moments(photos: torch.Tensor, moments: Moments) -> torch.Tensor:
    """Return photo vectors (..., width) with the captions' mean and deviation in each dimension, at unit length."""
    standard = (photos - moments.photo_mean) / moments.photo_deviation.clamp(min=1e-6)
    return normalize(standard * moments.text_deviation + moments.text_mean, dim=-1)
