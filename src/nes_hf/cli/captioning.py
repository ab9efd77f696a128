"""The commands that run a model on photos."""

import json
import sys
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_caption_flags(parser: ArgumentParser) -> None:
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
    shared.add_language(wording)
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


def caption_command(**flags: Any) -> int:
    """Caption photos."""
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


def add_check_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf check`."""
    parser.add_argument("--captions", required=True, help="a caption file, a folder with sidecars, or shards")
    parser.add_argument("--images", help="the folder of photos (default: where the captions are)")
    parser.add_argument("--output", help="a .jsonl, .csv or .parquet, or a folder for parts; a rerun continues it")
    parser.add_argument("--format", help="jsonl, csv or parquet")
    parser.add_argument("--report", help="an .html file with the most doubtful captions first")
    parser.add_argument("--mend", action="store_true", help="add `mended`: the caption without what is doubted")
    parser.add_argument("--in-place", action="store_true", help="write that into the sidecars, and keep the old text")
    shared.add_model(parser)
    shared.add_reading(parser)
    shared.add_settings(parser)
    shared.add_hardware(parser)
    shared.add_runner(parser)


def check_command(**flags: Any) -> int:
    """Check anyone's captions against their photos, with no references."""
    from nes_hf.captioning.checks import check_captions

    flags = shared.with_detector(flags)
    summary = check_captions(shared.take_source(flags), **flags)
    counts = f"{summary.captioned} photos checked, {summary.earlier}, {len(summary.failed)} skipped."
    print(counts, f"{summary.doubtful_captions} of the new rows have a doubtful word.", file=sys.stderr)
    if flags.get("in_place"):
        print(f"{summary.mended} sidecars mended.", file=sys.stderr)
    return 1 if summary.failed else 0


def add_search_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf search`."""
    parser.add_argument("folder", metavar="DIR", help="a folder of photos")
    parser.add_argument("query", nargs="*", metavar="QUERY", help="a description, in which taught names may stand")
    parser.add_argument("--top", type=shared.positive, metavar="N", help="how many photos to list (default: 10)")
    parser.add_argument("--like", metavar="PHOTO", help="find photos that are like this one")
    parser.add_argument("--report", metavar="F.html", help="a page that shows them")
    parser.add_argument("--exclude", action="append", metavar="GLOB", help="leave out such files and folders")
    parser.add_argument("--fast", action="store_true", help="encode as `caption --fast` does, and share its work")
    shared.add_model(parser)
    shared.add_settings(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def search_command(**flags: Any) -> int:
    """Find photos in a folder, by words or by a photo."""
    from nes_hf.captioning.search import search_photos
    from nes_hf.data.outputs.json_lines import print_rows

    found = search_photos(query=" ".join(flags.pop("query", ())), **flags)
    print_rows(found.rows)
    return 1 if found.skipped else 0


def add_explain_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf explain`."""
    parser.add_argument("photo", metavar="PHOTO")
    shared.add_captioner(parser)
    parser.add_argument("--output", help="a .png or .jpg (default: PHOTO-explained.png, in the current folder)")
    parser.add_argument("--caption", help="explain this caption, not the model's own")
    parser.add_argument("--grid", type=shared.positive, help="regions along each side (default: 5)")
    shared.add_overwrite(parser)


def explain_command(**flags: Any) -> None:
    """Draw which region of a photo each noun of its caption depends on."""
    from nes_hf.research.attribution import explain

    print(json.dumps(explain(**flags)))


def add_demo_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf demo`."""
    shared.add_captioner(parser)
    shared.add_language(parser)
    parser.add_argument("--port", type=shared.positive, help="(default: the first free one from 7860)")


def demo_command(**flags: Any) -> None:
    """Open a page on 127.0.0.1 for trying a model on photos."""
    from nes_hf.demo import launch

    launch(**flags)
