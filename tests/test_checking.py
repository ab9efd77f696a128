"""Checking captions that anyone wrote."""

import csv
import json
import shutil

import pytest
import tiny

import nes_hf
from nes_hf.data.outputs.parquet_table import read_parquet
from nes_hf.data.xmp.sidecar import Sidecar, read_caption
from nes_hf.modeling.writer import Draft
from nes_hf.parsing.reading import read_for

BUS_PASSES = pytest.mark.xfail(
    raises=AssertionError,
    reason="The toy encoder scores the cat's photo 0.53 for bus and 0.54 for cat, so only luck doubts the absent bus",
)


@pytest.fixture
def folder(tmp_path, photos):
    """Photo 1 is a dog on the grass, and photo 4 a cat there."""
    for photo in (photos[0], photos[3]):
        shutil.copy(photo, tmp_path)
    lines = ["file_name;Caption", "1.png;A dog on the grass.", "4.png;A cat on the grass. A <b>bus</b> is near."]
    (tmp_path / "in.csv").write_text("\n".join([*lines, "1.png;A horse on the grass.", "gone.png;A dog."]))
    return tmp_path


def rows_in(path):
    text = path.read_text("utf-8-sig")
    return (
        list(csv.DictReader(text.splitlines())) if path.suffix == ".csv" else list(map(json.loads, text.splitlines()))
    )


def test_false_words_are_doubted_and_shown(cli, calibrated, folder):
    before = (folder / "in.csv").read_bytes()
    command = ["check", "--captions", folder / "in.csv", "--model", calibrated]
    status, _, messages = cli(*command, "--output", folder / "out.jsonl", "--report", folder / "page.html")
    true, false, long = rows_in(folder / "out.jsonl")
    assert status == 1 and "Skipped gone.png" in messages and (folder / "in.csv").read_bytes() == before
    assert "dog" not in true["doubtful"] and "horse" in false["doubtful"]
    assert true["confidence"] > 3 * false["confidence"] and {"cat", "bus"} <= long["noun_confidence"].keys()
    page = (folder / "page.html").read_text()
    assert page.index("<mark>horse</mark>") < page.index("A dog on") and "<b>" not in page and page.count("<img") == 3
    assert "is an input" in cli(*command, "--output", folder / "in.csv", "--overwrite")[2]
    assert "Move it" in cli(*command, "--report", folder / "out.jsonl")[2]


@pytest.mark.parametrize(
    ("caption", "word"),
    [
        pytest.param("A cat on the grass. A <b>bus</b> is near.", "bus", marks=BUS_PASSES),
        pytest.param("A cat on the grass. A bus on the grass. <b>", "bus", marks=BUS_PASSES),
        ("A cat on the grass. A dog on the grass. <b>", "dog"),
    ],
)
def test_a_false_word_in_a_later_sentence_is_doubted(cli, calibrated, folder, caption, word):
    (folder / "4.txt").write_text(caption)
    assert word in json.loads(cli("check", "--captions", folder, "--model", calibrated)[1])["doubtful"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_rerun_checks_only_what_changed(calibrated, folder, name):
    def check():
        return nes_hf.check_captions(folder / "in.csv", folder, folder / name, calibrated)

    check()
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[:-9])
    assert check().already_done == 2 and (folder / name).read_bytes() == whole
    (folder / "in.csv").write_text((folder / "in.csv").read_text().replace("horse", "bus"))
    assert check().captioned == 1
    assert [row["caption"][:5] for row in rows_in(folder / name)] == ["A dog", "A bus", "A cat"]  # each in its place


def test_sidecars_a_detector_and_an_uncalibrated_model(cli, calibrated, checkpoint, folder):
    (folder / "1.txt").write_text("A dog on the grass.")
    command = ["check", "--captions", folder, "--model"]
    plain = json.loads(cli(*command, calibrated)[1])
    denied = json.loads(cli(*command, calibrated, "--detector", tiny.write_detr(folder / "detr", "cat"))[1])
    assert denied["noun_confidence"]["dog"] < plain["noun_confidence"]["dog"]
    assert denied["noun_confidence"]["grass"] == plain["noun_confidence"]["grass"]
    _, output, messages = cli(*command, checkpoint)
    assert "not calibrated" in messages and json.loads(output)["noun_confidence"]["dog"] > 0


def test_a_taught_name_gets_the_chance_that_it_is_the_right_one(calibrated, folder):
    (folder / "names.txt").write_text("Rex,dog,dog\nTom,cat,cat")
    nes_hf.teach(folder / "taught", calibrated, terms=folder / "names.txt", domain_only=True)
    (folder / "1.txt").write_text("Rex on the grass.\nTom on the grass.")
    nes_hf.check_captions(folder, output=folder / "out.jsonl", model=folder / "taught")
    right, wrong = rows_in(folder / "out.jsonl")
    assert "Rex" not in right["doubtful"] and "Tom" in wrong["doubtful"]


