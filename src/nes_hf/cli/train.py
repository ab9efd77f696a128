"""Train from captions, or run stage two on counterfactuals."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf train`."""
    parser.add_argument("--model")  # read here so that --revision can join it; the rest need transformers


def _parser() -> ArgumentParser:
    from transformers import HfArgumentParser
    from transformers.hf_argparser import string_to_bool

    from nes_hf.data.recipes import read_yaml
    from nes_hf.modeling.configuration_nes import SETTING_GROUPS
    from nes_hf.training.arguments import NesArguments

    parser = HfArgumentParser(NesArguments, prog="nes-hf train", description=__doc__, allow_abbrev=False)
    parser.usage = "nes-hf train [--recipe Y] [--model M] --captions SRC --output-dir D [--max-steps N] ..."
    parser.add_argument("--recipe", help="a YAML file, or a shipped recipe such as cpu; flags override it")
    for settings in SETTING_GROUPS:
        group = parser.add_argument_group(str(settings.__doc__).partition(".")[0])
        for name, kind in settings.__annotations__.items():
            reading: dict[str, Any] = {"type": str if kind in (str, str | None) else read_yaml}
            if kind is bool:
                reading = {"type": string_to_bool, "nargs": "?", "const": True}
            group.add_argument(*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), dest=name, **reading)
    return parser


def run(rest: list[str], **flags: Any) -> None:
    """Read the remaining flags, train, and say where the checkpoint is."""
    parser = _parser()
    # argparse leaves a name that the namespace has, so only the flags that were given override the recipe.
    unset = dict.fromkeys(vars(parser.parse_args([])), SUPPRESS)
    known, unknown = parser.parse_known_args(rest, Namespace(**unset))
    if unknown:
        parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    flags |= {name: value for name, value in vars(known).items() if value is not SUPPRESS}

    from nes_hf.training.run import train

    print(f"The checkpoint is in {printable(train(**flags))}.")
