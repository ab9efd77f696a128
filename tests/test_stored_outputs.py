"""Outputs that version 0.2.0 wrote, each with one edited caption, are continued and refreshed."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from photo_readers import write_tags

import nes_hf
from nes_hf.data.xmp import Sidecar

STORED = Path(__file__).parent / "stored" / "v1"
MODEL, EDIT = STORED / "candidates" / "checkpoint", "Biscuit at home."
READERS = {".csv": pd.read_csv, ".json": pd.read_json, ".jsonl": lambda path: pd.read_json(path, lines=True)}


@pytest.fixture(autouse=True)
def outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "outputs", tmp_path / "outputs"))


def captions(path):
    table = READERS.get(Path(path).suffix, pd.read_parquet)(path)
    assert table["file_name"].is_unique
    return {Path(name).stem: text for name, text in zip(table["file_name"], table["caption"], strict=True)}


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet", "rows.json", "metadata/metadata.jsonl"])
def test_rows(name):
    source, before = "metadata" if "/" in name else "photos", Path(name).read_bytes()
    assert nes_hf.caption_photos(source, MODEL, name).already_done == 3 and Path(name).read_bytes() == before
    assert not list(Path(name).parent.glob(f".{Path(name).name}.written"))
    with pytest.raises(nes_hf.NesError, match="another set of options"):
        nes_hf.caption_photos(source, MODEL, name, prefix="New:")
    assert nes_hf.caption_photos(source, MODEL, name, prefix="New:", refresh=True).captioned == 2
    assert captions(name)["cat"] == EDIT and captions(name)["dog"].startswith("New:")


def test_rows_that_waited_in_a_journal():
    assert nes_hf.caption_photos("photos", MODEL, "killed.parquet").captioned == 0
    assert captions("killed.parquet").keys() == {"cat", "dog", "horse"}


def test_parts_keep_every_row_and_get_the_same_columns():
    before = captions("parts/1.tar.parquet") | captions("parts/2.tar.parquet")
    summary = nes_hf.caption_photos("shards", MODEL, "parts")
    assert (summary.captioned, summary.already_done, summary.failed) == (0, 3, ["0.tar/bad.png"])
    assert len({pq.read_schema(path) for path in Path("parts").glob("*.parquet")}) == 1
    Path("parts/2.tar.parquet").unlink()
    assert nes_hf.caption_photos("shards", MODEL, "parts", prefix="New:", refresh=True).captioned == 1
    assert captions("parts") == before | {"horse": f"New: {before['horse']}"} and before["cat"] == EDIT


def test_parts_of_a_folder():
    shutil.copy("photos/dog.png", "photos/another.png")
    assert nes_hf.caption_photos("photos", MODEL, "photo_parts", format="jsonl").captioned == 1
    assert captions("photo_parts/photos-00000.jsonl")["cat"] == EDIT
    assert list(captions("photo_parts/photos-00001.jsonl")) == ["another"]


def write_tar(path, **photos):
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, photo in photos.items():
            archive.add(f"photos/{photo}.png", f"{name}.png")


def names(path):
    return sorted(pd.read_parquet(path)["file_name"])


def test_parts_do_not_take_another_shard_of_the_same_names_and_size_for_theirs():
    before = names("parts")
    write_tar("other/2.tar", horse="dog")
    assert Path("other/2.tar").stat().st_size == Path("shards/2.tar").stat().st_size
    assert nes_hf.caption_photos("other", MODEL, "parts").captioned == 1
    assert nes_hf.caption_photos("shards", MODEL, "parts").captioned == 0
    assert names("parts") == [*before, "other/2.tar/horse.png"]


def test_parts_do_not_take_another_folder_of_the_same_names_for_theirs():
    Path("other").mkdir()
    for name, photo in (("cat", "dog"), ("dog", "horse"), ("horse", "cat")):
        shutil.copy(f"photos/{photo}.png", f"other/{name}.png")
    found = [
        nes_hf.caption_photos(name, MODEL, "photo_parts", format="jsonl").captioned for name in ("other", "photos")
    ]
    assert found == [3, 0] and "other/cat.png" in Path("photo_parts/photos-00001.jsonl").read_text()


def test_parts_of_a_folder_are_recognised_from_inside_it(monkeypatch):
    monkeypatch.chdir("photos")
    assert nes_hf.caption_photos(".", MODEL, "../photo_parts", format="jsonl").already_done == 3


def test_a_shard_that_has_grown_keeps_its_part():
    before, added = names("parts"), {f"new{number}": "dog" for number in range(9)}
    write_tar("shards/2.tar", horse="horse", **added)
    assert nes_hf.caption_photos("shards/2.tar", MODEL, "parts").captioned == 9
    assert names("parts") == before + [f"2.tar/{name}.png" for name in added]


def test_with_other_options_a_folder_is_told_by_its_sizes_and_a_shard_is_refused():
    options, before = {"prefix": "New:", "refresh": True}, captions("parts")
    assert nes_hf.caption_photos("photos", MODEL, "photo_parts", format="jsonl", **options).kept == 3
    with pytest.raises(nes_hf.NesError, match=r"did not note whether its rows are of .*1\.tar.*--overwrite"):
        nes_hf.caption_photos("shards", MODEL, "parts", **options)
    assert captions("parts") == before
    nes_hf.caption_photos("shards", MODEL, "parts", prefix="New:", overwrite=True)
    assert captions("parts")["cat"].startswith("New:") and EDIT in set(
        pd.read_parquet("parts/_1.tar.parquet.bak").caption
    )


@pytest.mark.parametrize("options", [{}, {"overwrite": True}], ids=str)
def test_a_repaired_sidecar_follows_its_photo(options):
    nes_hf.caption_photos("xmp", MODEL, format="xmp", **options)
    photo = Path("xmp/embedded.jpg")
    assert Sidecar.open(photo).caption == "Rex on the lawn"
    write_tags([photo], {"XMP-xmp:Rating": 2})
    nes_hf.caption_photos("xmp", MODEL, format="xmp")
    assert Sidecar.open(photo).packet.values("xmp:Rating") == ["2"]


def test_checks():
    Path("captions.csv").write_text(Path("captions.csv").read_text().replace("A horse.", "A bus on the beach."))
    assert nes_hf.check_captions("captions.csv", "photos", "checks.jsonl", MODEL).captioned == 1
    found = [json.loads(line)["caption"] for line in Path("checks.jsonl").read_text().splitlines()]
    assert found == ["A dog on the grass.", "A bus.", EDIT, "A bus on the beach."]


def test_text_sidecars():
    assert nes_hf.caption_photos("txt", MODEL, format="txt", min_confidence=0.01).already_done == 4
    assert list(captions("txt/doubtful.csv")) == ["blank"] and not list(Path("txt").glob("*.bak*"))
    assert nes_hf.caption_photos("txt", MODEL, format="txt", prefix="New:", refresh=True).captioned == 3
    assert Path("txt/cat.txt").read_text() == f"{EDIT}\n" and Path("txt/dog.txt").read_text().startswith("New:")


def test_text_sidecars_that_were_added_to():
    assert nes_hf.caption_photos("appended", MODEL, format="txt", existing="append").already_done == 3
    nes_hf.caption_photos("appended", MODEL, format="txt", prefix="New:", refresh=True)
    assert Path("appended/dog.txt").read_text() == "my tag, New: A dog on the grass.\n"
    assert Path("appended/cat.txt").read_text() == f"{EDIT}\n"


@pytest.mark.parametrize("has_books", [True, False])
def test_xmp_sidecars_are_repaired(has_books):
    if not has_books:
        Path("xmp/.sidecars.xmp.written").unlink()
    nes_hf.caption_photos("xmp", MODEL, format="xmp")
    nes_hf.caption_photos("xmp", MODEL, format="xmp", prefix="New:", refresh=True)
    repaired, edited, ours = (Sidecar.open(Path("xmp", name)) for name in ("embedded.jpg", "cat.png", "dog.png"))
    assert (repaired.caption, edited.caption) == ("Rex on the lawn", EDIT) and {"Rex", "dog"} <= set(repaired.tags)
    held = [repaired.packet.values(name) for name in ("xmp:Rating", "photoshop:City", "dc:creator")]
    assert held == [["5"], ["Leeds"], ["Ann"]] and ours.caption.startswith("New:") == has_books
