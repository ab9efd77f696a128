"""Class lists in JSON and YAML, as YOLO, COCO, Keras and transformers keep them."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import yaml

from nes_hf.data.name_lists.columns import read_columns
from nes_hf.data.name_lists.hierarchies import read_leaves
from nes_hf.data.name_lists.labels import is_id, name_key, without_numbers
from nes_hf.data.name_lists.listing import MOST_NAMES, Listing
from nes_hf.data.tables import Line
from nes_hf.modeling.errors import NesError, loading

KEYS = ("names", "id2label", "categories", "classes", "class_names", "labels", "label2id")
_OPENING = re.compile(r"""\A\s*(?:\[\s*["'{\[]|\{\s*["'\d])|^names:\s*(?:\[|\n\s*(?:-|\d+:))""", re.MULTILINE)


def is_document(text: str, suffix: str) -> bool:
    """Return whether a list's text is JSON or YAML."""
    return suffix in (".json", ".jsonl", ".yaml", ".yml") or bool(_OPENING.search(text))


def _parse(text: str, suffix: str) -> Any:
    """Every value stays text, so that a class named "no" or "007" does. YAML also reads a printed Python dict."""
    if suffix == ".jsonl":
        return [_parse(line, ".json") for line in text.splitlines() if line.strip()]
    if suffix == ".json":
        return json.loads(text, parse_int=str, parse_float=str)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error  # its line is not on the message's first


def _paths(value: Any, above: list[str], source: str) -> Iterator[list[str]]:
    """Each label, after the keys that it stands under. Ids are no part of a path."""
    if isinstance(value, str):
        yield [*above, value]
    elif not value:
        yield above or [""]
    elif isinstance(value, list):
        is_pair = len(value) == 2 and all(isinstance(item, str) for item in value)
        for item in value[1:] if is_pair and is_id(value[0]) and not is_id(value[1]) else value:
            yield from _paths(item, above, source)
    else:
        for key, item in value.items():
            if is_id(key):
                yield from _paths(item, above, source)
            elif isinstance(item, str) and (not item or is_id(item)):
                yield [*above, key]
            elif isinstance(item, str | bool):
                raise NesError(f"{source}: {key!r} holds no list of names. Name the key that does with --column.")
            else:
                yield from _paths(item, [*above, key], source)


def read_document(text: str, suffix: str, column: str | None, listing: Listing) -> None:
    """Add the names of a JSON or YAML text. `column` is the key of its list, or of each record's name."""
    listing.unit = "entry"
    with loading(listing.source):
        value = _parse(text, suffix)
        if isinstance(value, dict) and (key := next((key for key in (column, *KEYS) if key in value), None)):
            value, column = value[key], None if key == column else column
        records = list(value.values()) if isinstance(value, dict) and all(map(is_id, value)) else value
        if isinstance(records, list) and records and all(_is_record(record) for record in records):
            keys = list(dict.fromkeys(key for record in records for key in record))
            table = [[text if isinstance(text := record.get(key), str) else "" for key in keys] for record in records]
            return read_columns(Line(1, keys), _numbered(table), column, listing)
        if column:
            raise NesError(f"{listing.source} has no key {column!r}.")
        paths = list(islice(_paths(value, [], listing.source), 2 * MOST_NAMES)) if value else []
    if len(paths) == 2 * MOST_NAMES:
        raise NesError(f"{listing.source} has over {MOST_NAMES:,} names, which is the limit.")
    for number, (path, label) in enumerate(zip(paths, without_numbers([path[-1] for path in paths]), strict=True), 1):
        path[-1], _, synonyms = label.partition(", ")
        if name_key(synonyms):
            listing.leave_out(number, synonyms, "synonyms")
    read_leaves(_numbered(paths), listing)


def _numbered(entries: list[list[str]]) -> list[Line]:
    return [Line(number, cells) for number, cells in enumerate(entries, 1)]


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(item, str) and item for item in value.values())
