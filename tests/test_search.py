"""`nes-hf search`. The toy photos are of a dog, a cat, a horse and a bus, each in three places."""

import json
import shutil

import pytest
import tiny

import nes_hf
from nes_hf.features import photos as cached


@pytest.fixture
def search(cli, calibrated, folder):
    def run(*arguments, status=0, model=calibrated):
        found, output, messages = cli("search", folder, *arguments, "--model", model)
        assert found == status, messages
        return [json.loads(line) for line in output.splitlines()] if status < 2 else messages

    return run


def names(rows):
    return [row["file_name"] for row in rows]


def test_the_best_come_first(search):
    rows = search("A cat on the street.")
    assert len(rows) == 10 and list(rows[0]) == ["file_name", "score"] and rows[0]["file_name"] == "5.png"
    assert rows == sorted(rows, key=lambda row: -row["score"])
    assert search("--top", 10, "A cat on the street.") == rows
    assert names(search("the", "horse", "--top", 1)) == ["7.png"]
    assert len(search("dog", "--top", 99)) == 12 and "5.png" not in names(search("cat", "--exclude", "5.*"))


def test_like_a_photo(search, world):
    assert names(search("--like", world / "images" / "17.png", "--top", 1)) == ["5.png"]


def test_the_folder_is_taken_as_it_is_now(search, folder, encoded, monkeypatch):
    monkeypatch.setattr(cached, "SETTLED", -1)
    assert names(search("A cat on the street.", "--top", 1)) == ["5.png"]
    with monkeypatch.context() as patch:
        patch.setattr(cached, "photo_digest", None)  # no unchanged file is opened
        assert names(search("A cat on the street.", "--top", 1)) == ["5.png"]
    (folder / "cats").mkdir()
    (folder / "5.png").rename(folder / "cats" / "moved.png")
    (folder / "6.png").unlink()
    tiny.photo("cat", "beach", 77).save(folder / "1.png")
    (folder / "cut.jpg").write_bytes(b"\xff\xd8")
    assert sorted(names(search("The cat.", "--top", 3, status=1))) == ["1.png", "4.png", "cats/moved.png"]
    assert sum(encoded) == 13


def test_blocks_of_any_size_give_the_same_photos(search, encoded, monkeypatch):
    monkeypatch.setattr(cached, "SETTLED", -1)
    first = search("A cat on the street.", "--top", 3)
    monkeypatch.setattr("nes_hf.features.photo_cache.BLOCK", 5)
    monkeypatch.setattr("nes_hf.captioning.search.SHORTLIST", 1)
    assert search("A cat on the street.", "--top", 3) == first


def test_a_neighbouring_folder_is_not_searched(search, folder, calibrated, encoded, monkeypatch):
    monkeypatch.setattr(cached, "SETTLED", -1)
    nes_hf.search_photos(shutil.copytree(folder, f"{folder}2"), "dog", calibrated)
    assert sorted(names(search("dog", "--top", 99))) == sorted(path.name for path in folder.iterdir())


def test_taught_names(search, calibrated, world, tmp_path):
    (examples := tmp_path / "examples" / "Biscuit").mkdir(parents=True)
    for number in (16, 17, 18):
        shutil.copy(world / "images" / f"{number}.png", examples)
    (tmp_path / "names.txt").write_text("XK-4471,dog,horse\nBiscuit,cat")
    nes_hf.teach(model := tmp_path / "taught", calibrated, terms=tmp_path / "names.txt", examples=examples.parent)
    assert sorted(names(search("biscuit", "--top", 3, model=model))) == ["4.png", "5.png", "6.png"]
    assert names(search("Biscuit on the beach.", "--top", 1, model=model)) == ["6.png"]
    assert search("The XK-4471.", model=model) == search("The horse.")


def test_the_report_keeps_text_as_text_and_replaces_only_its_own(search, folder, tmp_path, browser):
    (folder / "5.png").rename(folder / "<b>cat.png")
    for _ in range(2):
        search("A cat on the street. <i>", "--top", 4, "--report", report := tmp_path / "found.html")
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.set_content(report.read_text())
    assert page.locator("figure img").count() == 4 and not page.locator("b, i").count()
    assert "<b>cat.png" in page.inner_text("article") and page.evaluate("document.documentElement.scrollWidth") <= 360
    report.write_text("Mine.")
    assert "Move it" in search("cat", "--report", report, status=2) and report.read_text() == "Mine."


def test_refusals(search, cli, folder, tmp_path):
    assert "what to search for" in search(" ? ", status=2)
    assert "nowhere.png" in search("--like", tmp_path / "nowhere.png", status=2)
    assert "no folder" in cli("search", "a dog", folder)[2]
    assert "no photos" in search("dog", "--exclude", "*", status=2)
