"""The Hub: names and options for downloads, and uploads that publish nothing unasked."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi, ModelInfo

from .errors import NesError, without_login
from .storage import ATTRIBUTES, WRITTEN_LIST

logger = logging.getLogger(__name__)

Hub = dict[str, Any]  # token, cache_dir and local_files_only, as the user gave them

SECRET_SETTINGS = ("hub_token", "push_to_hub_token", "token")
_SECRET_ROW = re.compile(rf"^\| (?:{'|'.join(SECRET_SETTINGS)}) \|.*\n?", re.MULTILINE)
_SOURCE_ROW = re.compile(r"^(\| (?:eval_)?captions \| `?)(.*?)(?=`? \|$)", re.MULTILINE)


def split_revision(name: str, hub: Hub) -> tuple[str, Hub]:
    """Return the repository and Hub options of a name that may be pinned, as in `owner/model@revision`."""
    if "@" not in name or Path(name).exists():
        return name, hub
    repository, revision = name.rsplit("@", 1)
    return repository, {**hub, "revision": revision}


def auto_options(hub: Hub) -> Hub:
    """Return Hub options for an Auto model, whose search for an adapter has to be given them again."""
    return {**hub, "adapter_kwargs": dict(hub)}


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as they may be written down: with no token, and no login in an address."""
    kept = {name: value for name, value in settings.items() if name not in SECRET_SETTINGS}
    return {name: without_login(value) if isinstance(value, str) else value for name, value in kept.items()}


def card_without_secrets(card: str) -> str:
    """Return a model card without the table rows that hold a token, and without the logins of its sources."""
    return _SOURCE_ROW.sub(lambda row: row[1] + without_login(row[2]), _SECRET_ROW.sub("", card))


def history_without_secrets(history: dict[str, Any], source: Path) -> dict[str, Any]:
    """Return a checkpoint's history without the secrets in its settings, and warn if it had any."""
    stages = history.get("stages", [])
    cleaned = [stage | {"settings": without_secrets(stage["settings"])} for stage in stages]
    if cleaned == stages:
        return history
    logger.warning("%s holds a Hub token or a source's login, in history.json and other files. Revoke it.", source)
    return history | {"stages": cleaned}


def open_repository(repo_id: str, private: bool, token: str | bool | None) -> ModelInfo:
    """Create a model repository if there is none, and refuse a public one for a private upload."""
    api = HfApi(token=token)
    repository = api.model_info(api.create_repo(repo_id, private=private, exist_ok=True).repo_id)
    if private and not repository.private:  # creating it again does not change that
        raise NesError(
            f"{repository.id} exists and is public, so nothing was uploaded. To publish there, pass --public "
            "(in Python, private=False). Or make it private in its settings on the Hub, or name another repository."
        )
    return repository


def _announce(repository: ModelInfo, contents: str, private: bool) -> None:
    owner = repository.id.partition("/")[0]
    readers = f"private, for {owner} and any members it has" if repository.private else "public, for anyone to read"
    # Warnings, because a program that sets up no logging shows nothing less.
    logger.warning("Uploading %s to %s, which is %s.", contents, repository.id, readers)
    if repository.private and not private:
        logger.warning("%s already exists and stays private. Its settings on the Hub can change that.", repository.id)


def upload_repository(
    folder: Path, contents: str, repo_id: str, private: bool, token: str | bool | None = None, **commit: Any
) -> CommitInfo:
    """Upload a folder in one commit, after telling the user its `contents` and who can read them."""
    api, repository = HfApi(token=token), open_repository(repo_id, private, token)
    _announce(repository, contents, private)
    if commit.get("revision") and not commit.get("create_pr"):
        api.create_branch(repository.id, branch=commit["revision"], exist_ok=True)
    ignored = commit.pop("ignore_patterns", None) or []
    ignored = [ignored] if isinstance(ignored, str) else ignored
    # The repository's own attributes say which of its files are in LFS.
    has_attributes = any(file.rfilename == ATTRIBUTES for file in repository.siblings or ())
    ignored = [*ignored, WRITTEN_LIST, *([ATTRIBUTES] if has_attributes else [])]
    return api.upload_folder(repo_id=repository.id, folder_path=folder, ignore_patterns=ignored, **commit)
