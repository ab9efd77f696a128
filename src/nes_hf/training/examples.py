"""Captions made ready for stage one: tokens, entities, input embeddings and neighbours."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from nes_hf.features.embedding import embed_captions
from nes_hf.features.noise import Noise, fuse
from nes_hf.modeling.datastore import image_mark, text_mark
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.storage import digest
from nes_hf.preparation.indexing import cached_neighbours
from nes_hf.training.arguments import NesArguments
from nes_hf.training.images import Images

logger = logging.getLogger(__name__)


@dataclass
class Examples:
    """Captions that are ready to be batched."""

    tokens: list[list[int]]
    entities: list[list[str]]
    features: torch.Tensor  # (captions, width)
    noised: torch.Tensor  # (captions,): whether the features are text's, and get fresh noise on every read
    neighbours: torch.Tensor  # (captions, k) rows of the datastore

    def __len__(self) -> int:
        return len(self.tokens)


def sibling_means(vectors: torch.Tensor, images: Sequence[str | None], chosen: np.ndarray) -> torch.Tensor:
    """Replace chosen captions by the mean of their image's others, which like a photo knows no wording."""
    groups: dict[str, list[int]] = defaultdict(list)
    for row, image in enumerate(images):
        if image is not None:
            groups[image].append(row)
    means = vectors.clone()
    for rows in groups.values():
        if len(rows) > 1:
            group = vectors[rows].float()
            means[rows] = normalize(group.sum(0) - group, dim=-1).to(means.dtype)
    return torch.where(torch.from_numpy(chosen)[:, None], means, vectors)


class Preparer:
    """Turns chunks of captions into examples. `sample` is the part of the corpus that shapes the noise."""

    def __init__(self, model: NesModel, arguments: NesArguments, images: Images | None, sample: Sequence[str]) -> None:
        self.model, self.arguments, self.images, self.sample = model, arguments, images, sample
        features, queries = model.parts.encoder, model.parts.retrieval_encoder
        self.input_noise = self._noise(features, features.calibration.input_noise, arguments.input_noise, "features")
        self.query_noise = self._noise(queries, queries.calibration.query_noise, arguments.query_noise, "queries")
        self.store_name = digest(model.datastore.lines, model.datastore.encoders, arguments.index)
        self._has_begun = False

    def _noise(self, encoder: Encoder, level: float, scale: float, side: str) -> Noise:
        if self.arguments.noise == "corpus":
            return Noise.like_corpus(
                level * scale, embed_captions(encoder, self.sample[:: len(self.sample) // 20_000 + 1])
            )
        if self.arguments.noise == "estimated":
            rows = self.images.usable.nonzero()[:50_000, 0].tolist() if self.images else []
            if not self.images or len(rows) < 2:
                raise NesError("Estimated noise needs captions with images: give --synthetic.")
            texts = embed_captions(encoder, [self.images.captions[row] for row in rows])
            return Noise.from_pairs(scale, getattr(self.images, side)[rows], texts)
        return Noise(level * scale)

    def _trainable(self, tokens: list[list[int]], pictured: torch.Tensor) -> list[int]:
        limit = self.arguments.max_caption_tokens
        fits = torch.tensor([len(row) <= limit for row in tokens])
        overlong = int((~fits).sum())
        if not self._has_begun:  # a stream is judged by its first chunk, and not stopped hours later
            self.arguments.check_overlong(overlong, len(tokens))
        self._has_begun = True
        if overlong:
            logger.warning(
                "%d captions are over %d tokens and are left out; see --max-caption-tokens.", overlong, limit
            )
        if self.images:
            filtered = (pictured >= 0) & ~self.images.usable[pictured]
            logger.info("%d captions have an image; %d of those are filtered.", (pictured >= 0).sum(), filtered.sum())
            fits &= ~(filtered & self.arguments.drop_filtered)
        return fits.nonzero()[:, 0].tolist()

    def _embed(self, encoder: Encoder, captions: list[str], images: list[str | None]) -> torch.Tensor:
        vectors = embed_captions(encoder, captions)
        if not self.arguments.sibling_share:
            return vectors
        chosen = np.random.default_rng(self.arguments.seed).random(len(captions)) < self.arguments.sibling_share
        return sibling_means(vectors, images, chosen)

    def _neighbours(self, captions: list[str], images: list[str | None], pictured: torch.Tensor) -> torch.Tensor:
        config, arguments = self.model.config, self.arguments
        count = max(config.fused_captions, config.retrieved_captions * self.model.config.suppresses)
        if not count:
            return torch.empty(len(captions), 0, dtype=torch.int)
        texts = self._embed(self.model.parts.retrieval_encoder, captions, images)
        generator = torch.Generator().manual_seed(int(digest(arguments.seed, captions[:100])[:8], 16))
        queries = torch.cat([self.query_noise(block, generator).half() for block in texts.split(16_384)])
        by_image = (pictured >= 0) & arguments.image_retrieval
        if self.images:
            queries[by_image] = self.images.queries[pictured[by_image]].half()
        apart = [
            image if arguments.exclude_same_image or has_photo else None
            for image, has_photo in zip(images, by_image.tolist(), strict=True)
        ]
        exclude = [
            [text_mark(caption), *([] if image is None else [image_mark(image)])]
            for caption, image in zip(captions, apart, strict=True)
        ]
        return cached_neighbours(
            self.model.datastore, queries, count, exclude, digest(self.store_name, captions, apart)
        )

    def __call__(self, captions: list[str], images: list[str | None]) -> Examples | None:
        """None if no caption can be trained on."""
        model, arguments = self.model, self.arguments
        texts = [model.memory.language.tidy(caption) for caption in captions] if arguments.tidy_captions else captions
        tokens = [
            row for start in range(0, len(texts), 8192) for row in model.processor.encode(texts[start : start + 8192])
        ]
        pictured = self.images.rows_of(captions, images) if self.images else torch.full([len(captions)], -1)
        if not (rows := self._trainable(tokens, pictured)):
            return None
        captions, images, pictured = [captions[row] for row in rows], [images[row] for row in rows], pictured[rows]

        features, fused = self._embed(model.parts.encoder, captions, images), torch.zeros(len(rows), dtype=torch.bool)
        if self.images:
            pictured = pictured.where(self.images.usable[pictured], -1)
            fused = (pictured >= 0) & (arguments.fusion != "text")
            pictures, scores = self.images.features[pictured[fused]], self.images.scores[pictured[fused]]
            if model.config.project_onto_datastore:
                pictures = model.memory.project_onto_datastore(pictures.float())
            features[fused] = fuse(pictures, features[fused], scores, arguments.fusion, arguments.fusion_weight).half()
        entities = [model.memory.vocabulary.terms.find(caption) for caption in captions]
        neighbours = self._neighbours(captions, images, pictured)
        return Examples([tokens[row] for row in rows], entities, features, ~fused, neighbours)
