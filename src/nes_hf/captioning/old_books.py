"""Moving the hidden files that versions 0.1.0 and 0.2.0 kept beside an output into its ledger."""

import glob
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nes_hf.captioning.books import Run
from nes_hf.captioning.ledger import Entry, KnownSource, Ledger, Part
from nes_hf.captioning.parts import Parts
from nes_hf.data.outputs import Output, Row, Sidecars
from nes_hf.data.outputs.base import columns_of
from nes_hf.data.outputs.parquet_table import column_types, read_types
from nes_hf.data.outputs.sidecars import EXISTING, JOINING, NOTE, joined
from nes_hf.data.outputs.xmp_sidecars import XmpSidecars, alt_text_of
from nes_hf.modeling.storage import digest, read_json


def old_books(target: Output | Parts) -> list[Path]:
    """Return those of the files that exist, journals last."""
    if isinstance(target, Parts):
        return list(filter(Path.exists, [target.hidden_file("parts.json")]))
    first = target.hidden_file("part-00000")
    journals = sorted(first.parent.glob(glob.escape(first.name.removesuffix("00000")) + "*"))
    return [*filter(Path.exists, map(target.hidden_file, ("settings", "written"))), *journals]


def _logged(path: Path) -> Iterator[Entry]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # a line that a killed run cut short, or an empty one
            logged = json.loads(line)
            logged = logged if "row" in logged else {"row": logged}  # a journal of version 0.1.0 holds bare rows
            yield Entry(logged["row"]["file_name"], **logged, time=path.stat().st_mtime)


def _move_table(ledger: Ledger, output: Output, books: list[Path]) -> None:
    identity = read_json(path) if (path := output.hidden_file("settings")).exists() else {}
    folder = identity.pop("folder", digest(None))
    source = None if folder == digest(None) else 0
    if source is not None:
        ledger.save_source(KnownSource(source, folder, is_folder=True))
    for path in (path for path in books if path != output.hidden_file("settings")):
        entries = [replace(entry, run=Run(identity).name, source=source) for entry in _logged(path)]
        ledger.save(entries, waiting=path != output.hidden_file("written"))
    ledger.set_note("identity", identity)
    ledger.set_note("columns", columns_of(entry.row for entry in ledger.entries().values() if entry.row))


def _sidecar_note(output: Sidecars, row: Row, how: str) -> Row:
    """The log did not say what a sidecar held before. Where that cannot be told, the sidecar counts as edited."""
    name, line = row["file_name"], output.line(row)
    note: Row = {"text": "" if row.get("review") else line, "own": "", "how": how if how in JOINING else "skip"}
    if how in JOINING and (text := output.read([name]).get(name, {}).get("caption")):
        own = re.sub(rf"^{re.escape(line)},? ?|,? ?{re.escape(line)}$", "", text, count=1)
        note |= {"text": text, "own": own} if own != text == joined(own, line, how) else {}
    if isinstance(output, XmpSidecars) and not row.get("review"):
        is_ours = output.read([name]).get(name, {}).get("alt_text") == alt_text_of(row)
        note |= {"may_hide": True, "old_tags": row.get("tags", []), "alt_text": alt_text_of(row) if is_ours else None}
    return note


def _move_sidecars(ledger: Ledger, output: Sidecars, identity: dict[str, str]) -> None:
    """Rows in a journal had not reached their sidecars, and are simply made again."""
    known = {digest(identity | {"folder": digest(None)}, existing): existing for existing in EXISTING}
    for entry in {entry.file_name: entry for entry in _logged(output.hidden_file("written"))}.values():
        how, row = known.get(entry.run), entry.row or {}
        entry.run = Run(identity, how).name if how else entry.run or "unknown"
        entry.row = row | {NOTE: _sidecar_note(output, row, how or "skip")}
        ledger.save([entry])
    ledger.set_note("identity", {})


def _move_parts(ledger: Ledger, parts: Parts, note: Row) -> None:
    """Nothing recorded these parts' rows, so nothing tells them from edits, and all count as the user's."""
    outputs = {name: parts.output(name) for name in note["parts"] if (parts.path / Path(name).name).is_file()}
    folder = None
    for number, (name, output) in enumerate(outputs.items()):
        output.is_ours = True
        names, stem = list(output.read()), name.rpartition(".")[0]
        if re.fullmatch(r"photos-\d{5}", stem):
            source = folder = folder or KnownSource(len(ledger.sources()), f"unknown {number}", is_folder=True)
        else:
            shard = re.match(r".*?\.(tar|tar\.gz|tgz|parquet)/", names[0] if names else f"{stem}/", re.IGNORECASE)
            prefix = shard[0] if shard else f"{stem}.parquet/"
            source = KnownSource(len(ledger.sources()), f"unknown {number}", prefix, prefix, False, note["parts"][name])
        ledger.save_source(source)
        ledger.save_part(Part(name, source.number))
        ledger.save([Entry(file_name, None, source=source.number) for file_name in names], name)
    tables = [read_types(output.path) for name, output in outputs.items() if name.endswith(".parquet")]
    columns = [name for name in dict.fromkeys(name for table in tables for name in table) if name in column_types()]
    for output in outputs.values():
        output.columns = columns
        output.add_columns(columns)
    ledger.set_note("identity", {name: value for name, value in note["identity"].items() if name != "format"})
    ledger.set_note("columns", columns)


def move_old_books(ledger: Ledger, target: Output | Parts, identity: Callable[[], dict[str, str]]) -> None:
    """Enter what an output's old files say in its ledger, unless that was done, and then remove them."""
    books = old_books(target)
    if books and ledger.note("identity") is None:
        if isinstance(target, Parts):
            _move_parts(ledger, target, read_json(books[0]))
        elif isinstance(target, Sidecars):
            _move_sidecars(ledger, target, identity())
        else:
            _move_table(ledger, target, books)
        ledger.commit()
    for path in books:
        path.unlink()