def test_mending_changes_no_file_unless_asked_and_then_keeps_the_old_text(cli, calibrated, folder):
    written = (
        "\ufeffA dog on the grass.\r\nA dog on the grass. A horse on the grass.\r\nA horse on the grass.\r\n".encode()
    )
    (folder / "1.txt").write_bytes(written)
    (sidecar := Sidecar.open(folder / "4.png")).set_caption("A cat on the grass. A dog on the grass.")
    sidecar.add_tags(["holiday"])
    (folder / "4.png.xmp").write_bytes(sidecar.to_bytes())
    command = ["check", "--captions", folder, "--model", calibrated]
    mended = [json.loads(line)["mended"] for line in cli(*command, "--mend")[1].splitlines()]
    assert mended == ["A dog on the grass.", "A dog on the grass.", "", "A cat on the grass."]
    assert (folder / "1.txt").read_bytes() == written and not list(folder.glob("*.bak*"))

    assert "2 sidecars mended" in cli(*command, "--in-place")[2]
    assert (folder / "1.txt").read_bytes() == "\ufeffA dog on the grass.\r\nA dog on the grass.\r\n".encode()
    assert read_caption(folder / "4.png") == "A cat on the grass." and Sidecar.open(folder / "4.png").tags == [
        "holiday"
    ]
    kept = [*written.decode("utf-8-sig").splitlines(), "A cat on the grass. A dog on the grass."]
    assert [row["caption"] for row in rows_in(folder / "sidecars.jsonl.bak")] == kept
    assert "0 sidecars mended" in cli(*command, "--in-place")[2]
    (folder / "1.txt").write_text("A horse on the grass.")
    assert "Nothing would be left" in cli(*command, "--in-place")[2] and "horse" in (folder / "1.txt").read_text()
    assert "take the column" in cli("check", "--captions", folder / "in.csv", "--model", calibrated, "--in-place")[2]


def test_the_report_shows_in_a_browser_what_was_taken_out(calibrated, folder, browser):
    (folder / "4.txt").write_text("A cat on the grass. A dog on the grass. <script>document.title = 1</script>")
    nes_hf.check_captions(folder, output=folder / "out.csv", model=calibrated, mend=True, report=folder / "page.html")
    page = browser.new_page(viewport={"width": 390, "height": 700})
    page.goto((folder / "page.html").as_uri())
    assert page.locator("article mark").first.inner_text() == "dog" and "dog" in page.locator("del").first.inner_text()
    assert page.locator("del").first.evaluate("one => getComputedStyle(one).textDecorationLine") == "line-through"
    assert page.title() == "The most doubtful captions" and page.evaluate("document.body.scrollWidth") <= 390
    page.close()


def test_a_caption_past_the_limit_is_refused_and_the_others_are_checked(cli, calibrated, folder):
    (folder / "1.txt").write_text("A dog on the grass. " * 1001)
    (folder / "4.txt").write_text("A cat on the grass. " * 1000)
    status, output, messages = cli("check", "--captions", folder, "--model", calibrated)
    assert status == 1 and "the limit is 20,000" in messages and len(json.loads(output)["sentences"]) == 1000


@pytest.fixture
def example(starter):
    from nes_hf.demo.page import EXAMPLE

    return Draft(*starter.memory.recall(starter.encode(**starter.processor(EXAMPLE))))


def test_the_starter_checks_nouns_and_colours(starter, example):
    texts = ["A brown cat.", "A purple cat.", "A cat and a giraffe."]
    texts.append("A cat looks at the camera. A giraffe is near a girl.")
    (checks,) = starter.judge.check([example], read_for(starter.memory, [texts]))
    assert [check.row()["doubtful"] for check in checks] == [[], ["purple"], ["giraffe"], ["giraffe", "girl"]]


def checked(starter, example, *texts):
    return starter.judge.check([example], read_for(starter.memory, [texts]))[0]


def test_only_unsure_claims_have_their_sentences_read(starter, example, monkeypatch):
    read, embed = [], starter.encoder.embed_texts
    monkeypatch.setattr(
        starter.encoder, "embed_texts", lambda texts, rough=False: read.extend(texts * rough) or embed(texts, rough)
    )
    (check,) = checked(starter, example, "A cat. It is a cat with a scarf.")
    assert check.row()["doubtful"] == ["scarf"] and read.count("It is a cat with a .") == 1
    read.clear()
    monkeypatch.setitem(starter.judge.claims.weights, "unsure_below", 0)
    checked(starter, example, check.caption)
    assert read == ["A cat.", "It is a cat with a scarf."]


def test_a_long_true_caption_is_surer_than_a_short_false_one(starter, example):
    true = "The image shows a tabby cat. It has green eyes and a pink nose. Its fur is brown and striped. "
    true += "The cat has long whiskers. There are no people, and the background is blurred."
    long, short, spoilt = checked(starter, example, true, "A cat on a bicycle.", true + " A giraffe stands behind it.")
    assert not long.doubted and long.confidence > 2 * max(short.confidence, spoilt.confidence)
    assert [one["doubtful"][:1] for one in spoilt.row()["sentences"]] == [[]] * 5 + [["giraffe"]]
    assert spoilt.row()["sentences"][4]["confidence"] is None


def test_counts_and_actions_are_judged(starter, example):
    counted, acting = checked(starter, example, "Three cats.", "A cat is swimming.")
    assert counted.row()["doubtful"] == ["Three"] and acting.row()["doubtful"] == ["swimming"]


def test_tags_and_documents_are_checked_as_people_keep_them(starter, tmp_path):
    from nes_hf.demo.page import EXAMPLE

    texts = {
        "tags": "cat, 1girl, no humans",
        "markdown": "### Overview\nA **tabby cat** and a giraffe.\n\n---\n- **Fur:** brown\n",
        "json": json.dumps({"scene": "A cat. A giraffe is near.", "camera": {"angle": "eye level"}}, indent=1),
    }
    for name, text in texts.items():
        shutil.copy(EXAMPLE, tmp_path / f"{name}.jpg")
        (tmp_path / f"{name}.txt").write_text(text)
    nes_hf.check_captions(tmp_path, output=tmp_path / "out.parquet", mend=True)
    as_json, markdown, tags = read_parquet(tmp_path / "out.parquet")
    assert [row["doubtful"] for row in (as_json, markdown, tags)] == [["giraffe"], ["giraffe"], ["1girl"]]
    assert tags["mended"] == "cat, no humans" and json.loads(as_json["mended"])["scene"] == "A cat."
    assert markdown["mended"] == "### Overview\nA **tabby cat**.\n\n---\n- **Fur:** brown"
