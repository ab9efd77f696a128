"""Whatever the order of commands, kills and full disks, an edit survives and everything else is brought up to date."""

import csv
import errno
import json
import os
import random
import shutil
import sqlite3
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
from albums import FORMATS, Album, caption_by_size, padded_photo

import nes_hf
from nes_hf.captioning import ledger
from nes_hf.captioning.jobs import CaptionJob
from nes_hf.data.outputs import Parquet, base


class Killed(BaseException):
    pass


@pytest.fixture
def album(tmp_path, checkpoint, photos, quick_load):
    return lambda format, **more: Album(tmp_path, format, checkpoint, photos, **more)


@pytest.fixture
def quick_album(tmp_path, monkeypatch):
    """An album whose "photos" are captioned with their own size, by no model."""
    caption_by_size(monkeypatch)
    paths = [tmp_path / f"{number}.png" for number in range(12)]
    for number, path in enumerate(paths):
        path.write_bytes(padded_photo(number))
    return lambda format, **more: Album(tmp_path, format, "none", paths, **more)


@contextmanager
def failing_at(step, how, monkeypatch):
    """The disk takes so many changes. A kill then refuses every later one too, and leaves half of an appended row."""
    left = [step]

    def counted(function, partly=None):
        def change(*arguments, **options):
            left[0] -= 1
            if left[0] == -1 and partly and how is Killed:
                partly(*arguments)
            if left[0] == -1 or (left[0] < 0 and how is not KeyboardInterrupt):
                raise OSError(errno.ENOSPC, "No space left on device") if how is OSError else how
            return function(*arguments, **options)

        return change

    class Connection(sqlite3.Connection):
        commit = counted(sqlite3.Connection.commit)

    connect, append = sqlite3.connect, base.append_bytes
    with monkeypatch.context() as patch, suppress(how):
        patch.setattr(ledger.sqlite3, "connect", lambda *given, **named: connect(*given, **named, factory=Connection))
        patch.setattr(os, "replace", counted(os.replace))
        patch.setattr(Path, "write_bytes", counted(Path.write_bytes))
        patch.setattr(base, "append_bytes", counted(append, lambda path, data: append(path, data[: len(data) // 2])))
        yield


def fresh(album, prefix=""):
    return {path.name: f"{prefix} Photo {path.stat().st_size}.".strip() for path in album.folder.glob("*.png")}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format", FORMATS)
def test_no_order_of_captions_edits_deletions_kills_and_refreshes_loses_an_edit(quick_album, monkeypatch, format, seed):
    album, draw, edits = quick_album(format, count=3), random.Random(f"{format} {seed}"), {}
    album.caption()
    for step in range(24):
        action, name = draw.choice(["run", "run", "edit", "delete", "photo"]), f"{draw.randrange(6)}.png"
        if action == "photo":  # a new one, or another under an old name
            album.put(name, draw.randrange(12))
        elif action == "edit" and (name in album.captions() or format != "parts"):
            album.put(name, 0) if not (album.folder / name).exists() else None
            edits[name] = draw.choice(['A 12" ruler, {}', "Café; {}", '"{}', "Two\nlines {}", "{}"]).format(step)
            album.edit(name, edits[name], draw)
        elif action == "delete" and len(album.rows()) > 1:
            album.save([row for row in album.rows() if row["file_name"] != name], draw)
            edits.pop(name, None)
        else:
            options = {"prefix": draw.choice(["", "A", "B"]), "refresh": True}
            with failing_at(draw.randrange(14), draw.choice([Killed, OSError, KeyboardInterrupt]), monkeypatch):
                album.caption(**options)
            if album.path and album.path.is_file() and not album.path.read_bytes().endswith((b"\n", b"]", b"PAR1")):
                album.caption(**options)  # half a row is for nes-hf to finish, since no editor could save it
        assert edits.items() <= album.captions().items()
    album.caption(prefix="C", refresh=True)
    assert album.captions() == fresh(album, "C") | edits
    assert album.caption(prefix="C").captioned == 0 and not list(album.folder.parent.rglob("*.bak*"))


@pytest.mark.parametrize("how", [Killed, OSError])
@pytest.mark.parametrize("existing", ["append", "prepend", "replace"])
@pytest.mark.parametrize("format", ["txt", "xmp"])
def test_a_failure_at_any_step_neither_loses_the_users_text_nor_doubles_ours(
    quick_album, monkeypatch, tmp_path, format, existing, how
):
    for step in range(8):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        album = quick_album(format, count=1)
        album.save([{"file_name": "0.png", "caption": "mine"}], random.Random(0))
        for options in ({"prefix": "A"}, {"prefix": "B", "refresh": True}):
            with failing_at(step, how, monkeypatch):
                album.caption(existing=existing, **options)
        album.caption(existing=existing, prefix="C", refresh=True)
        ours = fresh(album, "C")["0.png"]
        assert album.captions()["0.png"] == {"append": f"mine, {ours}", "prepend": f"{ours} mine"}.get(existing, ours)
        assert existing != "replace" or "mine" in (album.folder / "sidecars.jsonl.bak").read_text()


@pytest.mark.parametrize("format", FORMATS)
def test_refresh_renews_what_is_not_edited_with_another_model(album, cli, calibrated, monkeypatch, format):
    album = album(format, count=3)
    album.caption()
    album.edit("1.png", "Mine.")
    monkeypatch.undo()
    command = ["caption", album.folder, "--model", calibrated, "--prefix", "New:"]
    command += ["--output", album.path] if album.path else ["--format", format]
    status, _, message = cli(*command)
    assert "--refresh" in message and "New:" not in str(album.captions()) and status == (2 if album.path else 0)
    assert "2 captioned, 1 already done, 0 skipped. 1 were kept" in cli(*command, "--refresh")[2]
    assert {name: text[:4] for name, text in album.captions().items()} == dict(
        zip(["0.png", "1.png", "2.png"], ["New:", "Mine", "New:"], strict=True)
    )
    if format in ("csv", "parquet", "parts", "jsonl"):
        assert [bool(row.get("confidence")) for row in album.rows()] == [True, True, False]
    assert "0 captioned" in cli(*command, "--refresh")[2]


def test_a_table_that_a_spreadsheet_saved_is_not_edited_by_that(tmp_path, calibrated, photos):
    album = Album(tmp_path, "csv", calibrated, photos, count=3)
    album.caption(min_confidence=0.01)
    rows = [
        [row["caption"], row["file_name"], row["confidence"].replace(".", ","), row["review"].upper(), note]
        for row, note in zip(album.rows(), ["", "", "seen"], strict=True)
    ]
    with album.path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["caption", "file_name", "confidence", "review", "Notes"], *rows])
    assert album.caption(min_confidence=0.01, prefix="New:", refresh=True).captioned == 2
    found = [(row["caption"][:4] == "New:", row["Notes"]) for row in album.rows()]
    assert found == [(True, "")] * 2 + [(False, "seen")]


def test_a_part_that_pandas_saved_keeps_its_edit_and_gets_its_deleted_row_back(quick_album):
    album = quick_album("parts", count=4)
    album.caption()
    table = pd.read_parquet(part := album.path / "photos-00000.parquet")
    table.loc[0, "caption"] = "Mine."
    table.drop(index=1).to_parquet(part)
    assert album.caption(prefix="A", refresh=True).captioned == 3
    assert album.captions() == fresh(album, "A") | {"0.png": "Mine."}


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_the_nulls_and_row_numbers_that_pandas_saves_are_no_edits(quick_album, format):
    album = quick_album(format, count=3)
    album.caption()
    for prefix in "AB":  # the second save of a CSV names the first one's column "Unnamed: 0"
        table = pd.read_csv(album.path) if format == "csv" else pd.read_json(album.path, lines=True)
        table.loc[0, "note"] = 5
        table.to_csv(album.path) if format == "csv" else table.to_json(album.path, lines=True, orient="records")
        summary = album.caption(prefix=prefix, refresh=True)
        assert (summary.captioned, summary.kept) == (2, 1)


@pytest.mark.parametrize(("column", "options"), [("tags", {"tags": 1}), ("review", {"min_confidence": 0.1})])
def test_a_users_column_with_one_of_our_names_keeps_its_type_or_is_named(quick_album, column, options):
    album = quick_album("parquet", count=2)
    album.caption()
    pd.read_parquet(album.path).assign(**{column: ["holiday, 2019", None]}).to_parquet(album.path)
    album.put("2.png", 2)
    assert album.caption().captioned == 1 and album.rows()[0][column] == "holiday, 2019"
    before = album.path.read_bytes()
    with pytest.raises(nes_hf.NesError, match=f"column '{column}'"):
        album.caption(refresh=True, **options)
    assert album.path.read_bytes() == before
    pd.read_parquet(album.path).rename(columns={column: "mine"}).to_parquet(album.path)
    album.caption(refresh=True, **options)
    assert [(row.get("mine"), column in row) for row in album.rows()] == [("holiday, 2019", False), *[(None, True)] * 2]


def test_coco_rows_without_file_names_are_renewed_in_place(quick_album):
    album = quick_album("coco", count=2)
    (album.folder / "cats").mkdir()
    album.put("cats/1.png", 5)
    album.caption()
    album.path.write_text(json.dumps([{name: row[name] for name in ("image_id", "caption")} for row in album.rows()]))
    assert album.caption(prefix="A", refresh=True).captioned == 3
    assert [(row["image_id"], row["caption"][0]) for row in album.rows()] == [(0, "A"), (1, "A"), ("cats/1", "A")]


def test_a_table_that_is_written_at_the_end_is_not_searched_for_each_batch(quick_album, monkeypatch):
    album, calls = quick_album("parquet", count=0), []
    for number in range(200):
        album.put(f"{number}.png", 0)
    monkeypatch.setattr(Parquet, "key", lambda _, name: calls.append(name) or name)
    assert album.caption().captioned == 200 and len(calls) < 20 * 200


@pytest.mark.parametrize("format", ["txt", "xmp"])
def test_sidecars_that_were_renamed_with_their_photos_are_still_ours(quick_album, format):
    album = quick_album(format, count=3)
    top = album.folder.parent / "top"
    album.folder = Path(shutil.move(album.folder, top / "old"))
    album.put("3.png", 0)
    album.edit("3.png", "Mine, of a copy.")
    nes_hf.caption_photos(top, "none", format=format)
    album.edit("1.png", "Mine.")
    for path in list(album.folder.glob("2.*")):
        path.rename(path.with_name("renamed" + path.name[1:]))
    for name, prefix in (("new", "A"), ("newer", "B")):
        album.folder = album.folder.rename(top / name)
        nes_hf.caption_photos(
            top if prefix == "A" else album.folder, "none", format=format, prefix=prefix, refresh=True
        )
        assert album.captions() == fresh(album, prefix) | {"1.png": "Mine.", "3.png": "Mine, of a copy."}


def test_an_edit_that_is_saved_during_a_run_survives(quick_album, monkeypatch):
    album, batches = quick_album("jsonl", count=3), CaptionJob.batches
    album.caption()

    def edited_meanwhile(*arguments):
        yield from batches(*arguments)
        album.edit("0.png", "Mine.")

    monkeypatch.setattr(CaptionJob, "batches", edited_meanwhile)
    album.caption(prefix="A", refresh=True)
    assert album.captions() == fresh(album, "A") | {"0.png": "Mine."}


@pytest.mark.parametrize("format", ["csv", "parts"])
def test_a_moved_folder_is_recognised(quick_album, format):
    album = quick_album(format)
    album.caption()
    album.folder = album.folder.rename(album.folder.with_name("moved"))
    album.put("0.png", 9)
    assert album.caption().captioned == 1 and album.captions() == fresh(album)


def test_a_second_folder_joins_parts_under_its_own_name_and_is_refused_by_a_table(quick_album, tmp_path):
    album = quick_album("parts", count=2)
    album.caption()
    first, table = fresh(album), tmp_path / "out.csv"
    nes_hf.caption_photos(album.folder, "none", table)
    album.folder = shutil.copytree(album.folder, tmp_path / "second")
    album.put("0.png", 7)
    assert album.caption().captioned == 2 and album.caption().captioned == 0
    assert album.captions() == first | {f"second/{name}": text for name, text in fresh(album).items()}
    with pytest.raises(nes_hf.NesError, match="another folder"):
        nes_hf.caption_photos(album.folder, "none", table)


@pytest.mark.parametrize("format", ["txt", "xmp"])
def test_sidecars_are_known_from_the_folder_above_and_below(quick_album, tmp_path, format):
    album = quick_album(format, count=2)
    (tmp_path / "top").mkdir()
    album.folder = album.folder.rename(tmp_path / "top" / "in")
    album.caption()
    album.edit("1.png", "Mine.")
    for folder, prefix in ((tmp_path / "top", "A"), (album.folder, "B"), (tmp_path / "top", "C")):
        nes_hf.caption_photos(folder, "none", format=format, prefix=prefix, refresh=True)
        assert album.captions() == fresh(album, prefix) | {"1.png": "Mine."}


def test_a_deleted_row_of_a_photo_with_two_captions_is_checked_again(calibrated, photos, tmp_path):
    shutil.copy(photos[0], tmp_path / "0.png")
    (source := tmp_path / "in.csv").write_text("file_name,caption\n0.png,A dog on the grass.\n0.png,A cat.\n")
    nes_hf.check_captions(source, output=(path := tmp_path / "out.csv"), model=calibrated)
    whole = path.read_bytes()
    path.write_bytes(b"".join(whole.splitlines(keepends=True)[:2]))
    assert nes_hf.check_captions(source, output=path, model=calibrated).captioned == 1 and path.read_bytes() == whole


def test_a_damaged_or_newer_ledger_is_refused_and_changes_nothing(quick_album):
    album = quick_album("jsonl")
    album.caption()
    path, before = album.path.with_name(".out.jsonl.ledger"), album.path.read_bytes()
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(nes_hf.NesError, match="format version 2"):
        album.caption()
    path.write_bytes(b"damage" * 1000)
    with pytest.raises(nes_hf.NesError, match="is damaged"):
        album.caption()
    path.unlink()
    assert album.caption(prefix="A", refresh=True).kept == 5 and album.path.read_bytes() == before
