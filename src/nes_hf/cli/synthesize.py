"""Draw an image of each caption and embed it, or embed images made elsewhere."""

import json
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf synthesize`."""
    parser.add_argument("--captions", help="a caption file or a Hub dataset id")
    parser.add_argument("--output", required=True, help="a folder of Parquet shards; a rerun does what is missing")
    parser.add_argument("--generator", help="a diffusers text-to-image pipeline (default: Stable Diffusion 1.5)")
    parser.add_argument("--images", help="embed this folder's images in place of drawing any")
    parser.add_argument("--model", help="use this checkpoint's encoders (default: the paper's)")
    parser.add_argument("--encoder")
    parser.add_argument("--retrieval-encoder")
    parser.add_argument("--held-out-heads", help="the aligned encoder's folder, if it was fitted on these images")
    for name in ("--size", "--steps", "--batch-size", "--shard-size"):
        parser.add_argument(name, type=shared.positive)
    parser.add_argument("--max-shards", type=shared.positive, help="stop after so many shards a process")
    parser.add_argument("--guidance", type=float, help="the guidance scale (default: the pipeline's own)")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--keep-images", action="store_true", help="store the images beside their embeddings")
    shared.add_reading(parser)
    shared.add_hardware(parser)


def run(**flags: Any) -> None:
    """Draw what is missing and print the summary."""
    from nes_hf.preparation.synthesis import synthesize

    if summary := synthesize(shared.take_source(flags) if "captions" in flags else None, **flags):
        print(json.dumps(summary, indent=1))
