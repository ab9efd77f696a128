"""An output tells a source that was moved, copied or given in another way from a second one."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from albums import caption_by_size, padded_photo

import nes_hf


@pytest.fixture(autouse=True)
def no_model(tmp_path, monkeypatch):
    caption_by_size(monkeypatch)
    monkeypatch.chdir(tmp_path)


def put(place, names, shift=0):
    """Photos in a folder or a tar, whose content goes by their names and the shift."""
    photos = {f"{name}.png": padded_photo(sum(name.encode()) + shift) for name in names}
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    if not place.endswith(".tar"):
        Path(place).mkdir(exist_ok=True)
        return [Path(place, name).write_bytes(content) for name, content in photos.items()]
    with tarfile.open(place, "w") as archive:
        for name, content in photos.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


def caption(source, output="out", **options):
    return nes_hf.caption_photos(source, "none", output, **options).captioned


def rows(output="out"):
    table = pd.read_parquet(output)
    assert table["file_name"].is_unique
    return dict(zip(table["file_name"], table["caption"], strict=True))


@pytest.mark.parametrize("output", ["parts", "rows.parquet", "in/rows.parquet"])
@pytest.mark.parametrize("place", ["in", "in/0.tar"])
def test_a_copy_of_a_source_with_its_output_is_continued(place, output):
    put(f"first/{place}", "abc")
    source = "in/0.tar" if "tar" in place else "in"
    caption(f"first/{source}", f"first/{output}")
    shutil.copytree("first", "copy")
    put(f"copy/{place}", "abcd")
    assert caption(f"copy/{source}", f"copy/{output}") == 1 and len(rows(f"copy/{output}")) == 4


def test_an_output_that_was_moved_beside_other_photos_keeps_the_rows_of_its_own():
    put("first/in/0.tar", "ab")
    put("second/in/0.tar", "ab", shift=9)
    caption("first/in", "first/out")
    before = rows(shutil.move("first/out", "second/out"))
    assert caption("second/in", "second/out") == 2 and before.items() < rows("second/out").items()


@pytest.mark.parametrize(("names", "exclude"), [("abc", ["a.png"]), ("abcdefghijkl", [])])
def test_a_moved_shard_is_recognised_whatever_its_size_and_exclusions(names, exclude):
    put("old/0.tar", "abc")
    caption("old")
    shutil.rmtree("old")
    put("new/deeper/0.tar", names)
    assert caption("new", exclude=exclude) == len(names) - 3 and list(rows()) == [f"0.tar/{name}.png" for name in names]


@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_a_folder_is_recognised_after_most_of_its_photos_were_deleted(output):
    names = [f"{number:02}" for number in range(50)]
    put("old", names)
    caption("old", output)
    for name in names[:45]:
        os.remove(f"old/{name}.png")
    assert caption(Path("old").rename("new"), output) == 0 and len(rows(output)) == 50


@pytest.mark.parametrize("place", ["in", "in/0.tar"])
def test_other_photos_do_not_replace_the_rows_of_a_source_that_is_gone(place):
    put(f"first/{place}", "ab")
    caption("first/in")
    before = rows()
    shutil.rmtree("first")
    put(f"second/{place}", "ab", shift=9)
    assert caption("second/in") == 2 and before.items() < rows().items()


def test_a_folder_and_one_inside_it_give_each_photo_one_row():
    put("top/inner", "ab")
    put("top", "c")
    assert [caption(name) for name in ("top/inner", "top", "top/inner", "top/c.png")] == [2, 1, 0, 0]
    assert list(rows()) == ["a.png", "b.png", "top/c.png"]
    put("top/inner", "a", shift=9)
    assert caption(Path("top").rename("moved")) == 1 and len(rows()) == 3


@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_a_file_has_one_row_however_its_path_is_written(tmp_path, monkeypatch, output):
    put("in", "ab")
    assert caption(["in/a.png", tmp_path / "in/a.png"], output) == 1 and caption(tmp_path / "in/a.png", output) == 0
    monkeypatch.chdir("in")
    assert (
        caption(["a.png", tmp_path / "in/b.png"], tmp_path / output) == 1 and caption("b.png", tmp_path / output) == 0
    )
    assert list(rows(tmp_path / output)) == ["in/a.png", f"{tmp_path}/in/b.png"]


def test_two_folders_never_come_to_share_a_name():
    put("first", "a")
    put("second", "b")
    caption("first"), caption("second")
    put("second", "a", shift=9)
    assert caption("second") == 1 and list(before := rows()) == ["a.png", "second/b.png", "second/a.png"]
    put("first/second", "b", shift=5)
    assert nes_hf.caption_photos("first", "none", "out").failed == ["second/b.png"] and rows() == before


@pytest.mark.parametrize("ending", ["", "/0.tar"])
def test_overwriting_parts_leaves_the_other_sources_rows(ending):
    put(f"first{ending}", "ab")
    put(f"second{ending}", "ab", shift=9)
    caption("first"), caption("second")
    assert caption("second", overwrite=True, prefix="New") == 2
    assert [(name[:6] == "second", text[:3]) for name, text in sorted(rows().items())] == [
        *[(False, "Pho")] * 2,
        *[(True, "New")] * 2,
    ]
    assert caption("first", prefix="New") == 2 and {text[:3] for text in rows().values()} == {"New"}


def test_overwriting_one_photo_of_a_part_leaves_the_others():
    put("in", "ab")
    caption("in")
    pd.read_parquet(part := "out/photos-00000.parquet").assign(caption="Mine.").to_parquet(part)
    assert caption("in/a.png", overwrite=True) == 1
    assert {name: text[:4] for name, text in rows().items()} == {"a.png": "Phot", "b.png": "Mine"}
    assert "Mine." in Path("out/_photos-00000.parquet.bak").read_text()
