"""The images that some training captions have: synthetic ones, or their own photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from nes_hf.data.pairs import read_pairs
from nes_hf.data.prepared import PreparedData
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.features import queries_of, vectors_of
from nes_hf.modeling.parts import Parts
from nes_hf.modeling.storage import MANIFEST
from nes_hf.training.arguments import NesArguments


@dataclass
class Images:
    """The embeddings and scores of the images that captions have."""

    captions: list[str]
    image_ids: list[str | None]
    features: torch.Tensor
    queries: torch.Tensor
    scores: torch.Tensor
    usable: torch.Tensor

    def __post_init__(self) -> None:
        self._rows: dict[tuple[str, str | None], int] = {}
        for row, (caption, image) in enumerate(zip(self.captions, self.image_ids, strict=True)):
            self._rows[caption, image] = self._rows[caption, None] = row

    def rows_of(self, captions: Sequence[str], images: Sequence[str | None]) -> torch.Tensor:
        """Return each caption's row here, or -1."""
        keys = zip(captions, images, strict=True)
        return torch.tensor([self._rows.get(key, self._rows.get((key[0], None), -1)) for key in keys])


def synthetic_shards(arguments: NesArguments) -> PreparedData | None:
    """Return the synthetic images that the arguments name, or None."""
    if arguments.synthetic or Path(str(arguments.captions), MANIFEST).is_file():
        return PreparedData.open(str(arguments.synthetic or arguments.captions), "synthetic images")
    return None


def _synthetic(shards: PreparedData, parts: Parts, threshold: float) -> Images:
    parts.check_encoders(shards.settings["encoders"], f"The folder {shards.folder}", "nes-hf synthesize")
    table = shards.read(["caption", "image_id", "features", "query", "clip_score", "blanked"])
    features, queries = (
        torch.from_numpy(np.concatenate([chunk.flatten().to_numpy() for chunk in table[name].chunks])).view(
            len(table), -1
        )
        for name in ("features", "query")
    )
    scores, blanked = torch.tensor(table["clip_score"].to_pylist()), torch.tensor(table["blanked"].to_pylist())
    usable = (scores >= threshold) & ~blanked
    return Images(table["caption"].to_pylist(), table["image_id"].to_pylist(), features, queries, scores, usable)


def _photos(arguments: NesArguments, parts: Parts) -> Images:
    pairs = read_pairs(arguments.source, str(arguments.images))
    embed = CachedEncoding(parts.encoder, parts.retrieval_encoder, arguments.held_out_heads)
    photos = embed([pair.path for pair in pairs], [pair.image for pair in pairs])
    features, queries = vectors_of(photos), queries_of(photos)
    rows = [row for row, pair in enumerate(pairs) for _ in pair.captions]
    captions, ones = [text for pair in pairs for text in pair.captions], torch.ones(len(rows))
    return Images(captions, [pairs[row].image for row in rows], features[rows], queries[rows], ones, ones.bool())


def load_images(arguments: NesArguments, parts: Parts) -> Images | None:
    """Return the photos or synthetic images that the arguments name, or None."""
    if arguments.images:
        return _photos(arguments, parts)
    shards = synthetic_shards(arguments)
    return _synthetic(shards, parts, arguments.score_threshold) if shards else None
