"""CLIPScore (Hessel et al. 2021): how well a caption fits its photo, with no references."""

from collections.abc import Sequence

import torch

from nes_hf.features.embedding import embed_captions
from nes_hf.features.photos import photo_vectors
from nes_hf.hub.loading import open_encoders
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.photos import PhotoSource
from nes_hf.parsing.language_tags import is_english


def clip_scores(
    captions: Sequence[str], photos: Sequence[PhotoSource], encoder: str = "ViT-B-32", language: str = "en"
) -> list[float]:
    """Return each caption's CLIPScore, which is the published metric only with the default encoder."""
    model, _ = open_encoders(encoder, None, choose_device(), "float32")
    opening = "A photo depicts " * is_english(language)
    texts = embed_captions(model, [opening + caption for caption in captions], exact=True).float()
    cosines = torch.cosine_similarity(photo_vectors(model, photos), texts)
    return (model.calibration.score_scale * cosines.clamp(min=0)).tolist()
