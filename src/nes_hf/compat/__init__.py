"""Keeps the names in `moves.py` working, through an import hook that touches no other module."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from inspect import signature
from types import FunctionType, ModuleType
from typing import Any

from nes_hf.compat.moves import ARGUMENTS, MEMBERS, MOVES

_NAMES: dict[str, dict[str, str]] = {}  # by the module that is asked for them now
for _old, _new in MOVES.items():
    _module, _, _listed = _old.partition(":")
    for _name in _listed.split():
        _NAMES.setdefault(MOVES.get(_module, _module), {})[_name] = _new if ":" in _new else f"{_new}:{_name}"


def _resolve(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(f"nes_hf.{module}"), name)


def _accept_old_arguments(owner: Any, module: str, renamed: dict[str, str]) -> None:
    def accepting(function: Callable[..., Any], new: dict[str, str]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **{new.get(name, name): value for name, value in kwargs.items()})

        return call

    for name, value in list(vars(owner).items()):
        if isinstance(value, type) and value.__module__ == module:
            _accept_old_arguments(value, module, renamed)
        elif isinstance(value, FunctionType) and value.__module__ == module:
            taken = signature(value).parameters
            if new := {old: argument for argument, old in renamed.items() if argument in taken}:
                setattr(owner, name, accepting(value, new))


def _forward_to(new: str) -> property:
    if new.startswith(":"):
        return property(lambda self: partial(_resolve(f"compat.adapters{new}"), self))
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


def _serve_old_members(owner: Any, renamed: dict[str, str]) -> None:
    def link(cls: type) -> None:
        for old, new in renamed.items():
            if (old in vars(cls)) != (new in vars(cls)):
                source, target = (old, new) if old in vars(cls) else (new, old)
                setattr(cls, target, vars(cls)[source])

    def init_subclass(cls: type, **options: Any) -> None:
        super(owner, cls).__init_subclass__(**options)
        link(cls)

    for old, new in renamed.items():
        setattr(owner, old, vars(owner).get(new) or _forward_to(new))
    owner.__init_subclass__ = classmethod(init_subclass)


def _add_old_names(module: ModuleType, name: str) -> None:
    def find(attribute: str) -> Any:
        if attribute not in _NAMES[name]:
            raise AttributeError(f"module {module.__name__!r} has no attribute {attribute!r}")
        return _resolve(_NAMES[name][attribute])

    if name in _NAMES:
        vars(module)["__getattr__"] = find
    if name in ARGUMENTS:
        _accept_old_arguments(module, module.__name__, ARGUMENTS[name])
    for path, renamed in MEMBERS.items():
        if path.startswith(f"{name}:"):
            _serve_old_members(getattr(module, path.partition(":")[2]), renamed)


class _Loader:
    """Runs a module with its own loader and adds the old names; for an old module, supplies the new one."""

    def __init__(self, name: str, loader: Any) -> None:
        self.short_name, self.loader = name, loader

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self.loader, attribute)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self.loader is None:
            sys.modules[module.__name__] = import_module(f"nes_hf.{MOVES[self.short_name]}")
        else:
            self.loader.exec_module(module)
            _add_old_names(module, self.short_name)


class _Finder:
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package == "nes_hf" and name in MOVES:
            return ModuleSpec(fullname, _Loader(name, None))  # type: ignore[arg-type]
        if package != "nes_hf" or name not in {*_NAMES, *ARGUMENTS, *(key.partition(":")[0] for key in MEMBERS)}:
            return None
        others = (
            finder.find_spec(fullname, path, target) for finder in sys.meta_path if not isinstance(finder, _Finder)
        )
        if spec := next(filter(None, others), None):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


def serve_moved_names() -> None:
    """Install the import hook."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
