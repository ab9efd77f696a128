"""The commands that measure a model."""

import json
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import NesError, printable


def add_calibrate_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf calibrate`."""
    parser.add_argument("--model", required=True, help="a checkpoint's folder")
    parser.add_argument("--images", help="photos that neither the model nor its encoder was fitted on")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--labels", help="rows of file_name, caption and a label: right, vague or false")
    source.add_argument("--references", help="true captions of the photos")
    parser.add_argument("--instances", nargs="+", help="COCO instance annotations")
    parser.add_argument("--masked", action="store_true", help="also black out their main objects, to curb guessing")
    parser.add_argument("--false-captions", help="rows of file_name, caption and negative_caption, for `check`")
    shared.add_reading(parser)
    shared.add_hardware(parser)


def _calibrate_on_references(
    model: str, images: str | None = None, masked: bool = False, false_captions: str | None = None, **flags: Any
) -> tuple[Any, dict[str, float]]:
    from nes_hf.counterfactual.main_objects import mask_main_objects
    from nes_hf.evaluation.calibration import calibrate
    from nes_hf.evaluation.false_captions import read_contrasts
    from nes_hf.hub.loading import load_model

    if not images:
        raise NesError("--references needs the photos: give --images.")
    if masked and not flags.get("instances"):
        raise NesError("--masked needs the objects' boxes: give --instances.")
    cases = (
        mask_main_objects(shared.take_source(dict(flags), "references"), images, flags["instances"]) if masked else []
    )
    benchmark, contrasts = shared.take_benchmark(flags), read_contrasts(false_captions) if false_captions else []
    return (loaded := load_model(model, **flags)), calibrate(loaded, benchmark, images, cases, contrasts)


def _calibrate_on_labels(model: str, images: str | None = None, **flags: Any) -> tuple[Any, dict[str, float]]:
    from nes_hf.evaluation.labelled import calibrate_on_labels, read_labels
    from nes_hf.hub.loading import load_model

    if unused := shared.take(flags, "instances", "masked", "false_captions"):
        raise NesError(f"--{next(iter(unused)).replace('_', '-')} goes with --references, and not with --labels.")
    labels = read_labels(shared.take_source(flags, "labels"))
    return (loaded := load_model(model, **flags)), calibrate_on_labels(loaded, labels, images)


def calibrate_command(model: str, **flags: Any) -> None:
    """Fit a checkpoint's confidence to labelled captions or to references, and store it there."""
    from nes_hf.hub.loading import store_settings

    if not Path(model).is_dir():
        raise NesError(f"{model} is not a folder. Make one with `nes-hf export`, and calibrate that.")
    loaded, figures = (_calibrate_on_labels if "labels" in flags else _calibrate_on_references)(model, **flags)
    print(json.dumps(figures, indent=1))
    store_settings(model, {"confidence": loaded.config.confidence})


def add_evaluate_flags(parser: ArgumentParser) -> None:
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


def evaluate_command(**flags: Any) -> int:
    """Score predictions, or compare several files of them."""
    from nes_hf.evaluation.comparison import markdown, table_rows
    from nes_hf.evaluation.evaluating import evaluate

    if "references" in flags:
        flags["benchmark"] = shared.take_benchmark(flags)
    of_masked = shared.take(flags, "counterfactuals", "decoding", "attribution", "gender")
    if "counterfactuals" in of_masked:
        from nes_hf.research.masked_scores import evaluate_masked

        unused = ("benchmark", "predictions", "images", "subset", "java", "clip_score", "training_captions")
        shared.take(flags, *unused, "coco_results", "report")
        scores = evaluate_masked(**of_masked, **flags)
    else:
        scores = evaluate(**flags)
    print(markdown(table_rows(scores["comparison"])) if "comparison" in scores else json.dumps(scores, indent=1))
    return 1 if "skipped_photos" in scores else 0


def add_analyse_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf analyse`."""
    analyses = parser.add_subparsers(dest="analysis", required=True)
    helps = {
        "filtering": "where invented objects come from, under three ways of filtering (NES, Table 10)",
        "retrieval": "what each encoder retrieves for each kind of query (NES, appendix C)",
        "skew": "write captions with five male to each female (See or Guess, section 5.4)",
    }
    filtering, retrieval, skew = (
        analyses.add_parser(name, help=text, argument_default=SUPPRESS) for name, text in helps.items()
    )
    for command in (filtering, retrieval):
        shared.add_benchmark(command)
        command.add_argument("--images", required=True)
    shared.add_model(filtering)
    shared.add_settings(filtering)
    retrieval.add_argument("--encoders", nargs="+", required=True)
    retrieval.add_argument("--captions", required=True, help="the corpus to retrieve from")
    retrieval.add_argument("--synthetic", help="images of the references, from `nes-hf synthesize --keep-images`")
    retrieval.add_argument("--count", type=shared.positive, help="captions to retrieve (default: 9)")
    skew.add_argument("--captions", required=True)
    skew.add_argument("--output", required=True, help="a .jsonl file")
    skew.add_argument("--reverse", action="store_true", help="five female to each male, for the test set")
    skew.add_argument("--ratio", type=float)
    shared.add_reading(skew)
    shared.add_overwrite(skew)


def analyse_command(analysis: str, **flags: Any) -> None:
    """The papers' analyses: entity filtering, retrieval quality, and the gender-skewed split."""
    figures: dict[str, Any]
    if analysis == "skew":
        from nes_hf.research.gender import skew

        figures = skew(shared.take_source(flags), **flags)
    else:
        from nes_hf.hub.loading import load_model
        from nes_hf.research.analyses import filtering_strategies, retrieval_quality

        benchmark, images = shared.take_benchmark(flags), flags.pop("images")
        if analysis == "filtering":
            figures = filtering_strategies(load_model(**flags), benchmark, images)
        else:
            figures = retrieval_quality(benchmark=benchmark, images=images, **flags)
    print(json.dumps(figures, indent=1))


def add_experiment_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf experiment`."""
    parser.add_argument("plan", help="a YAML file, or a shipped plan such as plans/baselines")
    parser.add_argument("--output", required=True)
    parser.add_argument("--set", dest="settings", type=shared.assignment, action="append", metavar="VARIABLE=VALUE")
    parser.add_argument("--only", nargs="+", help="the names of the runs, sweeps or tables to do")
    parser.add_argument("--results", help="a folder that keeps each row's figures; a row that is there needs no model")


def experiment_command(**flags: Any) -> None:
    """Train a list of recipes, sweep their settings and write the tables. A rerun does what is missing."""
    from nes_hf.research.experiment import run_experiment

    for name, text in run_experiment(variables=flags.pop("settings", {}), **flags).items():
        print(f"## {printable(name)}\n\n{text}\n")
