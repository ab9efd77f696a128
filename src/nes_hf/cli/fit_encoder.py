"""Fit a pretrained encoder's calibration and quick text tower, from captions alone."""

import json
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf fit-encoder`."""
    parser.add_argument("--encoder", required=True, help="a transformers dual encoder's id, or an open_clip name")
    parser.add_argument("--captions", required=True, help="a caption file or a Hub dataset id")
    parser.add_argument("--output", required=True, help="a folder, which then serves as --encoder")
    parser.add_argument("--photos", help="a folder of unlabelled photos, which refine the thresholds")
    parser.add_argument("--sentence-encoder", help="(default: sentence-transformers/all-MiniLM-L6-v2)")
    parser.add_argument("--sample", type=shared.positive, help="captions for the true text tower (default: 4000)")
    shared.add_reading(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def run(**flags: Any) -> None:
    """Fit the encoder and print its figures."""
    from nes_hf.preparation.fitting import fit_encoder

    print(json.dumps(fit_encoder(captions=shared.take_source(flags), **flags), indent=1))
