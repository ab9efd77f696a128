"""Train from captions, or run stage two on counterfactuals."""

from argparse import SUPPRESS, ArgumentParser
from typing import Any

from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model")  # read here so that --revision can join it; the rest need transformers


def _parser() -> ArgumentParser:
    from transformers import HfArgumentParser
    from transformers.hf_argparser import string_to_bool

    from nes_hf.modeling.configuration_nes import NesConfig
    from nes_hf.training.arguments import NesArguments
    from nes_hf.yaml_files import read_yaml

    parser = HfArgumentParser(NesArguments, prog="nes-hf train", description=__doc__, allow_abbrev=False)
    parser.usage = "nes-hf train [--recipe Y] [--model M] --captions SRC --output-dir D [--max-steps N] ..."
    parser.add_argument("--recipe", help="a YAML file, or a shipped recipe such as cpu; flags override it")
    group = parser.add_argument_group("model settings", "See docs/method.md.")
    for name in NesConfig.setting_names():
        kind = NesConfig.__annotations__[name]
        reading: dict[str, Any] = {"type": str if kind in (str, str | None) else read_yaml}
        if kind is bool:
            reading = {"type": string_to_bool, "nargs": "?", "const": True}
        group.add_argument(*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), dest=name, **reading)
    for action in parser._actions:
        action.default = SUPPRESS  # only the flags that were given may override the recipe
    return parser


def run(rest: list[str], **flags: Any) -> None:
    parser = _parser()
    known, unknown = parser.parse_known_args(rest)
    if unknown:
        parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    flags |= vars(known)

    from nes_hf.training.run import train

    print(f"The checkpoint is in {printable(train(**flags))}.")
