"""Draw which region of a photo each noun of its caption depends on."""

import json
from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf explain`."""
    parser.add_argument("photo", metavar="PHOTO")
    shared.add_captioner(parser)
    parser.add_argument("--output", help="a .png or .jpg (default: PHOTO-explained.png, in the current folder)")
    parser.add_argument("--caption", help="explain this caption, not the model's own")
    parser.add_argument("--grid", type=shared.positive, help="regions along each side (default: 5)")
    shared.add_overwrite(parser)


def run(**flags: Any) -> None:
    """Draw the picture and print each noun's region."""
    from nes_hf.counterfactual.attribution import explain

    print(json.dumps(explain(**flags)))
