"""Teaching by example. The toy photos 1, 13 and 25 are of one dog on the grass, and 4 to 6 of a cat."""

import shutil
import unicodedata
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageOps
from torch.nn.functional import normalize

import nes_hf
from nes_hf.modeling.configuration_nes import LessonSettings
from nes_hf.modeling.examples import Example, Examples
from nes_hf.modeling.taught_names import NameTerms

PICTURES = Path(__file__).parent / "pictures"


@pytest.fixture
def teach(cli, calibrated, world, tmp_path):
    def run(photos, *more, output="taught", status=0):
        for name, numbers in photos.items():
            (tmp_path / "examples" / name).mkdir(parents=True, exist_ok=True)
            for number in numbers:
                shutil.copy(world / "images" / f"{number}.png", tmp_path / "examples" / name)
        flags = ("--examples", tmp_path / "examples", "--model", calibrated, "--output", tmp_path / output)
        found, *said = cli("teach", *flags, *more)
        assert found == status, said
        return "".join(said)

    return run


def captions(model, photos):
    return [one.caption for one in nes_hf.load_model(model).caption(photos)]


def test_a_name_is_said_of_its_thing_alone(teach, calibrated, photos, tmp_path):
    assert "2 names, 5 examples" in teach({"Biscuit": [13, 25], "Mr_Whiskers": [16, 17, 18]})
    before, after = captions(calibrated, photos), captions(tmp_path / "taught", photos)
    assert after[0].startswith("Biscuit ") and all(text.startswith("Mr Whiskers ") for text in after[3:6])
    assert after[6:] == before[6:]
    saved = b"".join(path.read_bytes() for path in (tmp_path / "taught").rglob("*") if path.is_file())
    assert b"IHDR" not in saved and b"13.png" not in saved and str(tmp_path).encode() not in saved


def test_teaching_again_replaces_the_folders_lesson_and_keeps_the_others(teach, cli, calibrated, photos, tmp_path):
    (names := tmp_path / "names.txt").write_text("Shire,dog,horse\nBiscuit,dog")
    teach({"Biscuit": [13]}, "--terms", names)
    (tmp_path / "examples" / "Biscuit").rename(tmp_path / "examples" / "Pepper")
    teach({})
    assert (
        cli("teach", "--lessons-from", tmp_path / "taught", "--model", calibrated, "--output", tmp_path / "b")[0] == 0
    )
    for model in ("taught", "b"):
        dog, horse = captions(tmp_path / model, photos[::6])
        assert dog.startswith("Pepper ") and "Shire" in horse


def test_folders_as_users_keep_them(teach, world, tmp_path):
    teach({unicodedata.normalize("NFD", "Zoë"): [13], "ZOË/2024": [25, 7], "Shire": [19, 7], ".hidden": [4]})
    (tmp_path / "examples" / "Shire" / "cut.jpg").write_bytes(b"\xff\xd8")
    shutil.copy(world / "images" / "4.png", tmp_path / "examples")
    said = teach({})
    assert all(words in said for words in ("2 names, 3 examples", "cut.jpg", "4.png", "several names"))


def test_refusals(teach, tmp_path):
    assert "is no folder" in teach({}, status=2)
    assert "no folders of photos" in teach({"Biscuit": [], "": [1]}, status=2)
    (tmp_path / "examples" / "Biscuit" / "cut.jpg").write_bytes(b"\xff\xd8")
    assert "No photo of Biscuit" in teach({}, status=2) and not (tmp_path / "taught" / "config.json").exists()
    assert "holds only further folders: Juno, Rex" in teach({"Dogs/Rex": [1], "Dogs/Juno": [2]}, status=2)
    assert "read as one name" in teach({"C#": [1], "C++": [2]}, status=2)


@pytest.mark.parametrize("seed", range(5))
def test_likeness_is_1_for_an_example_and_never_above(seed):
    vectors = normalize(torch.randn(9, 6, generator=torch.Generator().manual_seed(seed)) + 1, dim=-1)
    examples = Examples([Example(vector, "", "a") for vector in vectors[:4]], vectors.mean(0) if seed % 2 else None)
    likeness = examples.likeness(vectors, range(4), LessonSettings())
    assert likeness[:4].tolist() == pytest.approx([1] * 4, abs=1e-5) and (likeness[4:] < 1).all()


def test_a_biscuit_is_not_biscuit():
    terms = NameTerms(["Biscuit", "pug"], {"Biscuit"})
    assert terms.find("Biscuits and a biscuit for the pugs.") == ["pug"] and terms.find("Biscuit.") == ["Biscuit"]


def test_the_starter_tells_particular_things_from_kinds(starter, tmp_path):
    shown = {"Biscuit": "cat", "Nimbus coffee cup": "coffee", "horse": "horse", "Anna": "astronaut"}
    shown |= {"Mr Buzz": "bee", "Bramble": "brushes"}
    for name, picture in shown.items():
        (tmp_path / "examples" / name).mkdir(parents=True)
        ImageOps.mirror(Image.open(PICTURES / f"{picture}.jpg")).save(tmp_path / "examples" / name / "1.jpg")
    nes_hf.teach(tmp_path / "taught", examples=tmp_path / "examples")
    model = nes_hf.load_model(tmp_path / "taught")
    own = model.memory.taught_names.own
    assert {name: one.phrase for name, one in own.items()} == {
        "Biscuit": "Biscuit",
        "Nimbus coffee cup": "a Nimbus coffee cup",
        "Anna": "Anna",
        "Bramble": "Bramble",
        "Mr Buzz": "Mr Buzz",
    }
    assert [name for name in own if own[name].is_person] == ["Anna"]
    photos = [PICTURES / f"{name}.jpg" for name in ("cat", "coffee", "dogs", "photographer")]
    cat, cup, *others = (one.caption for one in model.caption(photos))
    assert cat.startswith("Biscuit") and "cat" not in cat and cup.startswith("A Nimbus coffee cup")
    assert others == [one.caption for one in starter.caption(photos[2:])]
