"""Compare two encoders as the starter's: how they name things, and how they find a photo's caption."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import torch

from nes_hf.data.pairs import read_pairs
from nes_hf.features.embedding import embed_captions
from nes_hf.features.photos import photo_vectors
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.parts import load_encoder

ENCODERS = ("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224")


def finds_own(encoder: Encoder, photos: Sequence[Path], texts: Sequence[str]) -> torch.Tensor:
    """Return 100 for each photo whose own text is nearer to it than any other photo's, and 0 for the others."""
    vectors = photo_vectors(encoder, photos)
    nearest = (vectors @ embed_captions(encoder, texts, exact=True).float().T).argmax(1).tolist()
    return torch.tensor([100.0 * (texts[row] == own) for row, own in zip(nearest, texts, strict=True)])


def tasks(data: Path) -> dict[str, tuple[list[Path], list[str]]]:
    """Return the photos of each tuning set, and a text for each: its first name, or its first caption."""
    things, coco = data / "things" / "tune", data / "coco" / "tune"
    names = {name: label["names"][0] for name, label in json.loads((things / "labels.json").read_text()).items()}
    prompts = [f"a photo of {ENGLISH.article_for(name)} {name}." for name in names.values()]
    pairs = read_pairs(coco / "captions.json", coco / "images")
    return {
        "things/tune": ([things / "images" / name for name in names], prompts),
        "coco/tune": ([pair.path for pair in pairs], [pair.captions[0] for pair in pairs]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with things/tune and coco/tune")
    parser.add_argument("--encoders", nargs=2, default=ENCODERS)
    flags = parser.parse_args()
    encoders = [load_encoder(name).place(choose_device(), "float32") for name in flags.encoders]
    for task, (photos, texts) in tasks(flags.data).items():
        first, second = (finds_own(encoder, photos, texts) for encoder in encoders)
        draws = torch.randint(len(photos), (2000, len(photos)), generator=torch.Generator().manual_seed(0))
        interval = (second - first)[draws].mean(1).quantile(torch.tensor([0.025, 0.975])).tolist()
        shares = dict(zip(flags.encoders, (round(float(hits.mean()), 1) for hits in (first, second)), strict=True))
        print(json.dumps({"set": task, **shares, "difference": [round(end, 1) for end in interval]}), flush=True)
