"""The oldest libraries that a checkpoint's code runs on. Importing this module refuses older ones."""

import torch
import transformers
from packaging.version import Version

FLOORS = {"torch": "2.9.1", "transformers": "5.12.0"}


def check_libraries() -> None:
    """Raise an ImportError that names each library that is too old."""
    for library in (torch, transformers):
        name, found = library.__name__, str(library.__version__)
        if Version(found).release < Version(FLOORS[name]).release:
            raise ImportError(
                f"This captioner needs {name} {FLOORS[name]} or later, and {found} is installed. "
                f'Run: pip install --upgrade "{name}>={FLOORS[name]}"'
            )


check_libraries()
