"""Names of frozen parts on the Hub, and the options that their downloads take."""

from pathlib import Path
from typing import Any

Hub = dict[str, Any]  # token, cache_dir and local_files_only, as the user gave them


def split_revision(name: str, hub: Hub) -> tuple[str, Hub]:
    """Return the repository and Hub options of a name that may be pinned, as in `owner/model@revision`."""
    if "@" not in name or Path(name).exists():
        return name, hub
    repository, revision = name.rsplit("@", 1)
    return repository, {**hub, "revision": revision}


def auto_options(hub: Hub) -> Hub:
    """Return Hub options for an Auto model, whose search for an adapter has to be given them again."""
    return {**hub, "adapter_kwargs": dict(hub)}
