"""A second `teach` adds to the first, and loses none of it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import nes_hf
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.taught_names import Name
from nes_hf.teaching.adding import add_lessons

STORED = Path(__file__).parent / "stored" / "v1"
BASE = STORED / "candidates" / "checkpoint"


@pytest.fixture
def teach(tmp_path):
    def run(file, text, model=BASE, **options):
        (tmp_path / file).write_text(text, encoding="utf-8")
        taught = nes_hf.teach(tmp_path / "taught", model, terms=tmp_path / file, device="cpu", **options)
        return {name.name: name for name in taught.names}

    return run


def test_a_second_list_is_added_even_if_much_of_it_is_the_same(teach, tmp_path):
    teach("garden.txt", "wren,Birds,a small brown bird\nrobin\ntit")
    assert teach("park.txt", "wren\nrobin\nswan").keys() == {"wren", "robin", "tit", "swan"}
    known = teach("park.txt", "wren\ngoose", model=None)
    assert known.keys() == {"wren", "robin", "tit", "goose"} and known["wren"][1:] == ("bird", "a small brown bird")
    assert nes_hf.load_model(tmp_path / "taught").memory.lessons.names.names == list(known.values())
    assert teach("pets.txt", "pug", overwrite=True).keys() == {"pug"}


def test_a_stored_taught_model_is_added_to_and_another_base_is_refused(teach, tmp_path):
    shutil.copytree(STORED / "made" / "taught", tmp_path / "taught")
    with pytest.raises(nes_hf.NesError, match="taught from another model"):
        teach("birds.txt", "wren", model=STORED / "checkpoint")
    assert teach("birds.txt", "wren", model=None).keys() == {"bus", "beagle", "tabby", "pony", "wren"}
    assert len(nes_hf.load_model(tmp_path / "taught").memory.lessons.sentences.counts) == 3


def test_a_second_teach_at_once_is_refused(teach, monkeypatch):
    def interlope(model):
        with ThreadPoolExecutor() as pool, pytest.raises(nes_hf.NesError, match="Another run is writing"):
            pool.submit(teach, "cats.txt", "Manx").result()

    monkeypatch.setattr("nes_hf.teaching.run.write_card", interlope)
    assert teach("dogs.txt", "pug").keys() == {"pug"}


def test_photos_correct_their_own_lesson_and_the_earlier_correction_stays():
    model = nes_hf.load_model(STORED / "made" / "taught", device="cpu")
    earlier = model.memory.lessons
    new = [Lesson("birds", [Name("wren", "bird", "dog"), Name("swan", "bird", "bus")], {"A swan on the beach.": 1})]
    for photos in (None, earlier.names.vectors[:1]):
        lessons = add_lessons(model, new, photos)
        before, after = (
            dict(zip(each.names.names, each.names.hubness.tolist(), strict=True)) for each in (earlier, lessons)
        )
        assert any(before.values()) and before.items() <= after.items()
        assert earlier.sentences.hubness.any() and torch.equal(lessons.sentences.hubness[:3], earlier.sentences.hubness)
        assert (after[new[0].names[1]] > after[new[0].names[0]]) == (photos is not None)


def test_the_command_takes_a_column_and_says_what_it_understood(cli, tmp_path, caplog):
    caplog.set_level("INFO", "nes_hf")
    (file := tmp_path / "pets.csv").write_text("name,parent,English,Other\nMops,dog,pug,boxer\n")
    command = ["teach", "--terms", file, "--model", BASE, "--output", tmp_path / "taught"]
    assert "Mops (dog)" in cli(*command)[1]
    _, output, messages = cli(*command, "--column", "English")
    assert "Read 1 name from" in messages and "names: pug (dog)\n" in output
    assert "names: pug (dog), boxer (dog)\n" in cli(*command, "--column", "Other")[1]


def test_listed_names_take_the_place_of_those_found_in_sentences(cli, tmp_path):
    (tmp_path / "names.txt").write_text("tabby,cat")
    (tmp_path / "text.csv").write_text("id,line\n1,A striped quib on a bed.\n2,A striped quib on the grass.\n")
    files = ["--terms", tmp_path / "names.txt", "--captions", tmp_path / "text.csv", "--column", "line"]
    assert "1 names and 2 sentences" in cli("teach", *files, "--model", BASE, "--output", tmp_path / "taught")[1]


def test_lessons_move_to_a_model_with_the_same_encoder_with_their_correction(teach, tmp_path):
    old = nes_hf.load_model(STORED / "made" / "taught").memory.lessons
    assert teach("birds.txt", "wren", lessons_from=STORED / "made" / "taught").keys() >= {"beagle", "pony", "wren"}
    moved = nes_hf.load_model(tmp_path / "taught").memory.lessons
    assert moved.sentences.counts == old.sentences.counts and moved.names.names[:4] == old.names.names
    assert torch.equal(moved.sentences.hubness, old.sentences.hubness) and old.sentences.hubness.any()


def test_lessons_move_to_another_encoder_once(cli, checkpoint, photos, tmp_path):
    command = ["teach", "--lessons-from", STORED / "made" / "taught", "--output", tmp_path / "new", "--domain-only"]
    for _ in range(2):
        status, output, messages = cli(*command, "--model", checkpoint)
        assert status == 0 and "4 names and 3 sentences" in output and "--photos again" in messages
    model = nes_hf.load_model(tmp_path / "new")
    assert "beagle" in model.caption(photos[0])[0].caption and len(model.memory.lessons.given) == 2
    assert "was taught nothing" in cli("teach", "--lessons-from", BASE, "--output", tmp_path / "new")[2]
