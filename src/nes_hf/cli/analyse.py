"""The papers' analyses: entity filtering, retrieval quality, and the gender-skewed split."""

import json
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf analyse`."""
    analyses = parser.add_subparsers(dest="analysis", required=True)
    helps = {
        "filtering": "where invented objects come from, under three ways of filtering (NES, Table 10)",
        "retrieval": "what each encoder retrieves for each kind of query (NES, appendix C)",
        "skew": "write captions with five male to each female (See or Guess, section 5.4)",
    }
    filtering, retrieval, skew = (
        analyses.add_parser(name, help=text, argument_default=SUPPRESS) for name, text in helps.items()
    )
    for command in (filtering, retrieval):
        shared.add_benchmark(command)
        command.add_argument("--images", required=True)
    shared.add_model(filtering)
    shared.add_settings(filtering)
    retrieval.add_argument("--encoders", nargs="+", required=True)
    retrieval.add_argument("--captions", required=True, help="the corpus to retrieve from")
    retrieval.add_argument("--synthetic", help="images of the references, from `nes-hf synthesize --keep-images`")
    retrieval.add_argument("--count", type=shared.positive, help="captions to retrieve (default: 9)")
    skew.add_argument("--captions", required=True)
    skew.add_argument("--output", required=True, help="a .jsonl file")
    skew.add_argument("--reverse", action="store_true", help="five female to each male, for the test set")
    skew.add_argument("--ratio", type=float)
    shared.add_reading(skew)
    shared.add_overwrite(skew)


def run(analysis: str, **flags: Any) -> None:
    """Run one analysis and print its figures."""
    figures: dict[str, Any]
    if analysis == "skew":
        from nes_hf.counterfactual.gender import skew

        figures = skew(shared.take_source(flags), **flags)
    else:
        from nes_hf.hub.loading import load_model
        from nes_hf.research.analyses import filtering_strategies, retrieval_quality

        benchmark, images = shared.take_benchmark(flags), flags.pop("images")
        if analysis == "filtering":
            figures = filtering_strategies(load_model(**flags), benchmark, images)
        else:
            figures = retrieval_quality(benchmark=benchmark, images=images, **flags)
    print(json.dumps(figures, indent=1))
