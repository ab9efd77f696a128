"""Flags that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import TYPE_CHECKING, Any, NoReturn

from nes_hf.modeling.errors import printable

if TYPE_CHECKING:
    from nes_hf.data.captions import Source
    from nes_hf.evaluation.benchmark import Benchmark


class Parser(ArgumentParser):
    """A parser whose complaints quote no token and no control code."""

    def error(self, message: str) -> NoReturn:
        """Print the usage and the message, and exit."""
        super().error(printable(message))


def positive(text: str) -> int:
    """Read a flag's value as a whole number of 1 or more."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def whole(text: str) -> int:
    """Read a flag's value as a whole number, which may be 0."""
    return 0 if text == "0" else positive(text)


def assignment(text: str) -> tuple[str, str]:
    """Read a flag's value as NAME=VALUE."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.replace("-", "_"), value


def add_model(parser: ArgumentParser) -> None:
    """Add --model."""
    parser.add_argument("--model", help="a checkpoint's folder or Hub id (default: starter)")


def add_other_captioners(parser: ArgumentParser) -> None:
    """Add the flags for a --model that is not NES."""
    group = parser.add_argument_group("For a transformers captioner as --model")
    group.add_argument("--instruction", help="what a chat-style model is asked")
    group.add_argument("--checker", help="the NES model that judges its captions, or `none` (default: starter)")


def add_captioner(parser: ArgumentParser) -> None:
    """Add the flags that choose any captioner and say where it runs."""
    add_model(parser)
    add_settings(parser)
    add_other_captioners(parser)
    add_hardware(parser)


def add_runner(parser: ArgumentParser) -> None:
    """Add the flags that `caption` and `check` share."""
    parser.add_argument("--verify", action="store_true", help="let a detector check each object that is named")
    parser.add_argument("--detector", help="any transformers detection or zero-shot detection model")
    parser.add_argument("--batch-size", type=positive)
    parser.add_argument("--ray", metavar="ADDRESS", help="share the shards on a Ray cluster, or with `local` here")
    parser.add_argument("--workers", type=positive, help="for --ray (default: one for each GPU, or for each few cores)")
    add_overwrite(parser)


def add_settings(parser: ArgumentParser) -> None:
    """Add --datastore and --set."""
    parser.add_argument("--datastore", help="retrieve from this folder, made by `nes-hf index`")
    text = "change a setting of the model, such as retrieved_captions=5"
    parser.add_argument("--set", dest="settings", type=assignment, action="append", metavar="NAME=VALUE", help=text)


def add_hardware(parser: ArgumentParser) -> None:
    """Add --device and --precision."""
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best there is)")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16", "float16", "int8"])


def add_overwrite(parser: ArgumentParser) -> None:
    """Add --overwrite."""
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")


def add_reading(parser: ArgumentParser) -> None:
    """Add the flags that say how to read a caption file."""
    parser.add_argument("--column", help="the column that holds the captions")
    parser.add_argument("--encoding", help="the caption file's encoding (default: utf-8)")
    parser.add_argument("--split", help="the split or sheet to read, where the source has several")


def add_benchmark(parser: ArgumentParser, required: bool = True) -> None:
    """Add the flags that name references and their annotations."""
    parser.add_argument("--references", required=required, help="the photos' captions, in any caption format")
    parser.add_argument("--instances", nargs="+", help="COCO instance annotations, for CHAIR")
    parser.add_argument("--synonyms", "--vocabulary", help="CHAIR's objects: one a line, with synonyms after commas")
    parser.add_argument("--language", help="the references' language, such as de (default: the one that they are in)")
    parser.add_argument("--by-character", action="store_true", help="score Chinese, Japanese or Thai by characters")
    parser.add_argument("--allow-overlap", action="store_true", help="score a model that has read the references")
    add_reading(parser)


def add_language(parser: Any) -> None:
    """Add the flags that ask for captions in another language."""
    parser.add_argument("--language", help="the captions' language, such as de; translated unless it is the model's")
    parser.add_argument("--translator", metavar="MODEL", help="a transformers translation model, in place of the usual")


def take(flags: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these flags from the rest, and return those that were given."""
    return {name: flags.pop(name) for name in names if name in flags}


def take_source(flags: dict[str, Any], name: str = "captions") -> "Source":
    """Remove the flags of a caption source, and return it."""
    from nes_hf.data.captions import Source

    return Source(flags.pop(name), **take(flags, "column", "encoding", "split"))


def take_benchmark(flags: dict[str, Any]) -> "Benchmark":
    """Remove the flags of a benchmark, and return it loaded."""
    from nes_hf.evaluation.benchmark import Benchmark

    reading = take(flags, "instances", "synonyms", "by_character", "allow_overlap", "language")
    return Benchmark.load(take_source(flags, "references"), **reading)


def with_detector(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags, with a --detector among the settings and --verify implied."""
    if detector := take(flags, "detector"):
        flags |= {"verify": True, "settings": flags.get("settings", {}) | detector}
    return flags
