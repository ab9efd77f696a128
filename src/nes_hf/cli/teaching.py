"""The commands that add to what a model knows, with no training."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections import Counter
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_teach_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf teach`."""
    parser.add_argument("--terms", help="names: one a line as name,parent,description, or an export or a label file")
    parser.add_argument("--captions", help="sentences of your domain: a caption file or a Hub dataset id")
    parser.add_argument("--examples", metavar="DIR", help="a folder of photos for each name, called by that name")
    parser.add_argument("--corrections", metavar="OUTPUT", help="an output of `caption` in which you edited captions")
    parser.add_argument("--lessons-from", metavar="MODEL", help="teach all that another model was taught")
    parser.add_argument("--photos", help="unlabelled photos, to correct for what lies near every photo")
    parser.add_argument("--output", required=True, help="a new folder, or a taught one to add to")
    parser.add_argument("--domain-only", action=BooleanOptionalAction, help="take every photo to be of the domain")
    shared.add_model(parser)
    parser.add_argument("--column", help="the column that holds the names or, with --captions, the sentences")
    parser.add_argument("--encoding", help="the files' encoding (default: utf-8)")
    parser.add_argument("--split", help="the split or sheet of --captions to read, where it has several")
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def teach_command(**flags: Any) -> None:
    """Teach a model new names and a new domain, from words, photos or corrections, with no training."""
    from nes_hf.data.folders import some
    from nes_hf.data.name_lists import with_parents
    from nes_hf.teaching.run import teach

    if "captions" in flags:  # then --column is theirs, and --encoding holds for both files
        flags["captions"] = shared.take_source(dict(flags))
        flags.pop("column", None)
    flags.pop("split", None)
    taught = teach(**flags)
    for learned in taught.learned:
        print(printable(learned))
    photos = f", {taught.examples} examples" * bool(taught.examples)
    known = f"{len(taught.names)} names{photos} and {taught.sentences} sentences"
    print(f"{printable(flags['output'])} knows {known}. Use it with --model.")
    if parents := Counter(name.parent for name in taught.names).most_common():
        print(f"The latest names: {with_parents(taught.names[-5:])}")
        print(f"All parents: {some([f'{parent} ({count})' for parent, count in parents])}")
    if taught.own_names:
        print(f"Said only of photos that are like their examples: {some(taught.own_names)}")
    if taught.learned:
        print("To carry that over to the other photos, caption them again with that --model and --refresh.")
    if taught.page:
        print(f"Each name's best matches are in {printable(taught.page)}.")


def add_index_flags(parser: ArgumentParser) -> None:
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


def index_command(**flags: Any) -> None:
    """Build a datastore from the captions of a new domain, with no training."""
    from nes_hf.preparation.indexing import index

    if "text_tower" in flags:
        flags["settings"] = shared.take(flags, "text_tower")
    store = index(shared.take_source(flags), **flags)
    print(f"{printable(flags['output'])} holds {len(store)} captions. Use it with --datastore.")
