"""Choosing the rows or the files of one split."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from nes_hf.data.headers import column_key
from nes_hf.data.tables import Record
from nes_hf.modeling.errors import NesError

logger = logging.getLogger(__name__)

SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_VALIDATION = {"val", "valid", "validation", "dev"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|restval|eval)(?:ing)?(?![a-z])")
_NUMBERING = re.compile(r"(?:[-_.]?\d+(?:-of-\d+.*)?)?\.(?:parquet|tar|tar\.gz|tgz)$", re.IGNORECASE)


def is_in_split(name: object, split: str) -> bool:
    """Return whether rows marked `name` belong to `split`. `train` takes Karpathy's restval, and `all` everything."""
    name, split = column_key(name), column_key(split)
    return split in (name, "all") or (split, name) == ("train", "restval") or {name, split} <= _VALIDATION


def no_such_split(source: str, split: str, found: Iterable[str]) -> NesError:
    """Return the error for a split that the source lacks."""
    return NesError(f"{source} has no split {split!r}. Choose with --split from: {', '.join(sorted(found))}, all.")


@lru_cache(maxsize=64)
def _split_column(names: tuple[str, ...]) -> str | None:
    return next((name for key in SPLIT_COLUMNS for name in names if column_key(name) == key), None)


def marked_split(record: Mapping[str, Any]) -> str | None:
    """Return the split that a row is marked with, or None if it has no such column."""
    column = _split_column(tuple(record))
    return None if column is None else str(record[column]).strip()


def _say_all_are_read(source: str, found: set[str]) -> None:
    if len(found) > 1:
        logger.warning("%s: all its splits are read (%s). --split chooses one.", source, ", ".join(sorted(found)[:9]))


def select_split(records: Iterable[Record], split: str | None, source: str, required: bool) -> Iterator[Record]:
    """Yield the rows of a split, or all rows if none is named. `required` refuses a source that has no splits."""
    found: set[str] = set()
    for where, record in records:
        if (mark := marked_split(record)) is not None:
            found.add(mark)
        elif split and required and split not in ("train", "all"):
            raise NesError(f"{source} has no column named split, so --split {split} cannot choose among its rows.")
        if not split or mark is None or is_in_split(mark, split):
            yield where, record
    if split and found and not any(is_in_split(name, split) for name in found):
        raise no_such_split(source, split, found)
    if not split:
        _say_all_are_read(source, found)


def split_in_name(name: str) -> str | None:
    """Return the split that a path such as `test/0.tar`, `cc3m-test-0.tar` or `test2017/0.tar` names, or None."""
    *folders, file = name.lower().split("/")
    for part in (*filter(_SPLIT_WORD.fullmatch, folders), file, *folders):
        if words := _SPLIT_WORD.findall(part):
            return "-".join(dict.fromkeys(words))  # `train-test-0.tar` is in neither
    return None


def _own_name(name: str) -> str:
    """What may be a split of any other name: `extra` in `extra-00000-of-00002.parquet` and in `extra/0.tar`."""
    *folders, file = name.split("/")
    return folders[-1] if folders and "-of-" not in file else _NUMBERING.sub("", file) or "unnamed"


def select_files(names: Sequence[str], split: str | None, source: str, folder: str = "") -> list[str]:
    """Return the files whose names put them in a split, or all if none is named. They lie in `folder`."""
    marks = {name: split_in_name(name) for name in names}
    if not any(marks.values()) and _SPLIT_WORD.fullmatch(folder.lower()):
        marks = dict.fromkeys(names, split_in_name(folder))
    # Files that name no split are the train split, unless others are, or they have the Hub's names for several.
    are_apart = "train" in marks.values() or len({_own_name(name) for name in names if "-of-" in name}) > 1
    splits = {name: mark or (_own_name(name) if are_apart else "train") for name, mark in marks.items()}
    if not split:
        _say_all_are_read(source, set(splits.values()))
        return list(names)
    chosen = [name for name in names if is_in_split(splits[name], split)]
    if chosen := chosen or [name for name in names if is_in_split(_own_name(name), split)]:
        return chosen
    raise no_such_split(source, split, set(splits.values()))
