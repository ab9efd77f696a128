"""A photo once it is encoded, which is all that later steps know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from .encoders import Encoder

# Gives an encoder's unit vectors of some photos, (photos, 1 + regions, width), with regions only if asked.
Embed = Callable[[Encoder, bool], torch.Tensor]


@dataclass(frozen=True, eq=False)
class PhotoFeatures:
    """A photo's unit vectors. In training from text, a caption's vector stands in for the photo's."""

    vector: torch.Tensor  # (width,)
    query: torch.Tensor | None = None  # the retrieval encoder's vector, where that is another encoder
    regions: torch.Tensor | None = None  # (regions, width), in float16
    encoder: str = ""  # the fingerprint of the encoder that made them
    is_blank: bool = False  # whether all its pixels are of one colour

    @property
    def views(self) -> torch.Tensor:
        """The whole vector and then those of the regions, (1 + regions, width)."""
        return self.vector[None] if self.regions is None else torch.cat([self.vector[None], self.regions.float()])


def encode_photos(
    embed: Embed, encoder: Encoder, retrieval_encoder: Encoder, with_regions: bool, blank: Sequence[bool] = ()
) -> list[PhotoFeatures]:
    """Return the features of the photos that `embed` reads, whether it takes them from pixels or from a cache."""
    with_regions = with_regions and encoder.has_regions
    vectors = embed(encoder, with_regions)
    queries = None if retrieval_encoder is encoder else embed(retrieval_encoder, False)[:, 0]
    return [
        PhotoFeatures(
            own[0].clone(),
            None if queries is None else queries[row],
            own[1:].half() if with_regions else None,
            encoder.fingerprint,
            bool(blank and blank[row]),
        )
        for row, own in enumerate(vectors)
    ]


def are_blank(pixel_values: torch.Tensor, tolerance: float) -> list[bool]:
    """Return whether each image of pixel_values (images, 3, height, width) is of one colour."""
    values = pixel_values.flatten(2)
    return ((values.amax(2) - values.amin(2)).amax(1) < tolerance).tolist()


def vectors_of(photos: Sequence[PhotoFeatures]) -> torch.Tensor:
    """Return the photos' whole vectors, (photos, width)."""
    return torch.stack([photo.vector for photo in photos])


def queries_of(photos: Sequence[PhotoFeatures]) -> torch.Tensor:
    """Return the vectors by which the photos retrieve captions, (photos, width)."""
    return torch.stack([photo.vector if photo.query is None else photo.query for photo in photos])
