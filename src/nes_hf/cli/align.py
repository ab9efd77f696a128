"""Fit an aligned encoder on photos with captions."""

import json
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import NesError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf align`."""
    parser.add_argument("--captions", required=True, nargs="+", action="extend", help="one file for each set of pairs")
    parser.add_argument("--images", required=True, nargs="+", action="extend", help="one folder for each set")
    parser.add_argument("--output", required=True)
    parser.add_argument("--vision", help="a transformers vision backbone (default: facebook/dinov2-small)")
    parser.add_argument("--text", help="a sentence encoder (default: sentence-transformers/all-MiniLM-L6-v2)")
    parser.add_argument("--size", type=shared.positive, help="the side to which photos are resized (default: 224)")
    parser.add_argument("--augment", type=int, help="cropped and mirrored views to add for each photo")
    parser.add_argument("--non-photos", type=int, help="blank, noise and drawn images to add, so that they score low")
    for name in ("--hidden", "--epochs", "--folds"):
        parser.add_argument(name, type=shared.positive)
    parser.add_argument("--seed", type=int)
    shared.add_reading(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def run(captions: list[str], images: list[str], **flags: Any) -> None:
    """Fit the encoder and print its held-out figures."""
    if len(captions) != len(images):
        raise NesError(f"Give one --images for each --captions, not {len(images)} for {len(captions)}.")

    from nes_hf.data.captions import Source
    from nes_hf.preparation.alignment import align

    reading = shared.take(flags, "column", "encoding", "split")
    sets = [(Source(name, **reading), folder) for name, folder in zip(captions, images, strict=True)]
    print(json.dumps(align(sets, **flags), indent=1))
