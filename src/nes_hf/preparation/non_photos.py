"""Drawn images that show no scene. An encoder learns to place them far from captions, and confidence to doubt them."""

import string
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

SIDE = 256


def _colour(random: Generator) -> tuple[int, ...]:
    return tuple(int(value) for value in random.integers(0, 256, 3))


def _blank(random: Generator) -> Image.Image:
    grey = int(random.choice([0, 128, 255]))
    return Image.new("RGB", (SIDE, SIDE), _colour(random) if random.random() < 0.6 else (grey, grey, grey))


def _noise(random: Generator) -> Image.Image:
    side, channels = int(random.choice([32, 128, 256, 512])), int(random.choice([1, 3]))
    values = random.normal(random.uniform(60, 200), random.uniform(20, 100), (side, side, channels))
    return Image.fromarray(np.broadcast_to(values, (side, side, 3)).clip(0, 255).astype(np.uint8))


def _pattern(random: Generator) -> Image.Image:
    across, down = np.meshgrid(*(np.linspace(0, random.choice([0, 3, 20, 60]), SIDE) for _ in range(2)))
    wave = np.cos(across) * np.cos(down) if random.random() < 0.5 else np.cos(across + down)
    share = (wave > 0 if random.random() < 0.5 else (wave + 1) / 2)[..., None].astype(float)
    return Image.fromarray((share * _colour(random) + (1 - share) * _colour(random)).astype(np.uint8))


def _text(random: Generator) -> Image.Image:
    paper, ink = ("white", "black") if random.random() < 0.7 else ("black", "white")
    image, size = Image.new("RGB", (2 * SIDE, 2 * SIDE), paper), int(random.integers(10, 40))
    for top in range(10, int(random.integers(100, 2 * SIDE)), size + 6):
        line = "".join(random.choice(list(string.ascii_lowercase + "     "), int(random.integers(10, 90))))
        ImageDraw.Draw(image).text((10, top), line, fill=ink, font_size=size)
    return image


def _diagram(random: Generator) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), "white" if random.random() < 0.6 else _colour(random))
    pen = ImageDraw.Draw(image)
    for _ in range(random.integers(3, 14)):
        corners = np.sort(random.integers(0, SIDE, (2, 2)), axis=0).flatten().tolist()
        shapes: list[Callable[..., None]] = [pen.rectangle, pen.ellipse, pen.line]
        shapes[random.integers(3)](corners, fill=_colour(random))
    return image


_KINDS = {
    "Blank, empty, no data.": _blank,
    "Random static noise.": _noise,
    "An abstract gradient pattern.": _pattern,
    "A document of printed text.": _text,
    "A geometric diagram or chart.": _diagram,
}


def draw_non_photos(count: int, seed: int) -> list[tuple[Image.Image, str]]:
    """Return images that show no scene, each with a description."""
    random, kinds = np.random.default_rng(seed), list(_KINDS.items())
    return [(kinds[n % len(kinds)][1](random), kinds[n % len(kinds)][0]) for n in range(count)]
