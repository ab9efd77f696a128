"""The commands that make a Hub repository of a checkpoint."""

from argparse import ArgumentParser
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import NesError, printable


def _add_checkpoint(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_settings(parser)
    parser.add_argument("--scores", nargs="+", help="files from `nes-hf evaluate --output`, for the model card")


def add_export_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf export`."""
    parser.add_argument("--output", required=True)
    _add_checkpoint(parser)
    parser.add_argument("--half", action="store_true", help="store the weights in float16")
    shared.add_overwrite(parser)


def export_command(**flags: Any) -> None:
    """Save a checkpoint as a complete Hub repository."""
    from nes_hf.hub.publishing import export

    print(f"The repository is in {printable(export(**flags))}.")


def add_push_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf push`."""
    parser.add_argument("repository", nargs="?", metavar="REPO", help="OWNER/NAME; --revision names its branch")
    parser.add_argument("--repo-id", "--repo", help="the same, as a flag")
    _add_checkpoint(parser)
    parser.add_argument("--public", action="store_true", help="let anyone read it, with its captions and lessons")
    parser.add_argument("--private", action="store_true", help="the default; a public repository is refused")
    parser.add_argument("--commit-message")


def push_command(repository: str | None = None, repo_id: str | None = None, **flags: Any) -> None:
    """Upload a checkpoint to the Hub, privately unless --public is given."""
    if not (name := repository or repo_id):
        raise NesError("Name the repository to upload to, as OWNER/NAME.")

    from nes_hf.hub.publishing import push

    print(push(name, **flags))
