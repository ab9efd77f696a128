"""YAML, and the recipes that are written in it."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from nes_hf import recipes
from nes_hf.modeling.errors import NesError, loading

RECIPES = Path(recipes.__file__).parent


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 2e-5 as text."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), list("-+0123456789."))


def read_yaml(text: str) -> Any:
    """Return the value of a YAML text."""
    return yaml.load(text, _Loader)


def find_recipe(name: str | Path, beside: Path = Path()) -> Path:
    """Return the path of a recipe, which is the user's file or else a shipped one."""
    shipped = RECIPES / f"{str(name).removeprefix('recipes/').removesuffix('.yaml')}.yaml"
    for path in (beside / name, shipped):
        if path.is_file():
            return path
    known = ", ".join(sorted(path.relative_to(RECIPES).with_suffix("").as_posix() for path in RECIPES.rglob("*.yaml")))
    raise NesError(f"There is no recipe {name}. Give a YAML file, or one of: {known}.")


def read_recipe(name: str | Path, beside: Path = Path()) -> dict[str, Any]:
    """Return a recipe's settings, over those of the recipes that it names as its `base`."""
    path = find_recipe(name, beside)
    with loading(f"the recipe {path}"):
        written = {
            key.replace("-", "_"): value for key, value in (read_yaml(path.read_text("utf-8-sig")) or {}).items()
        }
        bases = written.pop("base", [])
        settings: dict[str, Any] = {}
        for base in [bases] if isinstance(bases, str) else bases:
            settings |= read_recipe(base, path.parent)
    return settings | written


def with_switches(settings: Mapping[str, Any], switches: Collection[str]) -> dict[str, Any]:
    """Return the settings with each of `switches` as true or false, also where it was written as "no" or "False"."""
    read = {
        name: read_yaml(value.lower()) if isinstance(value, str) and value.isalnum() else value
        for name, value in settings.items()
        if name in switches
    }
    if wrong := [name for name, value in read.items() if value not in (True, False, None)]:
        raise NesError(f"{wrong[0]} is true or false, and cannot be {settings[wrong[0]]!r}.")
    return dict(settings) | {name: value if value is None else bool(value) for name, value in read.items()}
