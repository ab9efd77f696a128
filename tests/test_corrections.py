"""Learning from edited captions."""

import json
import shutil

import pytest
import tiny
from filelock import FileLock

import nes_hf
from nes_hf.captioning.edits import read_edits
from nes_hf.parsing.corrections import read_correction

EDITS = """
A dog on a beach.|Biscuit on a beach.|Biscuit|
A dog on a couch.|Biscuit sleeps on a couch.|Biscuit|
A dog on a couch.|biscuit on a couch|biscuit|
A dog on a couch.|My corgi, Biscuit, on the sofa|Biscuit|
A dog on a couch.|A corgi named Biscuit on a couch.|Biscuit|
A dog on a beach.|A photo of Biscuit on a beach.|Biscuit|
A dog on a beach.|BISCUIT ON A BEACH|Biscuit|
ohwx, A dog on a beach. dog, beach|ohwx, Biscuit on a beach. dog, beach|Biscuit|
A man with a dog.|A man with Biscuit.|Biscuit|
A cat.|Mr Whiskers sitting by the window.|Mr Whiskers|
A cat.|This is Luna.|Luna|
A wolf in the snow.|A husky in the snow.|a husky|wolf
A dog on a couch.|A wet corgi sleeping on a couch.|a corgi|
A backpack.|The Nimbus Pro 40L backpack on a rock.|a Nimbus Pro 40L backpack|
A boot.|A fancy boot.|a fancy boot|
A mug on a table.|My mug on a table.|my mug|
A valve.|XK-4471.|XK-4471|
A valve.|An XK-4471 valve.|an XK-4471 valve|
Sunglasses.|Pink sunglasses.|pink sunglasses|
A dog and a cat.|A dog.||cat
A dog on a beach.|A dog in Central Park.||beach
A dog on a couch.|A sleepy dog on a couch.||
A dog.|Two dogs.||
A dog on a beach.|a dog on a beach||
A dog on a beach.|Mr. Whiskers on a beach.|Mr. Whiskers|
A dog on a beach.|Biscuit's first day at the beach.|Biscuit|
Grass.|Biscuit on the grass.|Biscuit|
A dog on a beach.|A dog on a beach. Photo by Anna Smith.||
A dog on a beach.|A dog on a beach, July 2019.||
A dog on a beach.|Summer 2019: a dog on a beach.||
A dog on a beach.|Beautiful day at the beach with a dog.||
A dog on a beach.|Playing fetch on a beach.||dog
A dog.|TODO||
A dog.|???||
"""


@pytest.fixture(scope="module")
def memory():
    return nes_hf.load_model().memory


@pytest.mark.parametrize("old, new, phrase, denied", [line.split("|") for line in EDITS.strip().splitlines()])
def test_what_an_edit_teaches(memory, old, new, phrase, denied):
    found = read_correction(old, new, memory)
    assert (found.phrase, " ".join(found.denied)) == (phrase, denied)


@pytest.fixture
def album(world, tmp_path):
    """One dog twice, a horse and a bus."""
    (tmp_path / "album").mkdir()
    for number in (1, 13, 8, 12):
        shutil.copy(world / "images" / f"{number}.png", tmp_path / "album")
    return tmp_path / "album"


@pytest.fixture
def dog(cli, calibrated, album):
    """The caption of the first photo."""
    return json.loads(cli("caption", album / "1.png", "--model", calibrated)[1])["caption"]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.json", "parts", "metadata", "txt", "xmp"])
def test_photos_of_the_same_thing_follow_and_the_others_stay(cli, calibrated, album, dog, tmp_path, output):
    files = {"metadata": "metadata.jsonl", "txt": "1.txt", "xmp": "1.png.xmp"}
    where, flags = album, ["--format", output]
    if output not in files:
        where = tmp_path / output
        flags = ["--output", where, *["--format", "jsonl"] * (output == "parts")]
    if output == "parts":
        where.mkdir()
    edited = album / files[output] if output in files else where / "photos-00000.jsonl" if output == "parts" else where
    assert cli("caption", album, "--model", calibrated, *flags)[0] == 0
    teach = ("teach", "--corrections", where, "--model", calibrated, "--output", tmp_path / "taught")
    assert "No caption" in cli(*teach)[2]
    edit(edited, dog, "Biscuit at home.")
    status, said, _ = cli(*teach)
    assert status == 0 and "1.png shows Biscuit" in said
    assert cli("caption", album, "--model", tmp_path / "taught", *flags, "--refresh")[0] == 0
    assert [one.edited for one in read_edits(where).edited] == ["Biscuit at home."]
    before, after = (nes_hf.load_model(model).caption(sorted(album.glob("*.png"))) for model in teach[4::2])
    assert [old.caption == new.caption for old, new in zip(before, after, strict=True)] == [False, True, False, True]
    follower = edited.with_name(edited.name.replace("1.", "13.")) if output in ("txt", "xmp") else edited
    assert after[2].caption.startswith("Biscuit ") and after[2].caption in follower.read_text()


