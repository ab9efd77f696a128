"""Captioning again into an output that its user has edited, or whose photos have changed."""

import contextlib
import csv
import io
import json
import random
import shutil
import threading
from pathlib import Path

import datasets
import pytest

import nes_hf
from nes_hf.data.outputs.parquet_table import read_parquet, write_parquet
from nes_hf.data.xmp import Packet

FORMATS = {"jsonl": "out.jsonl", "csv": "out.csv", "coco": "out.json", "metadata": "in/metadata.jsonl", "txt": None}
FORMATS |= {"xmp": None, "parquet": "out.parquet"}


class Album:
    """A folder of photos and one output of their captions, as its user handles them."""

    def __init__(self, root, format, checkpoint, photos, count=5):
        self.folder, self.format, self.checkpoint, self.photos = root / "in", format, checkpoint, photos
        self.path = FORMATS[format] and root / FORMATS[format]
        self.folder.mkdir()
        for number in range(count):
            self.put(f"{number}.png", number)

    def put(self, name, number):
        shutil.copy(self.photos[number], self.folder / name)

    def caption(self, **options):
        return nes_hf.caption_photos(
            self.folder, self.checkpoint, self.path, format=self.format, batch_size=2, num_beams=1, **options
        )

    def rows(self):
        if self.format == "txt":
            return [
                {"file_name": f"{path.stem}.png", "caption": path.read_text().strip()}
                for path in sorted(self.folder.glob("*.txt"))
            ]
        if self.format == "xmp":
            found = ((path.stem, Packet(path).values("dc:description")) for path in sorted(self.folder.glob("*.xmp")))
            return [{"file_name": name, "caption": texts[0]} for name, texts in found if texts]
        if self.format == "parquet":
            return read_parquet(self.path)
        text = self.path.read_text("utf-8-sig") if self.path.exists() else ""
        if self.format == "csv":
            separator = next(mark for mark in ",;\t" if mark in text[:25] or not text)
            return list(csv.DictReader(io.StringIO(text), delimiter=separator))
        return (
            json.loads(text or "[]")
            if self.format == "coco"
            else [json.loads(line) for line in text.split("\n") if line]
        )

    def captions(self):
        rows = self.rows()
        assert len({row["file_name"] for row in rows}) == len(rows), "a row is doubled"
        return {row["file_name"]: row["caption"] for row in rows}

    def save(self, rows, draw):
        """As some editor would: its own line ends, byte-order mark, separator and order of columns."""
        end = draw.choice(["\n", "\r\n"])
        if self.format == "txt":
            for name in self.captions().keys() - {row["file_name"] for row in rows}:
                (self.folder / name).with_suffix(".txt").unlink()
            for row in rows:
                if self.captions().get(row["file_name"]) != row["caption"]:
                    (self.folder / row["file_name"]).with_suffix(".txt").write_text(row["caption"])
            return
        if self.format == "xmp":
            wanted = dict.fromkeys(self.captions(), "") | {row["file_name"]: row["caption"] for row in rows}
            for name, caption in wanted.items():
                (packet := Packet(self.folder / f"{name}.xmp")).set_text("dc:description", caption)
                (self.folder / f"{name}.xmp").write_bytes(packet.to_bytes())
            return
        if self.format == "parquet":
            return write_parquet(self.path, rows)
        if self.format == "csv":
            columns, separator = list(dict.fromkeys(name for row in rows for name in row)), draw.choice(",,;\t")
            writer = csv.DictWriter(
                buffer := io.StringIO(),
                draw.choice([columns, columns[::-1]]),
                delimiter=separator,
                lineterminator=end,
            )
            writer.writeheader()
            writer.writerows(rows)
            text = buffer.getvalue()
        elif self.format == "coco":
            text = json.dumps(rows, indent=1) + end
        else:
            text = "".join(json.dumps(row, sort_keys=draw.random() < 0.5) + end for row in rows)
        self.path.write_bytes(draw.choice([text, text.removesuffix(end)]).encode(draw.choice(["utf-8", "utf-8-sig"])))

    def edit(self, name, caption, draw=None):
        others = [row for row in self.rows() if row["file_name"] != name]
        row = next((row for row in self.rows() if row["file_name"] == name), {"file_name": name})
        self.save([*others, row | {"caption": caption}], draw or random.Random(0))


@pytest.fixture
def album(tmp_path, checkpoint, photos, quick_load):
    return lambda format, **more: Album(tmp_path, format, checkpoint, photos, **more)


def stop_at(batch, monkeypatch):
    """Ctrl-C while this batch is being captioned."""
    calls, read = iter(range(batch)), nes_hf.NesModel.read

    def stopping(*arguments, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return read(*arguments, **options)

    monkeypatch.setattr(nes_hf.NesModel, "read", stopping)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("format", FORMATS)
def test_no_sequence_of_runs_stops_and_edits_loses_or_doubles_a_row(album, monkeypatch, format, seed):
    album, draw, edits = album(format, count=2), random.Random(f"{format} {seed}"), {}
    album.caption()
    for step in range(16):
        action, name = (
            draw.choice(["run", "stop", "edit", "edit", "delete", "photo", "photo"]),
            f"{draw.randrange(8)}.png",
        )
        if action == "photo":  # a new one, or another under an old name
            album.put(name, draw.randrange(12))
        elif action == "edit":
            album.put(name, 0) if not (album.folder / name).exists() else None
            edits[name] = draw.choice(['A 12" ruler, {}', "Café; {}", '"{}', "Two\nlines {}", "{}"]).format(step)
            album.edit(name, edits[name], draw)
        elif action == "delete" and len(album.rows()) > 1:
            album.save([row for row in album.rows() if row["file_name"] != name], draw)
            edits.pop(name, None)
        else:
            with monkeypatch.context() as patch:
                stop_at(draw.randrange(2) if action == "stop" else 99, patch)
                try:
                    album.caption()
                except KeyboardInterrupt:
                    assert action == "stop"
        assert edits.items() <= album.captions().items()
    album.caption()
    fresh = {
        path.name: nes_hf.load_model().caption(path, num_beams=1)[0].caption for path in album.folder.glob("*.png")
    }
    assert album.captions() == fresh | edits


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
    command = ["caption", album.folder, "--model", album.checkpoint, "--format", format, "--batch-size", 2]
    command += ["--output", album.path] if album.path else []
    cli(*command)
    with monkeypatch.context() as patch:
        stop_at(1, patch)
        status, _, message = cli(*command, "--overwrite")
    assert status == 130 and "without --overwrite" in message
    assert "3 captioned, 2 already done" in cli(*command)[2]


@pytest.mark.parametrize("format", FORMATS)
def test_a_second_run_on_one_output_is_refused(album, monkeypatch, format):
    album, read, refusals = album(format), nes_hf.NesModel.read, []

    def second_run():
        try:
            album.caption()
        except nes_hf.NesError as error:
            refusals.append(str(error))

    def interloping(*arguments, **options):
        monkeypatch.setattr(nes_hf.NesModel, "read", read)
        (thread := threading.Thread(target=second_run)).start()
        thread.join()
        return read(*arguments, **options)

    monkeypatch.setattr(nes_hf.NesModel, "read", interloping)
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
