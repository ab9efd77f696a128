import csv
import errno
import io
import json
import os
import shutil
import struct
import zlib

import datasets
import numpy as np
import pytest
import tiny
from PIL import Image

import nes_hf
from nes_hf.data import outputs
from nes_hf.modeling.photos import load_photo


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", "WEBP"), ("P", "GIF"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("RGB", "HEIF")],
)
def test_modes_and_formats_give_the_same_picture(mode, kind):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    photo = tiny.photo("dog", "grass")
    assert np.abs(np.asarray(load_photo(saved(photo.convert(mode), kind)), dtype=int) - np.asarray(photo)).mean() < 15


def test_deep_grey_transparent_and_rotated_photos():
    assert load_photo(saved(Image.fromarray(np.full((4, 4), 32896, np.uint16)), "PNG")).getpixel((0, 0)) == (
        128,
        128,
        128,
    )
    assert load_photo(saved(Image.new("LA", (4, 4)), "PNG")).getpixel((0, 0)) == (255, 255, 255)
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind in ("JPEG", "PNG", "TIFF"):
        assert load_photo(saved(Image.new("RGB", (8, 4)), kind, exif=exif)).size == (4, 8)


def test_a_large_jpeg_is_decoded_small():
    photo = load_photo(saved(Image.new("RGB", (800, 400)), "JPEG"), min_side=100)
    assert (photo.size, photo.info["reduced_by"]) == ((200, 100), 4)


def test_a_photo_past_the_limit_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">II5B", 30_000, 30_000, 8, 2, 0, 0, 0)
    small, limit = saved(Image.new("RGB", (1, 1)), "PNG"), Image.MAX_IMAGE_PIXELS
    with pytest.raises(nes_hf.NesError, match="past the limit"):
        load_photo(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    assert limit == Image.MAX_IMAGE_PIXELS


NAMES = ["=sum(1).png", "a b/c/ÉTÉ.PNG", 'new\nline, "quoted".png', os.fsdecode(b"latin-\xe9.png")]


@pytest.fixture
def folder(photos, tmp_path):
    for name, photo in zip(NAMES, photos, strict=False):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "in" / name)
    for name in ("notes.md", "._ghost.png"):
        (tmp_path / "in" / name).write_text("no photo")
    return tmp_path / "in"


def test_a_bad_file_is_named_and_the_rest_are_captioned(cli, checkpoint, folder, photos):
    (folder / "cut.png").write_bytes(photos[0].read_bytes()[:60])
    (folder / "empty.jpg").touch()
    status, output, messages = cli("caption", folder, "--model", checkpoint, "--batch-size", 2)
    assert status == 1 and "cut.png" in messages and "empty.jpg" in messages
    rows = list(map(json.loads, output.splitlines()))
    assert {row["file_name"] for row in rows} == set(NAMES)
    assert list(rows[0]) == ["file_name", "caption", "entities", "rejected_entities"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_run_cut_at_any_byte_is_finished_by_a_rerun(checkpoint, quick_load, folder, tmp_path, name):
    nes_hf.caption_photos(folder, checkpoint, path := tmp_path / name)
    whole = path.read_bytes()
    for cut in range(0, len(whole), 17):
        path.write_bytes(whole[:cut])
        nes_hf.caption_photos(folder, checkpoint, path)
        assert path.read_bytes() == whole, cut
    assert nes_hf.caption_photos(folder, checkpoint, path).already_done == 4


def test_a_full_disk_leaves_whole_rows(tmp_path, monkeypatch):
    class Filling(io.FileIO):
        def write(self, data):
            super().write(data[:5])
            raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "out.jsonl").write_bytes(b"{}\n")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(type(path), "open", lambda self, *_, **__: Filling(self, "ab"))
        outputs.JsonLines(path).add([{"file_name": "a"}])
    assert path.read_bytes() == b"{}\n"


def test_the_other_formats(checkpoint, folder, tmp_path):
    (folder / NAMES[3]).unlink()
    nes_hf.caption_photos(folder, checkpoint, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["file_name"] == "'=sum(1).png"
    nes_hf.caption_photos(folder, checkpoint, tmp_path / "out.json")
    results = json.loads((tmp_path / "out.json").read_text())
    (folder / NAMES[2]).unlink()
    nes_hf.caption_photos(folder, checkpoint, format="metadata")
    loaded = datasets.load_dataset(
        "imagefolder", data_dir=str(folder), split="train", cache_dir=str(tmp_path / "cache")
    )
    assert loaded["caption"] == [results[0]["caption"], results[2]["caption"]] and loaded[0]["image"].size == (48, 40)
    (folder / "=sum(1).txt").write_text("mine")
    assert nes_hf.caption_photos(folder, checkpoint, format="txt").captioned == 1
    assert (folder / "=sum(1).txt").read_text() == "mine" and (folder / "a b/c/ÉTÉ.txt").read_text() == results[2][
        "caption"
    ] + "\n"


@pytest.mark.parametrize("name", ["mine.jsonl", "mine.csv", "mine.json"])
@pytest.mark.parametrize("content", ["my notes", '{"file_name": "a.png", "caption": "Mine."}'])
def test_a_users_file_is_refused_before_a_model_loads(cli, folder, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    status, _, message = cli("caption", folder, "--model", "./no/model", "--output", tmp_path / name)
    assert status == 2 and "--overwrite" in message and (tmp_path / name).read_text() == content


def test_one_file_never_mixes_settings(cli, checkpoint, folder, tmp_path):
    command = ["caption", folder, "--model", checkpoint, "--output", tmp_path / "out.jsonl"]
    assert cli(*command)[0] == 0
    assert "another set of options" in cli(*command, "--num-beams", 1)[2]
    assert "4 captioned" in cli(*command, "--num-beams", 1, "--overwrite")[2]


def test_a_dataset_as_input(cli, model, checkpoint, photos, tmp_path):
    datasets.Dataset.from_dict({"image": [Image.open(path) for path in photos[:3]]}).to_parquet(
        tmp_path / "train.parquet"
    )
    rows = map(json.loads, cli("caption", tmp_path, "--model", checkpoint)[1].splitlines())
    assert [row["caption"] for row in rows] == [description.caption for description in model.caption(photos[:3])]


def test_two_processes_caption_each_photo_once(world, checkpoint, tmp_path, two_processes):
    nes_hf.caption_photos(world / "images", checkpoint, tmp_path / "one.jsonl")
    two_processes("caption.py", world / "images", "--model", checkpoint, "--output", tmp_path / "two.jsonl")
    one, two = ((tmp_path / name).read_text().splitlines() for name in ("one.jsonl", "two.jsonl"))
    assert two == one[::2] + one[1::2]
