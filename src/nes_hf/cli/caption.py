"""Caption photos."""

import sys
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf caption`."""
    parser.add_argument("paths", nargs="+", metavar="PATH", help="photos, folders of them, or a Hub dataset id")
    shared.add_model(parser)
    parser.add_argument("--output", help="a .jsonl, .csv, .json (COCO results) or metadata.jsonl; a rerun continues it")
    parser.add_argument("--format", help="such as jsonl, csv, coco, metadata, or txt: beside each photo")
    parser.add_argument("--details", action="store_true", help="add scores, retrieved captions and taught names")
    parser.add_argument("--verify", action="store_true", help="let a detector check each object that is named")
    parser.add_argument("--detector", help="any transformers detection or zero-shot detection model")
    parser.add_argument("--require", action="append", metavar="WORD", help="a word that each caption must hold")
    parser.add_argument("--forbid", action="append", metavar="WORD", help="a word to avoid, in all its inflections")
    parser.add_argument("--batch-size", type=shared.positive)
    parser.add_argument("--num-beams", type=shared.positive)
    parser.add_argument("--max-new-tokens", type=shared.positive)
    parser.add_argument("--split", help="a dataset's split (default: train)")
    shared.add_settings(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def run(**flags: Any) -> int:
    """Caption the photos, and return 1 if some were skipped."""
    from nes_hf.captioning.run import caption_photos

    flags = shared.parse_settings(flags)
    if "detector" in flags:
        flags |= {"verify": True, "settings": flags.get("settings", {}) | {"detector": flags["detector"]}}
        del flags["detector"]
    summary = caption_photos(**flags)
    if summary.failed or flags.keys() & {"output", "format"}:
        counts = f"{summary.captioned} captioned, {summary.already_done} already done, {len(summary.failed)} skipped."
        print(counts, file=sys.stderr)
    return 1 if summary.failed else 0
