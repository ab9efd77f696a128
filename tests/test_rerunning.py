"""Captioning again into an output that its user has edited, or whose photos have changed."""

import contextlib
import random
import shutil
import threading
from pathlib import Path

import datasets
import pytest
from albums import FORMATS, Album

import nes_hf
from nes_hf.features.photos import CachedEncoding


@pytest.fixture
def album(tmp_path, checkpoint, photos, quick_load):
    return lambda format, **more: Album(tmp_path, format, checkpoint, photos, **more)


def stop_at(batch, monkeypatch):
    """Ctrl-C while this batch is being captioned."""
    calls, read = iter(range(batch)), CachedEncoding.finish

    def stopping(*arguments, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return read(*arguments, **options)

    monkeypatch.setattr(CachedEncoding, "finish", stopping)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("existing", ["append", "prepend"])
@pytest.mark.parametrize("format", ["txt", "xmp"])
def test_no_sequence_of_runs_and_stops_loses_a_text_or_doubles_a_caption(album, monkeypatch, format, existing, seed):
    album, draw = album(format, count=4), random.Random(f"{format} {existing} {seed}")
    album.save([{"file_name": f"{number}.png", "caption": f"tag{number}"} for number in range(4)], draw)
    for action in [*draw.choices(["run", "stop", "photo"], k=10), "run"]:
        if action == "photo":
            album.put(f"{draw.randrange(4)}.png", draw.randrange(12))
            continue
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            stop_at(draw.randrange(2) if action == "stop" else 99, patch)
            album.caption(existing=existing)
    for name, text in album.captions().items():
        ours = nes_hf.load_model().caption(album.folder / name, num_beams=1)[0].caption
        assert text == (f"tag{name[0]}, {ours}" if existing == "append" else f"{ours} tag{name[0]}")


@pytest.mark.parametrize("format", FORMATS)
def test_changed_and_missing_photos_are_named(album, caplog, format):
    album = album(format)
    album.caption()
    before = album.captions()
    album.edit("1.png", "Mine.")
    album.edit("3.png", "Also mine.")
    album.put("0.png", 4)
    album.put("1.png", 4)
    (album.folder / "2.png").rename(album.folder / "renamed.png")
    (album.folder / "3.png").unlink()
    assert album.caption().captioned == 2
    expected = {"0.png": before["4.png"], "1.png": "Mine.", "4.png": before["4.png"], "renamed.png": before["2.png"]}
    kept = {} if format == "metadata" else {"2.png": before["2.png"], "3.png": "Also mine."}
    assert before["0.png"] != before["4.png"] and album.captions() == expected | kept
    assert all(text in caplog.text for text in ("captioned again: 0.png", "are kept: 1.png", ": 2.png, 3.png"))
    assert format != "metadata" or "Also mine." in (album.folder / "metadata.jsonl.bak").read_text()


def test_metadata_loads_as_documented_whatever_the_photos_are_named(album, tmp_path, monkeypatch):
    album = album("metadata", count=1)
    for name in ("steam_train_1.png", "train/a.png", "test/a.png"):
        (album.folder / name).parent.mkdir(exist_ok=True)
        album.put(name, 3)
    album.caption()
    (album.folder / "0.png").rename(album.folder / "1.png")
    album.caption()
    page = (Path(__file__).parent.parent / "docs" / "captioning.md").read_text()
    call = next(part for part in page.split("`") if part.startswith("datasets.load_dataset("))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    expected = album.captions()
    album.folder.rename("photos")
    rows = eval(call, {"datasets": datasets})["train"]
    assert list(rows["caption"]) == list(expected.values()) and [row["image"].size for row in rows] == [(48, 40)] * 4


@pytest.mark.parametrize("strays", [1, 2])
def test_a_stray_quotation_mark_is_named_and_costs_no_row(album, strays):
    album = album("csv")
    album.caption()
    text = album.path.read_bytes().replace(b"1.png,", b'1.png,"', 1)
    text = text.replace(b"3.png,", b'3.png,A ruler of 12",', 1) if strays == 2 else text
    album.path.write_bytes(text := text + b"extra.png,A row.,,\r\n" * 100_000)
    with pytest.raises(nes_hf.NesError, match="line 3 has a quotation mark"):
        album.caption()
    assert album.path.read_bytes() == text


@pytest.mark.parametrize("format", FORMATS)
def test_overwriting_waits_for_a_first_caption_and_keeps_edits_aside(album, tmp_path, format):
    album = album(format)
    album.caption()
    fresh = album.captions()
    album.edit("1.png", "Mine.")
    with pytest.raises(nes_hf.NesError, match="detector"):
        album.caption(overwrite=True, verify=True, settings={"detector": "./no/such/detector"})
    assert album.captions() == fresh | {"1.png": "Mine."}
    assert album.caption(overwrite=True).captioned == 5 and album.captions() == fresh
    (backup,) = tmp_path.rglob("*.bak")
    assert b"Mine." in backup.read_bytes()


@pytest.mark.parametrize("format", FORMATS)
def test_the_advice_after_ctrl_c_continues_the_run(album, cli, monkeypatch, format):
    album = album(format)
    command = ["caption", album.folder, "--model", album.checkpoint, "--batch-size", 2]
    command += ["--output", album.path] if album.path else ["--format", format]
    cli(*command)
    with monkeypatch.context() as patch:
        stop_at(2, patch)  # after the trial of one photo, and a batch
        status, _, message = cli(*command, "--overwrite")
    assert status == 130 and "without --overwrite" in message
    assert "3 captioned, 2 already done" in cli(*command)[2]


@pytest.mark.parametrize("format", FORMATS)
def test_a_second_run_on_one_output_is_refused(album, monkeypatch, format):
    album, read, refusals = album(format), CachedEncoding.finish, []

    def second_run():
        try:
            album.caption()
        except nes_hf.NesError as error:
            refusals.append(str(error))

    def interloping(*arguments, **options):
        monkeypatch.setattr(CachedEncoding, "finish", read)
        (thread := threading.Thread(target=second_run)).start()
        thread.join()
        return read(*arguments, **options)

    monkeypatch.setattr(CachedEncoding, "finish", interloping)
    album.caption()
    assert len(album.captions()) == 5 and "Another run is writing" in refusals[0]


def test_a_model_edited_under_its_name_does_not_continue_an_output(album, tmp_path):
    album = album("jsonl")
    album.checkpoint = shutil.copytree(album.checkpoint, tmp_path / "model")
    album.caption()
    (album.checkpoint / "README.md").write_text("A card changes no caption.")
    assert album.caption().already_done == 5
    (album.checkpoint / "generation_config.json").write_text('{"max_new_tokens": 3}')
    with pytest.raises(nes_hf.NesError, match="another version of the model"):
        album.caption()


@pytest.mark.parametrize("format", ["txt", "jsonl", "coco"])
def test_names_of_255_bytes(album, tmp_path, format):
    album = album(format, count=1)
    album.put("é" * 125 + "x.png", 3)
    album.path = album.path and tmp_path / ("n" * (255 - len(album.path.suffix)) + album.path.suffix)
    assert album.caption().captioned == 2 and album.caption().already_done == 2


def test_photos_with_one_number_get_different_coco_ids(album):
    album = album("coco", count=2)
    for name in ("cats/1.png", "dogs/1.png", "01.png"):
        (album.folder / name).parent.mkdir(exist_ok=True)
        album.put(name, 3)
    album.caption()
    assert [row["image_id"] for row in album.rows()] == [0, 1, "1.png", "cats/1", "dogs/1"]
