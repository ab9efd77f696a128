"""Flags that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any, NoReturn

from nes_hf.modeling.errors import printable


class Parser(ArgumentParser):
    """A parser whose complaints quote no token and no control code."""

    def error(self, message: str) -> NoReturn:
        """Print the usage and the message, and exit."""
        super().error(printable(message))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.replace("-", "_"), value


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("--model", help="a checkpoint's folder or Hub id (default: starter)")


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--datastore", help="retrieve from this folder, made by `nes-hf index`")
    text = "change a setting of the model, such as retrieved_captions=5"
    parser.add_argument("--set", dest="settings", type=assignment, action="append", metavar="NAME=VALUE", help=text)


def add_hardware(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best there is)")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16", "float16", "int8"])


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")


def add_reading(parser: ArgumentParser) -> None:
    parser.add_argument("--column", help="the column that holds the captions")
    parser.add_argument("--encoding", help="the caption file's encoding (default: utf-8)")
    parser.add_argument("--split", help="the split or sheet to read, where the source has several")


def add_benchmark(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--references", required=required, help="the photos' captions, in any caption format")
    parser.add_argument("--instances", nargs="+", help="COCO instance annotations, for CHAIR")
    parser.add_argument("--synonyms", "--vocabulary", help="CHAIR's objects: one a line, with synonyms after commas")
    parser.add_argument("--by-character", action="store_true", help="score Chinese, Japanese or Thai by characters")
    add_reading(parser)


def take(flags: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: flags.pop(name) for name in names if name in flags}


def take_source(flags: dict[str, Any], name: str = "captions") -> Any:
    from nes_hf.data.captions import Source

    return Source(flags.pop(name), **take(flags, "column", "encoding", "split"))


def take_benchmark(flags: dict[str, Any]) -> Any:
    from nes_hf.evaluation.benchmark import Benchmark

    return Benchmark.load(take_source(flags, "references"), **take(flags, "instances", "synonyms", "by_character"))


def parse_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags, with the values of --set read as YAML."""
    from nes_hf.yaml_files import read_yaml

    if "settings" in flags:
        flags["settings"] = {name: read_yaml(value) for name, value in flags["settings"]}
    return flags
