"""A user's list of names to teach, however it is kept: each name, perhaps with its parent and a description."""

from nes_hf.data.name_lists.labels import name_key
from nes_hf.data.name_lists.reading import parse_names, read_names, with_parents

__all__ = ["name_key", "parse_names", "read_names", "with_parents"]
