"""Train a list of recipes, sweep their settings and write the tables. A rerun does what is missing."""

from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf experiment`."""
    parser.add_argument("plan", help="a YAML file, or a shipped plan such as plans/baselines")
    parser.add_argument("--output", required=True)
    parser.add_argument("--set", dest="settings", type=shared.assignment, action="append", metavar="VARIABLE=VALUE")
    parser.add_argument("--only", nargs="+", help="the names of the runs, sweeps or tables to do")


def run(**flags: Any) -> None:
    """Carry out the plan and print its tables."""
    from nes_hf.research.experiment import run_experiment

    for name, text in run_experiment(variables=flags.pop("settings", {}), **flags).items():
        print(f"## {printable(name)}\n\n{text}\n")
