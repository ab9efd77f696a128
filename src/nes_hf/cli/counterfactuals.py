"""Build the masked photos and captions that stage two trains on."""

import json
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf counterfactuals`."""
    sources = "captions, JSON Lines with phrases, Flickr30k Entities' folder, ready-made pairs, or synthetic images"
    parser.add_argument("--captions", required=True, help=sources)
    parser.add_argument("--images", help="the folder of photos")
    parser.add_argument("--output", required=True, help="a folder of Parquet shards; a rerun does what is missing")
    parser.add_argument("--model", help="the stage-one captioner: NES, or any AutoModelForImageTextToText")
    parser.add_argument("--instruction", help="what a chat-style model is asked")
    parser.add_argument("--instances", nargs="+", help="take boxes from COCO instance annotations")
    parser.add_argument("--detector", help="take boxes from this model (default where there are none: DETR)")
    parser.add_argument("--text-only", action="store_true", help="use no photos: remove each phrase from its caption")
    parser.add_argument("--inpainter", help="fill the boxes with this diffusers pipeline, not with black")
    for name in ("--inpaint-size", "--inpaint-steps"):
        parser.add_argument(name, type=shared.positive)
    parser.add_argument("--boxes-on", choices=["auto", "upright", "stored"], help="after or before EXIF rotation")
    parser.add_argument("--limit", type=shared.positive, help="use only the first so many photos")
    parser.add_argument("--held-out-heads", help="the aligned encoder's folder, if it was fitted on these photos")
    parser.add_argument("--device")
    shared.add_reading(parser)


def run(**flags: Any) -> None:
    """Build the data and print its summary."""
    from nes_hf.counterfactual.building import build_counterfactuals

    if summary := build_counterfactuals(shared.take_source(flags), **flags):
        print(json.dumps(summary, indent=1))
