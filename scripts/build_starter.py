"""Rebuild the starter model. docs/starter.md describes the data folder."""

from argparse import ArgumentParser
from pathlib import Path

from nes_hf.research.starter.build import build_starter

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="for the steps' results; a rerun continues there")
    parser.add_argument("--text", type=Path, default=Path("recipes/starter"))
    parser.add_argument("--output", type=Path, default=Path("src/nes_hf/starter"))
    parser.add_argument("--card", type=Path, default=Path("model_card.md"))
    build_starter(**vars(parser.parse_args()))
