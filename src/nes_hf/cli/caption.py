"""Caption photos."""

import sys
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf caption`."""
    parser.add_argument("paths", nargs="+", metavar="PATH", help="photos, folders, shards, or a Hub dataset id")
    shared.add_captioner(parser)
    parser.add_argument("--exclude", action="append", metavar="GLOB", help="leave out such files and folders")
    parser.add_argument("--split", help="a dataset's split (default: train), or that of a folder of shards")

    output = parser.add_argument_group("The output, which a rerun continues")
    output.add_argument("--output", help="a .jsonl, .csv, .parquet, .json (COCO), metadata.jsonl, or folder for parts")
    output.add_argument("--format", help="jsonl, csv, parquet, coco or metadata; or beside each photo, txt or xmp")
    output.add_argument("--extension", help="for txt, another ending, such as .caption")
    output.add_argument("--existing", choices=["skip", "append", "prepend", "replace"], help="for a sidecar's own text")
    output.add_argument("--details", action="store_true", help="add scores, retrieved captions and taught names")
    output.add_argument("--tags", type=shared.whole, metavar="N", help="add up to N nouns that the evidence supports")
    output.add_argument("--min-confidence", type=float, metavar="P", help="mark rows under it, and write no sidecar")
    output.add_argument("--refresh", action="store_true", help="caption again all that you have not edited")

    wording = parser.add_argument_group("The wording")
    wording.add_argument("--prefix", help="text to paste before each caption, such as a trigger word")
    wording.add_argument("--suffix", help="text to paste after each caption")
    wording.add_argument("--prompt", help="opening words, which the model continues")
    wording.add_argument("--length", choices=["short", "full"], help="a shorter or a fuller caption")
    wording.add_argument("--require", action="append", metavar="WORD", help="a word that each caption must hold")
    wording.add_argument("--forbid", action="append", metavar="WORD", help="a word to avoid, in all its inflections")
    wording.add_argument("--num-beams", type=shared.positive)
    wording.add_argument("--max-new-tokens", type=shared.positive)
    parser.add_argument("--fast", action="store_true", help="give up a little quality for speed")
    shared.add_runner(parser)


def run(**flags: Any) -> int:
    """Caption the photos, and return 1 if some were skipped."""
    from nes_hf.captioning.run import caption_photos
    from nes_hf.features.processes import Processes

    summary = caption_photos(**shared.with_detector(flags))
    if Processes().is_main and (summary.failed or flags.keys() & {"output", "format", "min_confidence"}):
        doubtful = f"{summary.doubtful} doubtful, " * ("min_confidence" in flags)
        counts = f"{summary.captioned} captioned, {summary.earlier}, {doubtful}{len(summary.failed)} skipped."
        if doubtful and (summary.doubtful or (summary.doubtful_list and "output" not in flags)):
            marked = "" if summary.doubtful_list and "output" not in flags else ", with `review` set"
            counts += f" The doubtful are in {printable(summary.doubtful_list or 'the rows above')}{marked}."
        if summary.kept and "refresh" in flags:
            counts += f" {summary.kept} were kept as your own. Delete a row or a sidecar's text to renew it."
        print(counts, file=sys.stderr)
    return 1 if summary.failed else 0
