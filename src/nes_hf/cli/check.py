"""Check anyone's captions against their photos, with no references."""

import sys
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf check`."""
    parser.add_argument("--captions", required=True, help="a caption file, a folder with sidecars, or shards")
    parser.add_argument("--images", help="the folder of photos (default: where the captions are)")
    parser.add_argument("--output", help="a .jsonl, .csv or .parquet, or a folder for parts; a rerun continues it")
    parser.add_argument("--format", help="jsonl, csv or parquet")
    parser.add_argument("--report", help="an .html file with the most doubtful captions first")
    shared.add_model(parser)
    shared.add_reading(parser)
    shared.add_settings(parser)
    shared.add_hardware(parser)
    shared.add_runner(parser)


def run(**flags: Any) -> int:
    """Check the captions, and return 1 if some photos were skipped."""
    from nes_hf.captioning.checks import check_captions

    flags = shared.with_detector(flags)
    summary = check_captions(shared.take_source(flags), **flags)
    counts = f"{summary.captioned} photos checked, {summary.earlier}, {len(summary.failed)} skipped."
    print(counts, f"{summary.doubtful_captions} of the new rows have a doubtful word.", file=sys.stderr)
    return 1 if summary.failed else 0
