"""Teach a model new names and a new domain from words alone, with no training."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections import Counter
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf teach`."""
    parser.add_argument("--terms", help="names: one a line as name,parent,description, or an export or a label file")
    parser.add_argument("--captions", help="sentences of your domain: a caption file or a Hub dataset id")
    parser.add_argument("--photos", help="unlabelled photos, to correct for what lies near every photo")
    parser.add_argument("--output", required=True, help="a new folder, or a taught one to add to")
    parser.add_argument("--domain-only", action=BooleanOptionalAction, help="take every photo to be of the domain")
    shared.add_model(parser)
    parser.add_argument("--column", help="the column that holds the names or, with --captions, the sentences")
    parser.add_argument("--encoding", help="the files' encoding (default: utf-8)")
    parser.add_argument("--split", help="the split or sheet of --captions to read, where it has several")
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def run(**flags: Any) -> None:
    """Teach, and say what the model now knows."""
    from nes_hf.data.folders import some
    from nes_hf.data.name_lists import with_parents
    from nes_hf.teaching.run import teach

    if "captions" in flags:  # then --column is theirs, and --encoding holds for both files
        flags["captions"] = shared.take_source(dict(flags))
        flags.pop("column", None)
    flags.pop("split", None)
    taught = teach(**flags)
    known = f"{len(taught.names)} names and {taught.sentences} sentences"
    print(f"{printable(flags['output'])} knows {known}. Use it with --model.")
    if parents := Counter(name.parent for name in taught.names).most_common():
        print(f"The latest names: {with_parents(taught.names[-5:])}")
        print(f"All parents: {some([f'{parent} ({count})' for parent, count in parents])}")
    if taught.page:
        print(f"Each name's best matches are in {printable(taught.page)}.")
