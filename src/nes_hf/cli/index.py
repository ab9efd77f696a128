"""Build a datastore from the captions of a new domain, with no training."""

from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf index`."""
    parser.add_argument("--captions", required=True, help="a caption file or a Hub dataset id")
    parser.add_argument("--output", required=True)
    shared.add_model(parser)
    shared.add_reading(parser)
    parser.add_argument("--terms", help="more entities: one a line, with its synonyms after commas")
    parser.add_argument("--fresh-terms", action="store_true", help="add the nouns that spaCy finds in the captions")
    parser.add_argument("--spacy-model", help="a spaCy model's name or folder")
    parser.add_argument("--index", dest="kind", choices=["auto", "exact", "approximate", "reduced", "compressed"])
    parser.add_argument("--photos", help="unlabelled photos, to correct for captions that lie near every photo")
    parser.add_argument(
        "--text-tower", choices=["auto", "exact", "quick"], help="auto: quick for a long corpus on a CPU"
    )
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def run(**flags: Any) -> None:
    """Build the datastore and say how many captions it holds."""
    from nes_hf.preparation.indexing import index

    if "text_tower" in flags:
        flags["settings"] = shared.take(flags, "text_tower")
    store = index(shared.take_source(flags), **flags)
    print(f"{printable(flags['output'])} holds {len(store)} captions. Use it with --datastore.")
