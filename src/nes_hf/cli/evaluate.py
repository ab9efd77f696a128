"""Score predictions, or compare several files of them."""

import json
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf evaluate`."""
    parser.add_argument(
        "--predictions", nargs="+", action="extend", help="one file, or several to compare with the first"
    )
    shared.add_benchmark(parser, required=False)
    parser.add_argument("--images", help="the photos: for the report, for CLIPScore, and for --model to caption")
    parser.add_argument(
        "--model", help="a captioner to run if there are no predictions; its datastore is checked for overlap"
    )
    shared.add_settings(parser)
    shared.add_other_captioners(parser)
    parser.add_argument("--training-captions", help="refuse if these hold captions of the evaluation images")
    parser.add_argument("--subset", action="store_true", help="score only the images that have a prediction")
    for name in ("meteor", "spice"):
        parser.add_argument(f"--{name}", dest="java", action="append_const", const=name, help="needs Java")
    parser.add_argument("--clip-score", nargs="?", const="ViT-B-32", metavar="ENCODER", help="needs --images")
    parser.add_argument("--output", help="a .json file for the scores")
    parser.add_argument("--coco-results", help="a .json file for the first system's captions, in COCO's results format")
    parser.add_argument("--report", help="an .html file with the worst cases first")
    shared.add_overwrite(parser)
    masked = parser.add_argument_group("See or Guess, in place of --references")
    masked.add_argument("--counterfactuals", help="score --model on the masked photos in this folder")
    masked.add_argument("--decoding", nargs="+", choices=["beam", "greedy", "top_k", "nucleus"])
    masked.add_argument("--attribution", action="store_true", help="add the accuracy of region attribution")
    masked.add_argument("--gender", action="store_true", help="add how often a woman or girl is called male")
    shared.add_hardware(parser)


def run(**flags: Any) -> int:
    """Print the scores, or the comparison as a table, and return 1 if some photos were skipped."""
    from nes_hf.evaluation.comparison import markdown, table_rows
    from nes_hf.evaluation.evaluating import evaluate

    if "references" in flags:
        flags["benchmark"] = shared.take_benchmark(flags)
    scores = evaluate(**flags)
    print(markdown(table_rows(scores["comparison"])) if "comparison" in scores else json.dumps(scores, indent=1))
    return 1 if "skipped_photos" in scores else 0
