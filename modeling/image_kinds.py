"""How a checkpoint without a lexicon tells screenshots, documents and drawings from photos."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

KINDS_FILE = "image_kinds.safetensors"


@dataclass(eq=False)
class ImageKinds:
    """Prompts for images that are no photos, each with the caption that it stands for, and for photos, with none."""

    captions: list[str]
    vectors: torch.Tensor  # (prompts, width)
    margin: float = 0.0  # by which a kind has to lead the photo's prompts

    def lead(self, features: torch.Tensor) -> tuple[str, float]:
        """Return the caption of an image's likeliest kind, and how far its cosine lies past the margin."""
        cosines = list(zip((self.vectors @ features).tolist(), self.captions, strict=True))
        best, caption = max(pair for pair in cosines if pair[1])
        return caption, best - max(cosine for cosine, caption in cosines if not caption) - self.margin

    def save(self, folder: Path) -> None:
        """Write the file into a checkpoint's folder."""
        facts = json.dumps({"captions": self.captions, "margin": self.margin})
        save_file({"vectors": self.vectors.half()}, folder / KINDS_FILE, {"kinds": facts})

    @classmethod
    def load(cls, folder: Path) -> "ImageKinds":
        """Read the file from a checkpoint's folder."""
        with safe_open(folder / KINDS_FILE, "pt") as file:
            return cls(vectors=file.get_tensor("vectors").float(), **json.loads(file.metadata()["kinds"]))
