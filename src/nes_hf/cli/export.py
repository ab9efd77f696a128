"""Save a checkpoint as a complete Hub repository."""

from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf export`."""
    parser.add_argument("--output", required=True)
    shared.add_model(parser)
    shared.add_settings(parser)
    parser.add_argument("--scores", nargs="+", help="files from `nes-hf evaluate --output`, for the model card")
    parser.add_argument("--half", action="store_true", help="store the weights in float16")
    shared.add_overwrite(parser)


def run(**flags: Any) -> None:
    """Save the repository and say where it is."""
    from nes_hf.hub.publishing import export

    print(f"The repository is in {printable(export(**flags))}.")
