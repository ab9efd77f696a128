"""Which region a noun depends on: the rise in its loss when the region is masked (See or Guess, section 5.6)."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from nes_hf.counterfactual.cases import phrase_span
from nes_hf.counterfactual.regions import Box, black_out, outline
from nes_hf.data.contact_sheets import write_sheet
from nes_hf.data.destinations import check_new_file
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.storage import name_beside
from nes_hf.modeling.terms import check_length
from nes_hf.writers.base import Captioner, token_log_probs
from nes_hf.writers.kinds import load_captioner

SIDE = 448  # at which photos are explained
LEGEND = (
    "Each region of the photo was blacked out in turn. Bright: the noun becomes less likely without that region. "
    "Dark: it does not depend on it. Red box: the region that matters most. The figure is how many times less likely "
    "the model is to write the noun without the box; `loss` in the printed result is its natural logarithm."
)


@torch.no_grad()
def contributions(
    captioner: Captioner, photo: Image.Image, image: str, tokens: list[int], regions: Sequence[Sequence[Box]]
) -> torch.Tensor:
    """Return how much log-probability each token loses when a region is masked, (regions, tokens)."""
    encodings = captioner.encode_photos(
        [photo, *(black_out(photo, boxes) for boxes in regions)], [image] * (1 + len(regions))
    )
    rows = []
    for start in range(0, len(encodings), 8):
        log_probs = captioner.log_probs(encodings[start : start + 8], [tokens] * len(encodings[start : start + 8]))
        rows.append(token_log_probs(log_probs.cpu(), torch.tensor([tokens] * len(log_probs))))
    scores = torch.cat(rows)
    return scores[0] - scores[1:]


def decoy(boxes: Sequence[Box], size: tuple[int, int], draw: random.Random) -> list[Box]:
    """Return boxes of the same sizes at random places in the photo."""
    sides = [(right - left, bottom - top) for left, top, right, bottom in boxes]
    corners = [(draw.uniform(0, size[0] - width), draw.uniform(0, size[1] - height)) for width, height in sides]
    return [
        [left, top, left + width, top + height] for (left, top), (width, height) in zip(corners, sides, strict=True)
    ]


def _windows(size: tuple[int, int], grid: int) -> list[Box]:
    """Overlapping squares of the grid, two cells wide."""
    width, height = size[0] / (grid + 1), size[1] / (grid + 1)
    return [[x * width, y * height, (x + 2) * width, (y + 2) * height] for y in range(grid) for x in range(grid)]


def _spotlight(photo: Image.Image, losses: torch.Tensor, grid: int) -> Image.Image:
    heat, covered = np.zeros((2, grid + 1, grid + 1))
    for number, loss in enumerate(losses.clamp(min=0).tolist()):
        cells = np.s_[number // grid : number // grid + 2, number % grid : number % grid + 2]
        heat[cells] += loss
        covered[cells] += 1
    heat /= covered
    light = Image.fromarray((40 + 215 * heat / max(heat.max(), 1e-9)).astype(np.uint8))
    return Image.composite(photo, Image.new("RGB", photo.size), light.resize(photo.size, Image.Resampling.BICUBIC))


def explain(
    photo: str | Path,
    output: str | Path | None = None,
    model: str | Path = STARTER,
    *,
    caption: str | None = None,
    grid: int = 5,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Draw, for each noun of the photo's caption, the region that it depends on."""
    path = Path(output) if output else name_beside(Path(Path(photo).stem), "{}-explained.png")
    check_new_file(path, overwrite, [photo])
    picture = load_photo(photo)
    full_width = picture.width
    picture.thumbnail((SIDE, SIDE))
    captioner = load_captioner(model, **options)
    text = captioner.styled(
        check_length(caption or "") or captioner.captions(captioner.encode_photos([picture], ["photo"]))[0][0]
    )
    mentions = captioner.nouns.mentions(text)
    spans = {text[start:end]: phrase_span(captioner, text, text[start:end]) for _, start, end in mentions}
    if not any(spans.values()):
        raise NesError(f"The caption {text!r} has no noun that the model knows. Give another with --caption.")
    windows = _windows(picture.size, grid)
    losses = contributions(captioner, picture, "photo", captioner.tokenize(text)[0], [[box] for box in windows])
    cells, nouns = [(picture, text)], []
    for noun, placed in spans.items():
        noun_losses = losses[:, placed[1] if placed else slice(0)].sum(1)
        box = windows[int(noun_losses.argmax())]
        loss, scale = float(noun_losses.max()), full_width / picture.width
        lit = outline(_spotlight(picture, noun_losses, grid), [box])
        cells.append((lit, f"{noun}: {math.exp(loss):,.1f} times less likely without the red box"))
        nouns.append({"noun": noun, "box": [round(side * scale) for side in box], "loss": round(loss, 3)})
    write_sheet(path, cells, columns=3, side=340, legend=LEGEND)
    return {"caption": text, "nouns": nouns, "picture": str(path)}
