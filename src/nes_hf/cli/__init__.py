"""The `nes-hf` command. A command imports the heavy libraries only when it runs."""

import argparse
import atexit
import gc
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from nes_hf import __version__
from nes_hf.cli.flags import Parser
from nes_hf.modeling.errors import NesError, printable

# A command is two functions of its module: `add_NAME_flags`, and `NAME_command`, whose docstring is its help.
COMMANDS = {
    "captioning": ("caption", "check", "search", "explain", "demo"),
    "teaching": ("teach", "index"),
    "training": ("train", "align", "fit-encoder", "synthesize", "counterfactuals"),
    "evaluation": ("calibrate", "evaluate", "analyse", "experiment"),
    "publishing": ("export", "push"),
}


class _PrintableFormatter(logging.Formatter):
    """Captions and file names reach messages, and must not steer the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="nes-hf", description="An image captioner that is trained from text alone.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group, name in ((group, name) for group, names in COMMANDS.items() for name in names):
        module, stem = import_module(f"{__name__}.{group}"), name.replace("-", "_")
        add_flags, run = getattr(module, f"add_{stem}_flags"), getattr(module, f"{stem}_command")
        command = commands.add_parser(
            name,
            help=run.__doc__,
            description=run.__doc__,
            add_help=name != "train",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # the Python function holds each default, once
        )
        add_flags(command)
        hub = command.add_argument_group("Hub")
        hub.add_argument("--revision", help="the branch, tag or commit of --model")
        hub.add_argument("--token", help="a Hub token; `hf auth login` is the safer way")
        hub.add_argument("--cache-dir", help="where downloads are kept")
        hub.add_argument("--offline", action="store_const", const="1", help="use only what is already downloaded")
        hub.add_argument("--verbose", action="store_true", help="show the libraries' warnings, and tracebacks")
        command.set_defaults(run=run)
    return parser


def _resolve(command: str, flags: dict[str, Any]) -> None:
    """The Hub's flags go into the environment, so that they hold for every library's downloads."""
    for flag, variable in {"token": "HF_TOKEN", "cache_dir": "HF_HUB_CACHE", "offline": "HF_HUB_OFFLINE"}.items():
        if flag in flags:
            os.environ[variable] = flags.pop(flag)
    if "revision" in flags and command != "push":
        if "model" not in flags:
            raise NesError("--revision needs --model.")
        flags["model"] += f"@{flags.pop('revision')}"
    if "settings" in flags:
        from nes_hf.data.recipes import read_yaml

        flags["settings"] = {name: read_yaml(value) for name, value in flags["settings"]}


def _set_up_messages(verbose: bool) -> None:
    logger = logging.getLogger("nes_hf")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.handlers[0].setFormatter(_PrintableFormatter())
    if not verbose:
        for library in ("TRANSFORMERS", "HF_HUB", "DATASETS", "DIFFUSERS"):
            os.environ.setdefault(f"{library}_VERBOSITY", "error")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
        logging.getLogger().addHandler(logging.NullHandler())  # open_clip logs to the root logger
        warnings.simplefilter("ignore")
        # One call hides both the bar of every model loaded and that of downloads, which a first run should see.
        import_module("transformers.utils.logging").disable_progress_bar()
        if sys.stderr.isatty():
            import_module("huggingface_hub.utils").enable_progress_bars()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status: 1 if some photos were skipped, and 2 for an error."""
    parser = _parser()
    known, rest = parser.parse_known_args(argv)
    flags = vars(known)
    command, verbose = flags.pop("command"), flags.pop("verbose", False)
    if command == "train":
        flags["rest"] = rest
    elif command == "search" and not any(word.startswith("-") for word in rest):
        flags["query"] = [*flags.get("query", ()), *rest]  # argparse takes no positional words after a flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if command in ("caption", "check", "search"):
        gc.set_threshold(100_000)  # at Python's 700, a fifth of importing torch and transformers goes on collecting
        atexit.register(gc.freeze)  # and the last collection, of all their objects, takes seconds
    try:
        _resolve(command, flags)
        _set_up_messages(verbose)
        return flags.pop("run")(**flags) or 0
    except KeyboardInterrupt as interruption:
        print("Stopped.", *getattr(interruption, "__notes__", ["Run the same command to continue."]), file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if verbose:
            print(*map(printable, traceback.format_exc().split("\n")), sep="\n", file=sys.stderr)
        advice = "" if isinstance(error, NesError | OSError) else f" ({type(error).__name__}; --verbose shows where)"
        print(f"nes-hf: {printable(error)}{advice}", file=sys.stderr)
        return 2
