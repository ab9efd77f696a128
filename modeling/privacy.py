"""Keeping tokens and passwords out of a checkpoint's settings, history and card."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import without_login

logger = logging.getLogger(__name__)

SECRET_SETTINGS = ("hub_token", "push_to_hub_token", "token")
_SECRET_ROW = re.compile(rf"^\| (?:{'|'.join(SECRET_SETTINGS)}) \|.*\n?", re.MULTILINE)
_SOURCE_ROW = re.compile(r"^(\| (?:eval_)?captions \| `?)(.*?)(?=`? \|$)", re.MULTILINE)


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
