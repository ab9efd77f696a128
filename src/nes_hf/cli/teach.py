"""Teach a model new names and a new domain from words alone, with no training."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections import Counter
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf teach`."""
    parser.add_argument("--terms", help="a text file or spreadsheet: a name a line, or name,parent,description")
    parser.add_argument("--captions", help="sentences of your domain: a caption file or a Hub dataset id")
    parser.add_argument("--photos", help="unlabelled photos, to correct for what lies near every photo")
    parser.add_argument("--output", required=True)
    parser.add_argument("--domain-only", action=BooleanOptionalAction, help="take every photo to be of the domain")
    shared.add_model(parser)
    shared.add_reading(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def run(**flags: Any) -> None:
    """Teach, and say what the model now knows."""
    from nes_hf.data.folders import some
    from nes_hf.teaching.run import teach

    reading = shared.take(flags, "column", "encoding", "split")
    if "captions" in flags:
        flags["captions"] = shared.take_source(reading | shared.take(flags, "captions"))
    taught = teach(**flags, **shared.take(reading, "encoding"))
    known = f"{len(taught.names)} names and {taught.sentences} sentences"
    print(f"{printable(flags['output'])} knows {known}. Use it with --model.")
    if parents := Counter(name.parent for name in taught.names).most_common():
        print(f"Their parents: {some([f'{parent} ({count})' for parent, count in parents])}")
    if taught.page:
        print(f"Each name's best matches are in {printable(taught.page)}.")
