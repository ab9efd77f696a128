"""Open a page on 127.0.0.1 for trying a model on photos."""

from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf demo`."""
    shared.add_model(parser)
    parser.add_argument("--port", type=shared.positive, help="(default: the first free one from 7860)")
    shared.add_settings(parser)
    shared.add_other_captioners(parser)
    shared.add_hardware(parser)


def run(**flags: Any) -> None:
    """Serve the page until it is stopped."""
    from nes_hf.demo import launch

    launch(**shared.parse_settings(flags))
