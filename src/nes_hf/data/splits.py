"""Choosing the rows or the files of one split."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from nes_hf.data.tables import Record, column_key
from nes_hf.modeling.errors import NesError

logger = logging.getLogger(__name__)

SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_SAME = {"training": "train", "restval": "train", "testing": "test", "valid": "val", "validation": "val", "dev": "val"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|restval|eval)(?:ing)?(?![a-z])")
_NUMBERING = re.compile(r"(?:[-_.]?\d+(?:-of-\d+.*)?)?\.(?:parquet|tar|tar\.gz|tgz)$", re.IGNORECASE)


def _plain(name: str) -> str:
    """One spelling for `Training`, `train2014` and `train`."""
    key = re.sub(r"(?<=[a-z])20\d\d$", "", column_key(name))
    return _SAME.get(key, key)


def is_in_split(name: str, split: str) -> bool:
    """Return whether rows marked `name` belong to `split`. `train` takes Karpathy's restval, and `all` everything."""
    split = column_key(split)
    return split in (column_key(name), "all") or (split != "restval" and _plain(name) == _SAME.get(split, split))


def no_such_split(source: str, split: str, found: Iterable[str]) -> NesError:
    """Return the error for a split that the source lacks."""
    return NesError(f"{source} has no split {split!r}. Choose with --split from: {', '.join(sorted(found))}, all.")


def say_chosen(source: str, split: str) -> None:
    """Tell the user of a split that they did not name."""
    logger.warning("%s: only its split %r is read. --split chooses another, or all.", source, split)


def default_split(found: Collection[str], usual: str, source: str) -> str:
    """Return the split to read when none is named: all of a lone one, and among several the usual one."""
    if len(set(map(_plain, found))) < 2 or usual == "all":
        return "all"
    if not any(is_in_split(name, usual) for name in found):
        raise no_such_split(source, usual, found)
    say_chosen(source, usual)
    return usual


@lru_cache(maxsize=64)
def _split_columns(names: tuple[str, ...]) -> dict[str, str]:
    return {column_key(name): name for name in names if column_key(name) in SPLIT_COLUMNS}


def marks_of(row: Mapping[str, Any]) -> dict[str, str]:
    """Return what a row holds in each column that may name its split."""
    cells = {key: row[name] for key, name in _split_columns(tuple(row)).items()}
    return {key: str("" if cell is None else cell).strip() or "unmarked" for key, cell in cells.items()}


class RowSplit(NamedTuple):
    """A split, and the column that marks its rows."""

    column: str
    name: str

    def holds(self, marks: Mapping[str, str]) -> bool:
        """Return whether a row with these marks is in the split. One that lacks the column is in `train`."""
        return is_in_split(marks.get(self.column, "train"), self.name)


def _are_splits(marks: set[str]) -> bool:
    """`train` and `holdout` are splits. `kitchen` and `garden` are not, nor are `bus`, `boat` and `train`."""
    named = marks - {"unmarked"}
    return 2 * sum(bool(split_in_name(mark)) for mark in named) >= len(named) > 0


def choose_rows(rows: Iterable[Mapping[str, str]], split: str | None, usual: str, source: str) -> RowSplit | None:
    """Return the split to read, given the rows' marks, or None if they have no splits to choose among."""
    wanted, found = split or usual, {key: set[str]() for key in SPLIT_COLUMNS}
    for marks in rows:
        if "split" in marks and is_in_split(marks["split"], wanted):
            return RowSplit("split", wanted)
        for key, values in found.items():
            values.add(marks.get(key, ""))
    columns = (key for key, values in found.items() if (any(values) if key == "split" else _are_splits(values - {""})))
    if (column := next(columns, None)) is None:
        return None
    splits = {mark or "train" for mark in found[column]}
    if any(is_in_split(name, wanted) for name in splits):
        return RowSplit(column, wanted)
    if split or len(set(map(_plain, splits))) > 1:
        raise no_such_split(source, wanted, splits)
    return None


def select_split(
    read: Callable[[], Iterable[Record]], split: str | None, usual: str, source: str, required: bool
) -> Iterator[Record]:
    """Yield the rows of the named or else the usual split. `required` refuses to name one where there are none."""
    records, wanted, is_said = iter(read()), split or usual, bool(split)
    first = list(islice(records, 1))
    if wanted == "all":
        chosen = None
    elif wanted == "train" and not any(marks_of(record) for _, record in first):
        chosen = RowSplit("split", "train")  # a long stream starts at once, and may still mark later rows
    else:
        chosen = choose_rows((marks_of(record) for _, record in read()), split, usual, source)
    if not chosen and required and split not in (None, "train", "all"):
        raise NesError(f"{source} has no column named split, so --split {split} cannot choose among its rows.")
    for where, record in chain(first, records):
        if not chosen or chosen.holds(marks_of(record)):
            yield where, record
        elif not is_said:
            say_chosen(source, usual)
            is_said = True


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


def select_files(names: Sequence[str], split: str | None, usual: str, source: str, folder: str = "") -> list[str]:
    """Return the files whose names put them in the named or else the usual split. They lie in `folder`."""
    marks = {name: split_in_name(name) for name in names}
    if not any(marks.values()) and _SPLIT_WORD.fullmatch(folder.lower()):
        marks = dict.fromkeys(names, split_in_name(folder))
    # Files that name no split are the train split, unless others are, or they have the Hub's names for several.
    are_apart = "train" in marks.values() or len({_own_name(name) for name in names if "-of-" in name}) > 1
    splits = {name: mark or (_own_name(name) if are_apart else "train") for name, mark in marks.items()}
    split = split or default_split(set(splits.values()) - {"unnamed"}, usual, source)
    chosen = [name for name in names if is_in_split(splits[name], split)]
    if chosen := chosen or [name for name in names if is_in_split(_own_name(name), split)]:
        return chosen
    raise no_such_split(source, split, set(splits.values()))
