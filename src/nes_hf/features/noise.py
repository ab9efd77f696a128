"""What stands in for a photo's embedding in training: noised text, or a synthetic image fused with its caption."""

from dataclasses import dataclass

import torch
from torch.nn.functional import normalize


def _square_root(vectors: torch.Tensor) -> torch.Tensor:
    """A matrix that gives standard normal noise the covariance of `vectors`."""
    centred = (vectors.float() - vectors.float().mean(0)).double()
    values, axes = torch.linalg.eigh(centred.T @ centred / max(1, len(vectors) - 1))
    return ((axes * values.clamp(min=0).sqrt()) @ axes.T).float()


@dataclass(frozen=True)
class Noise:
    """Gaussian noise on unit vectors."""

    deviation: float
    shape: torch.Tensor | None = None  # (width, width); None is the same in every direction
    offset: torch.Tensor | float = 0.0

    @classmethod
    def like_corpus(cls, deviation: float, texts: torch.Tensor) -> "Noise":
        """Return as much noise in all, but along the directions in which the captions differ."""
        shape = _square_root(texts[:: len(texts) // 20_000 + 1])
        return cls(deviation, shape * len(shape) ** 0.5 / shape.norm().clamp(min=1e-6))

    @classmethod
    def from_pairs(cls, scale: float, images: torch.Tensor, texts: torch.Tensor) -> "Noise":
        """Return noise with the offset and spread of images around their captions."""
        gaps = images.float() - texts.float()
        return cls(scale, _square_root(gaps), gaps.mean(0))

    def __call__(self, vectors: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        noise = torch.randn(vectors.shape, generator=generator)
        noise = noise if self.shape is None else noise @ self.shape
        return normalize(vectors + self.offset + self.deviation * noise, dim=-1)


def fuse(images: torch.Tensor, texts: torch.Tensor, scores: torch.Tensor, strategy: str, weight: float) -> torch.Tensor:
    """Return Table 7's weighted mean of each image and its caption, at unit length."""
    ones = torch.ones_like(scores)
    shares = {"forward": scores, "reverse": 1 - scores, "fixed": weight * ones, "image": ones, "text": 0 * ones}
    return normalize(texts.float().lerp(images.float(), shares[strategy][:, None]), dim=-1)
