"""A photo once it is encoded, which is all that later steps know of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .encoders import Encoder


class Encoded(NamedTuple):
    """What one encoder makes of one photo."""

    vector: torch.Tensor  # (width,)
    regions: torch.Tensor | None  # (regions, width), in float16
    contrast: float  # how far its normalised pixels differ, in the channel where they differ most


@dataclass(frozen=True, eq=False)
class PhotoFeatures:
    """A photo's unit vectors. In training from text, a caption's vector stands in for the photo's."""

    vector: torch.Tensor  # (width,)
    query: torch.Tensor | None = None  # the retrieval encoder's vector, where that is another encoder
    regions: torch.Tensor | None = None  # (regions, width), in float16
    encoder: str = ""  # the fingerprint of the encoder that made them
    is_blank: bool = False  # whether all its pixels are of one colour
    content: str = ""  # a digest of its file, if it came through the cache

    @property
    def views(self) -> torch.Tensor:
        """The whole vector and then those of the regions, (1 + regions, width)."""
        return self.vector[None] if self.regions is None else torch.cat([self.vector[None], self.regions.float()])


def encode(encoder: Encoder, pixel_values: torch.Tensor, with_regions: bool) -> list[Encoded]:
    """Return the unit vectors of each image of pixel_values (images, 3, height, width), with regions only if asked."""
    with_regions, values = with_regions and encoder.has_regions, pixel_values.flatten(2)
    outputs = encoder.encode_regions(pixel_values) if with_regions else encoder.encode_pixels(pixel_values)[:, None]
    contrasts = (values.amax(2) - values.amin(2)).amax(1).tolist()
    return [
        Encoded(own[0].clone(), own[1:].half() if with_regions else None, contrast)
        for own, contrast in zip(encoder.project(outputs), contrasts, strict=True)
    ]


def features_of(
    own: Encoded, query: Encoded | None, encoder: Encoder, blank_range: float, content: str = ""
) -> PhotoFeatures:
    """Return a photo's features from what its encoder, and any other one for retrieval, made of it."""
    is_blank = own.contrast < blank_range
    return PhotoFeatures(own.vector, query and query.vector, own.regions, encoder.fingerprint, is_blank, content)


def vectors_of(photos: Sequence[PhotoFeatures]) -> torch.Tensor:
    """Return the photos' whole vectors, (photos, width)."""
    return torch.stack([photo.vector for photo in photos])


def queries_of(photos: Sequence[PhotoFeatures]) -> torch.Tensor:
    """Return the vectors by which the photos retrieve captions, (photos, width)."""
    return torch.stack([photo.vector if photo.query is None else photo.query for photo in photos])
