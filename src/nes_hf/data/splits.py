"""Choosing the rows of one split."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from nes_hf.data.headers import column_key
from nes_hf.data.tables import Record
from nes_hf.modeling.errors import NesError

logger = logging.getLogger(__name__)

_SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_VALIDATION = {"val", "valid", "validation", "dev"}
_SPLIT_WORD = r"(train|test|val|valid|validation|dev|restval)(?:ing)?"


def is_in_split(name: object, split: str) -> bool:
    """Return whether rows marked `name` belong to `split`. `train` takes Karpathy's restval, and `all` everything."""
    name, split = column_key(name), column_key(split)
    return split in (name, "all") or (split, name) == ("train", "restval") or {name, split} <= _VALIDATION


def no_such_split(source: str, split: str, found: Iterable[str]) -> NesError:
    """Return the error for a split that the source lacks."""
    return NesError(f"{source} has no split {split!r}. Choose with --split from: {', '.join(sorted(found))}, all.")


def select_split(records: Iterable[Record], split: str | None, source: str, required: bool) -> Iterator[Record]:
    """Yield the rows of a split, or all rows if none is named. `required` refuses a source that has no splits."""
    found: set[str] = set()
    columns: dict[tuple[str, ...], str | None] = {}
    for where, record in records:
        if (names := tuple(record)) not in columns:
            columns[names] = next((name for key in _SPLIT_COLUMNS for name in names if column_key(name) == key), None)
        if (column := columns[names]) is not None:
            found.add(str(record[column]).strip())
        elif split and required and split not in ("train", "all"):
            raise NesError(f"{source} has no column named split, so --split {split} cannot choose among its rows.")
        if not split or column is None or is_in_split(record[column], split):
            yield where, record
    if split and found and not any(is_in_split(name, split) for name in found):
        raise no_such_split(source, split, found)
    if not split and len(found) > 1:
        logger.warning("%s: all its splits were read (%s). --split chooses one.", source, ", ".join(sorted(found)[:9]))


def _split_of(name: str) -> str | None:
    """The split in `test/0.tar`, `cc3m-test-0.tar` or `test2017/0.tar`."""
    *folders, file = name.lower().split("/")
    whole = [re.fullmatch(_SPLIT_WORD, folder) for folder in folders]
    within = [re.search(rf"(?<![a-z]){_SPLIT_WORD}(?![a-z])", part) for part in (file, *folders)]
    return next((found[1] for found in whole + within if found), None)


def select_files(names: Sequence[str], split: str | None, source: str) -> list[str]:
    """Return the files whose names or folders put them in a split, or all files if none is named."""
    splits = {name: _split_of(name) or "train" for name in names}
    found = set(splits.values())
    if not split and len(found) > 1:
        logger.warning("%s: all its splits were read (%s). --split chooses one.", source, ", ".join(sorted(found)))
    if chosen := [name for name in names if is_in_split(splits[name], split or "all")]:
        return chosen
    raise no_such_split(source, str(split), found)
