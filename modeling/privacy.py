"""Keeping tokens out of files and messages, and private checkpoints out of public repositories."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from huggingface_hub.errors import HfHubHTTPError

from .errors import NesError
from .ownership import ATTRIBUTES, LEDGER

logger = logging.getLogger(__name__)

SECRET_SETTINGS = ("hub_token", "push_to_hub_token", "token")
_SECRET_ROW = re.compile(rf"^\| (?:{'|'.join(SECRET_SETTINGS)}) \|.*\n?", re.MULTILINE)


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that may be written down."""
    return {name: value for name, value in settings.items() if name not in SECRET_SETTINGS}


def card_without_secrets(card: str) -> str:
    """Return a model card without the table rows that hold a token."""
    return _SECRET_ROW.sub("", card)


def history_without_secrets(history: dict[str, Any], source: Path) -> dict[str, Any]:
    """Return a checkpoint's history without the tokens in its settings, and warn if it had any."""
    stages = history.get("stages", [])
    if not any(stage["settings"].get(name) for stage in stages for name in SECRET_SETTINGS):
        return history
    logger.warning("%s holds a Hub token, in history.json and other files. Revoke that token.", source)
    return history | {"stages": [stage | {"settings": without_secrets(stage["settings"])} for stage in stages]}


def open_repository(repo_id: str, private: bool | None, token: str | bool | None) -> tuple[str, list[str]]:
    """Create a model repository if there is none, and return its full name and its files."""
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    try:
        repository = api.model_info(repo_id)
    except HfHubHTTPError:  # a repository that was only just made may not be listed yet
        if private:
            raise
        return repo_id, []
    if private and not repository.private:  # creating it again does not change that
        raise NesError(
            f"{repo_id} exists and is public, so a private upload would publish the datastore's captions. "
            "Make it private in its settings on the Hub, or name another repository."
        )
    return repo_id, [file.rfilename for file in repository.siblings or ()]


def upload_repository(
    folder: Path, repo_id: str, private: bool | None = None, token: str | bool | None = None, **commit: Any
) -> CommitInfo:
    """Upload a folder in one commit, and return the Hub's account of that commit."""
    api = HfApi(token=token)
    repo_id, files = open_repository(repo_id, private, token)
    if commit.get("revision") and not commit.get("create_pr"):
        api.create_branch(repo_id, branch=commit["revision"], exist_ok=True)
    ignored = commit.pop("ignore_patterns", None) or []
    ignored = [ignored] if isinstance(ignored, str) else ignored
    # The repository's own attributes say which of its files are in LFS.
    ignored = [*ignored, LEDGER, *([ATTRIBUTES] if ATTRIBUTES in files else [])]
    return api.upload_folder(repo_id=repo_id, folder_path=folder, ignore_patterns=ignored, **commit)
