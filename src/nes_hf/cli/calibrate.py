"""Fit a checkpoint's confidence on photos with references, and store it there."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import NesError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf calibrate`."""
    parser.add_argument("--model", required=True, help="a checkpoint's folder")
    parser.add_argument("--images", required=True, help="photos that neither the model nor its encoder was fitted on")
    parser.add_argument("--references", required=True, help="their captions")
    parser.add_argument("--instances", nargs="+", help="COCO instance annotations")
    parser.add_argument("--masked", action="store_true", help="also black out their main objects, to curb guessing")
    parser.add_argument("--false-captions", help="rows of file_name, caption and negative_caption, for `check`")
    shared.add_reading(parser)
    shared.add_hardware(parser)


def run(model: str, images: str, masked: bool = False, false_captions: str | None = None, **flags: Any) -> None:
    """Fit the confidence, print how well it fits, and store it."""
    from nes_hf.counterfactual.main_objects import mask_main_objects
    from nes_hf.evaluation.calibration import calibrate
    from nes_hf.evaluation.false_captions import read_contrasts
    from nes_hf.hub.loading import load_model, store_settings

    if not Path(model).is_dir():
        raise NesError(f"{model} is not a folder. Make one with `nes-hf export`, and calibrate that.")
    if masked and not flags.get("instances"):
        raise NesError("--masked needs the objects' boxes: give --instances.")
    cases = (
        mask_main_objects(shared.take_source(dict(flags), "references"), images, flags["instances"]) if masked else []
    )
    benchmark, contrasts = shared.take_benchmark(flags), read_contrasts(false_captions) if false_captions else []
    loaded = load_model(model, **flags)
    print(json.dumps(calibrate(loaded, benchmark, images, cases, contrasts), indent=1))
    store_settings(model, {"confidence": loaded.config.confidence})
