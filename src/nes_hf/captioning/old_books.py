"""Moving the hidden files that versions 0.1.0 and 0.2.0 kept beside an output into its ledger."""

import glob
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from nes_hf.captioning.books import Run
from nes_hf.captioning.jobs import Job
from nes_hf.captioning.ledger import KnownSource, Ledger, LedgerEntry, Part
from nes_hf.captioning.parts import PartFolder
from nes_hf.data.inputs import Input, PhotoSet
from nes_hf.data.outputs import Output, Row, Sidecars
from nes_hf.data.outputs.base import columns_of, flat
from nes_hf.data.outputs.parquet_table import is_our_column, read_types
from nes_hf.data.outputs.sidecars import EXISTING, JOINING, NOTE, joined
from nes_hf.data.outputs.xmp_sidecars import XmpSidecars, alt_text_of
from nes_hf.modeling.storage import digest, read_json

TRIED = 8  # photos that are captioned again to recognise the source of old parts


def old_books(target: Output | PartFolder) -> list[Path]:
    """Return those of the files that exist, journals last."""
    if isinstance(target, PartFolder):
        return list(filter(Path.exists, [target.hidden_file("parts.json")]))
    first = target.hidden_file("part-00000")
    journals = sorted(first.parent.glob(glob.escape(first.name.removesuffix("00000")) + "*"))
    return [*filter(Path.exists, map(target.hidden_file, ("settings", "written"))), *journals]


def _logged(path: Path) -> Iterator[LedgerEntry]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # a line that a killed run cut short, or an empty one
            logged = json.loads(line)
            logged = logged if "row" in logged else {"row": logged}  # a journal of version 0.1.0 holds bare rows
            yield LedgerEntry(logged["row"]["file_name"], **logged, time=path.stat().st_mtime)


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


def _clues(row: Row) -> Row:
    """What a row says of its photo, as far as possible without the caption, which the user may have edited."""
    first = flat([row])[0]
    words = [first.get("entities") or first.get("caption"), first.get("rejected_entities")]
    return {"words": digest(words), "confidence": first.get("confidence") or 0}


def _agree(one: Row | None, other: Row | None) -> bool:
    """Another machine or batch gives a slightly different confidence."""
    return bool(
        one and other and one["words"] == other["words"] and abs(one["confidence"] - other["confidence"]) < 0.02
    )


def _has_old_sizes(ledger: Ledger, source: KnownSource, photos: PhotoSet) -> bool:
    """Whether some part's files have the names and sizes of which version 0.2.0 noted a digest."""
    by_name, by_part = {photo.file_name: photo for photo in photos.files}, dict[str, list[Input]]()
    for name, part in ledger.parts_by_photo(source.number).items():
        by_part.setdefault(part, []).extend([by_name[name]] if name in by_name else [])
    for part, files in by_part.items():
        names = [(photo.file_name, [photo.captions] if photo.captions else []) for photo in files]
        with suppress(OSError):
            if digest(names, [Path(str(photo.photo)).stat().st_size for photo in files]) == (source.old or {}).get(
                part
            ):
                return True
    return False


def is_old_source(
    ledger: Ledger, source: KnownSource, photos: PhotoSet, shared: Sequence[Input], job: Job
) -> bool | None:
    """Return whether old parts are of these photos, or None if nothing tells. The `shared` ones have their names."""
    has_sizes = _has_old_sizes(ledger, source, photos) if photos.files else False
    if (source.old or {}).get("identity") != job.identity():
        return has_sizes or None
    entries, batches = ledger.entries_of(source.number), job.batches(shared[:TRIED], lambda *_: None, TRIED)
    pairs = [(entries[row["file_name"]].clues, _clues(row)) for rows in batches for row in rows]
    agreeing = sum(_agree(*pair) for pair in pairs)
    if 4 * agreeing < len(pairs):
        return None if has_sizes else False
    # Rows that are all alike would agree with other photos of their kind too.
    differ = len(pairs) == 1 or not all(_agree(pairs[0][0], stored) for stored, _ in pairs)
    return has_sizes or (differ and 2 * agreeing > len(pairs)) or None


def _move_parts(ledger: Ledger, parts: PartFolder, note: Row) -> None:
    """Nothing recorded these parts' rows, so nothing tells them from edits, and all count as the user's."""
    outputs = {name: parts.output(name) for name in note["parts"] if (parts.path / Path(name).name).is_file()}
    identity = {name: value for name, value in note["identity"].items() if name != "format"}
    numbers, folder, old = count(), None, {"identity": identity}
    for name, output in outputs.items():
        output.is_ours = True
        rows, stem = output.read(), name.rpartition(".")[0]
        if re.fullmatch(r"photos-\d{5}", stem):
            source = folder = folder or KnownSource(next(numbers), "", is_folder=True, old=old | note["parts"])
        else:
            shard = re.match(r".*?\.(tar|tar\.gz|tgz|parquet)/", next(iter(rows), f"{stem}/"), re.IGNORECASE)
            prefix = shard[0] if shard else f"{stem}.parquet/"
            source = KnownSource(next(numbers), "", prefix, Path(prefix).name, old=old)
        ledger.save_source(source)
        ledger.save_part(Part(name, source.number))
        ledger.save(
            [LedgerEntry(key, None, source=source.number, clues=_clues(row)) for key, row in rows.items()], name
        )
    tables = [read_types(output.path) for name, output in outputs.items() if name.endswith(".parquet")]
    columns = list(dict.fromkeys(name for table in tables for name, kind in table.items() if is_our_column(name, kind)))
    for output in outputs.values():
        output.columns = columns
        output.add_columns(columns)
    ledger.set_note("identity", identity)
    ledger.set_note("columns", columns)


def move_old_books(ledger: Ledger, target: Output | PartFolder, identity: Callable[[], dict[str, str]]) -> None:
    """Enter what an output's old files say in its ledger, unless that was done, and then remove them."""
    books = old_books(target)
    if books and ledger.note("identity") is None:
        if isinstance(target, PartFolder):
            _move_parts(ledger, target, read_json(books[0]))
        elif isinstance(target, Sidecars):
            _move_sidecars(ledger, target, identity())
        else:
            _move_table(ledger, target, books)
        ledger.commit()
    for path in books:
        path.unlink()