def test_what_was_taken_out_stays_out_and_corrections_add_up(cli, calibrated, album, dog, tmp_path):
    output, taught = tmp_path / "out.jsonl", tmp_path / "taught"
    cli("caption", album, "--model", calibrated, "--output", output)
    edit(output, dog, "A dog.")
    assert str(nes_hf.teach(taught, calibrated, corrections=output).learned[0]) == "1.png shows no grass."
    cli("caption", album, "--model", taught, "--output", output, "--overwrite")
    rows = {row["file_name"]: row["caption"] for row in map(json.loads, output.read_text().splitlines())}
    assert "grass" not in rows["13.png"] and "street" in rows["8.png"]
    edit(output, rows["8.png"], "Juno.")
    assert nes_hf.teach(taught, corrections=output).examples == 2
    assert "grass" in nes_hf.load_model(taught).caption(album / "13.png", require="grass")[0].caption


def test_an_output_that_moved_with_its_photos_and_a_photo_that_changed(cli, calibrated, album, dog, tmp_path):
    cli("caption", album, "--model", calibrated, "--output", album / "out.jsonl")
    edit(album / "out.jsonl", dog, "Biscuit.")
    moved = album.rename(tmp_path / "moved")
    assert [one.photo.photo.resolve() for one in read_edits(moved / "out.jsonl").edited] == [moved / "1.png"]
    tiny.photo("cat", "beach").save(moved / "1.png")
    with pytest.raises(nes_hf.NesError, match="moved or changed"):
        read_edits(moved / "out.jsonl")


def test_a_correction_can_be_mended_from_another_place_and_taken_back(cli, calibrated, album, dog, tmp_path):
    cli("caption", album, "--model", calibrated, "--output", album / "out.jsonl")
    edit(album / "out.jsonl", dog, "Bisquit.")
    nes_hf.teach(taught := tmp_path / "taught", calibrated, corrections=album / "out.jsonl")
    output = album.rename(tmp_path / "moved") / "out.jsonl"
    edit(output, "Bisquit.", "Biscuit.")
    assert [name.name for name in nes_hf.teach(taught, corrections=output).names] == ["Biscuit"]
    edit(output, "Biscuit.", dog)
    assert nes_hf.teach(taught, corrections=output).names == []
    assert nes_hf.load_model(taught).caption(output.with_name("1.png"))[0].caption == dog


def test_a_look_alike_loses_the_name_and_a_listed_name_keeps_its_words(cli, calibrated, album, dog, photos, tmp_path):
    (names := tmp_path / "names.txt").write_text("horse,bus")
    output, taught = tmp_path / "out.jsonl", tmp_path / "taught"
    cli("caption", album, "--model", calibrated, "--output", output)
    edit(output, dog, "Biscuit.")
    nes_hf.teach(taught, calibrated, terms=names, corrections=output)
    cli("caption", album, "--model", taught, "--output", output, "--refresh")
    rows = {row["file_name"]: row["caption"] for row in map(json.loads, output.read_text().splitlines())}
    edit(output, rows["13.png"], "A dog on the grass.")
    edit(output, rows["12.png"], "A horse on the beach.")
    assert nes_hf.teach(taught, corrections=output).own_names == ["Biscuit"]
    first, twin, horse = nes_hf.load_model(taught).caption([album / "1.png", album / "13.png", photos[6]])
    assert "Biscuit" in first.caption and "Biscuit" not in twin.caption and horse.taught_names[0]["name"] == "horse"


def test_an_output_that_is_being_written_is_left_alone(cli, calibrated, album, tmp_path):
    cli("caption", album, "--model", calibrated, "--output", output := tmp_path / "out.jsonl")
    with FileLock(tmp_path / ".out.jsonl.lock"), pytest.raises(nes_hf.NesError, match="Another run"):
        read_edits(output)


def test_the_photos_of_a_shard(cli, calibrated, album, dog, tmp_path):
    shard = shutil.make_archive(tmp_path / "shard", "tar", album, "1.png")
    cli("caption", shard, "--model", calibrated, "--output", tmp_path / "out.jsonl")
    edit(tmp_path / "out.jsonl", dog, "Biscuit.")
    assert [one.photo.photo for one in read_edits(tmp_path / "out.jsonl").edited] == [(album / "1.png").read_bytes()]


def test_a_file_that_nes_hf_did_not_write_is_refused(cli, tmp_path):
    (tmp_path / "mine.csv").write_text("file_name,caption\n1.png,Biscuit.\n")
    status, _, message = cli("teach", "--corrections", tmp_path / "mine.csv", "--output", tmp_path / "taught")
    assert status == 2 and "no record" in message and not list(tmp_path.glob(".*ledger"))
