"""Heads that never saw a photo. An aligned encoder embeds its own pairs too well for anything to train on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from nes_hf.modeling.aligned_encoder import Head
from nes_hf.modeling.errors import loading

FILE = "folds.safetensors"


def folds_of(images: Sequence[str], count: int) -> torch.Tensor:
    """Return the fold of each image, which follows from its key alone."""
    return torch.tensor([zlib.crc32(image.encode()) % count for image in images], dtype=torch.long)


@dataclass
class FoldHeads:
    """A head for each fold, fitted without that fold's photos."""

    heads: list[Head]

    @classmethod
    def load(cls, folder: str | Path) -> "FoldHeads":
        """Read the heads from an aligned encoder's folder."""
        folds: dict[int, dict[str, torch.Tensor]] = {}
        with loading(f"the held-out heads that `nes-hf align` leaves in {folder}"):
            for key, value in load_file(Path(folder, FILE)).items():
                fold, name = key.split(".", 1)
                folds.setdefault(int(fold), {})[name] = value
        return cls([Head.from_weights(folds[fold]) for fold in sorted(folds)])

    def save(self, folder: Path) -> None:
        """Write the heads into a folder, in float16."""
        weights = torch.nn.ModuleList(self.heads).state_dict()
        save_file({name: value.half() for name, value in weights.items()}, folder / FILE)

    @torch.no_grad()
    def project(self, tower_outputs: torch.Tensor, images: Sequence[str]) -> torch.Tensor:
        """Return each photo's vector from the head that was fitted without it."""
        folds = folds_of(images, len(self.heads))
        vectors = torch.empty(len(tower_outputs), self.heads[0].outer.out_features)
        for fold, head in enumerate(self.heads):
            vectors[folds == fold] = head(tower_outputs[folds == fold])
        return vectors
