"""Checking captions that anyone wrote."""

import csv
import json
import random
import shutil

import pytest
import tiny

import nes_hf
from nes_hf.modeling.language import ENGLISH
from nes_hf.modeling.objects import OBJECT_NAMES, kind_of
from nes_hf.modeling.terms import TermList
from nes_hf.modeling.writer import Draft

NOUNS = ENGLISH.term_list(["shirt", "grass", "tennis", "court", "hand"]) | OBJECT_NAMES
COMMON = {"riding", "sits", "small", "wearing", "holds"}
BUS_PASSES = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="The toy encoder scores the cat's photo 0.53 for bus and 0.54 for cat, so the absent bus gets 0.96",
)


def find_claims(text, nouns, common, names=None):
    return ENGLISH.claims(text, nouns, names or TermList({}), common, kind_of)


def claims(text, names=None):
    return [(text[claim.start : claim.end], claim.noun) for claim in find_claims(text, NOUNS, COMMON, names)]


def test_claims_are_nouns_and_the_attributes_of_each():
    assert claims("A man riding skis.") == [("man", "man"), ("skis", "skis")]
    assert claims("A man is wearing a sleeveless red shirt.")[1:3] == [("sleeveless", "shirt"), ("red", "shirt")]
    assert claims("A black and white cat kisses a lemur.") == [
        *(("black", "cat"), ("white", "cat"), ("cat", "cat"), ("lemur", "lemur"))
    ]
    assert claims("The image shows two hot dogs. The bus is red.") == [
        ("hot dogs", "hot dog"),
        ("bus", "bus"),
        ("red", "bus"),
    ]
    assert claims("An orange cat and an orange.") == [("orange", "cat"), ("cat", "cat"), ("orange", "orange")]
    assert claims("A court with no small dogs.") == [("court", "court")]
    assert claims("A Boston terrier sits.", TermList({"Boston terrier": ["boston terrier"]})) == [
        ("Boston terrier",) * 2
    ]


@pytest.mark.parametrize("seed", range(20))
def test_claims_of_any_text_lie_apart_and_inside_their_sentences(seed):
    draw = random.Random(seed)
    words = ["a", "no", "red", "and", ",", ".", "İ", "dog", "hot", "lemur", "is", "riding", "-", "7", "orange", "\n"]
    found = find_claims("".join(draw.choice(words) + draw.choice(["", " ", " "]) for _ in range(40)), NOUNS, COMMON)
    assert all(claim.sentence[0] <= claim.start < claim.end <= claim.sentence[1] for claim in found)
    assert [edge for claim in found for edge in claim[:2]] == sorted(edge for claim in found for edge in claim[:2])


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


@pytest.fixture
def example(starter):
    from nes_hf.demo.page import EXAMPLE

    return Draft(*starter.memory.recall(starter.encode(**starter.processor(EXAMPLE))))


def test_the_starter_checks_nouns_and_colours(starter, example):
    texts = ["A brown cat.", "A purple cat.", "A cat and a giraffe."]
    texts.append("A cat looks at the camera. A giraffe is near a girl.")
    (checks,) = starter.judge.check([example], [texts])
    assert [check.row()["doubtful"] for check in checks] == [[], ["purple"], ["giraffe"], ["giraffe", "girl"]]


def test_only_unsure_claims_have_their_sentences_read(starter, example, monkeypatch):
    read, embed = [], starter.encoder.embed_texts
    monkeypatch.setattr(
        starter.encoder, "embed_texts", lambda texts, rough=False: read.extend(texts * rough) or embed(texts, rough)
    )
    ((sure, unsure),) = starter.judge.check([example], [["The cat.", "A cat. It is a cat with a scarf."]])
    assert sure.confidence > 0.9 and unsure.row()["doubtful"] == ["scarf"]
    assert read == ["It is a cat with a scarf.", "It is a cat with a ."]
