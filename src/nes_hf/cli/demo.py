"""Open a page on 127.0.0.1 for trying a model on photos."""

from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf demo`."""
    shared.add_captioner(parser)
    parser.add_argument("--port", type=shared.positive, help="(default: the first free one from 7860)")


def run(**flags: Any) -> None:
    """Serve the page until it is stopped."""
    from nes_hf.demo import launch

    launch(**flags)
