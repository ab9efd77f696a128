"""Compare encoders as the starter's: how they name things from the lexicon, and how they find a photo's caption."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from nes_hf.data.pairs import read_pairs
from nes_hf.features.embedding import embed_captions, encode_photo_files
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.parts import load_encoder
from nes_hf.research.lexicon import Lexeme, lineage, read_lexicon

LEXICON = Path(__file__).parents[1] / "recipes" / "starter" / "lexicon"
ENCODERS = ("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224")
LIKELIEST = 200  # names whose probability is summed up to their parents


def cosines(encoder: Encoder, photos: Sequence[Path], texts: Sequence[str]) -> torch.Tensor:
    """Return each photo's cosine with each text, by the true text tower."""
    return encoder.project(encode_photo_files(encoder, photos)) @ embed_captions(encoder, texts, exact=True).float().T


def climbed(chances: Mapping[str, float], lexicon: Mapping[str, Lexeme]) -> str:
    """Return the best name's nearest ancestor, or itself, under which half of the probability lies."""
    totals: Counter[str] = Counter()
    for name, chance in chances.items():
        totals.update(dict.fromkeys(lineage(lexicon, name), chance))
    ancestors = lineage(lexicon, max(chances, key=chances.__getitem__))
    return next((name for name in ancestors if totals[name] >= 0.5), ancestors[-1])


def shares(said: Sequence[str], labels: Sequence[dict[str, list[str]]]) -> dict[str, float]:
    """Return the percentages that hold a label's name, and that hold it, its last word or a broader name."""

    def holds(text: str, names: Sequence[str]) -> bool:
        words = (re.escape(name.replace("-", " ")) for name in names)
        return bool(re.search(rf"\b(?:{'|'.join(words)})(?:e?s)?\b", text.replace("-", " "), re.IGNORECASE))

    exact = named = 0
    for text, label in zip(said, labels, strict=True):
        exact += holds(text, label["names"])
        named += holds(text, [*(name.split()[-1] for name in label["names"]), *label["names"], *label["broader"]])
    return {"exact": round(100 * exact / len(said), 1), "named": round(100 * named / len(said), 1)}


def naming(encoder: Encoder, folder: Path) -> dict[str, dict[str, float]]:
    """Return the scores of each photo's best name, and of the name that climbing gives."""
    lexicon, labels = read_lexicon(sorted(LEXICON.glob("*.txt"))), json.loads((folder / "labels.json").read_text())
    names = [name for name, lexeme in lexicon.items() if lexeme.parent]
    prompts = [f"a photo of {lexicon[name].phrase}." for name in names]
    logits = cosines(encoder, [folder / "images" / name for name in labels], prompts) / encoder.calibration.temperature
    values, rows = logits.softmax(1).topk(LIKELIEST)
    chances = [
        {names[row]: value for row, value in zip(*top, strict=True)}
        for top in zip(rows.tolist(), values.tolist(), strict=True)
    ]
    said = {"best": [next(iter(own)) for own in chances], "climbed": [climbed(own, lexicon) for own in chances]}
    return {way: shares(own, list(labels.values())) for way, own in said.items()}


def finding(encoder: Encoder, folder: Path) -> float:
    """Return the percentage of photos whose first caption is nearer to them than any other photo's first."""
    pairs = read_pairs(folder / "captions.json", folder / "images")
    nearest = cosines(encoder, [pair.path for pair in pairs], [pair.captions[0] for pair in pairs]).argmax(1)
    return round(100 * float((nearest == torch.arange(len(pairs))).float().mean()), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with things/tune and coco/tune")
    parser.add_argument("--encoders", nargs="+", default=ENCODERS)
    flags = parser.parse_args()
    for name in flags.encoders:
        encoder = load_encoder(name).place(choose_device(), "float32")
        figures = naming(encoder, flags.data / "things" / "tune")
        print(json.dumps({"encoder": name, **figures, "found_first": finding(encoder, flags.data / "coco" / "tune")}))
