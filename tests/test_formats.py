"""What a release has saved, every later one must open. Add to `stored/`; never change what is there."""

import json
import shutil
from pathlib import Path

import pytest

import nes_hf
from nes_hf.counterfactual.cases import stored_rows
from nes_hf.data.prepared import PreparedData
from nes_hf.modeling.storage import replacing

STORED = Path(__file__).parent / "stored" / "v1"


@pytest.fixture(scope="module")
def expected():
    return json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("datastore", [None, "datastore"])
def test_a_stored_checkpoint_and_datastore_give_their_captions(expected, datastore):
    model = nes_hf.load_model(STORED / "checkpoint", datastore and STORED / datastore, "cpu")
    (ours,), theirs = model.caption(STORED / "photo.png"), expected[datastore or "checkpoint"]
    assert (ours.caption, ours.entities, ours.retrieved_captions) == (
        theirs["caption"],
        theirs["entities"],
        theirs["retrieved_captions"],
    )
    assert ours.entity_scores == pytest.approx(theirs["entity_scores"], abs=1e-3)


@pytest.fixture(scope="module")
def chooser():
    return nes_hf.load_model(STORED / "candidates" / "checkpoint", device="cpu")


@pytest.mark.parametrize("photo", sorted(path.name for path in (STORED / "candidates" / "photos").iterdir()))
@pytest.mark.parametrize(("case", "options"), [("default", {}), ("forbid dog", {"forbid": "dog"})])
def test_a_stored_checkpoint_chooses_among_candidates_as_it_did(chooser, case, options, photo, request):
    if photo == "black.png":
        reason = 'The stored captions name animals that are not there; since 0.2.0 this is "A blank image."'
        request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason))
    stored = json.loads((STORED / "candidates" / "expected.json").read_text())[case][photo]
    (ours,) = chooser.describe_photos([STORED / "candidates" / "photos" / photo], num_return_sequences=2, **options)
    for description, row in zip(ours, stored, strict=True):
        for name, value in row.items():
            exact = isinstance(value, str | list)
            assert getattr(description, name) == (value if exact else pytest.approx(value, abs=2e-3)), name


def test_a_stored_checkpoint_calls_a_black_image_blank(chooser):
    assert chooser.caption(STORED / "candidates" / "photos" / "black.png")[0].caption == "A blank image."


def test_stored_prepared_data_opens_and_trains(expected, tmp_path):
    scores = PreparedData.open(STORED / "synthetic", "synthetic images").read()["clip_score"].to_pylist()
    assert scores == pytest.approx(expected["synthetic"])
    assert [
        row["counterfactual_caption"] for shard in stored_rows(STORED / "counterfactuals") for row in shard
    ] == expected["counterfactuals"]
    for flag, name in (("captions", "synthetic"), ("counterfactuals", "counterfactuals")):
        trained = nes_hf.train(
            model=STORED / "checkpoint", output_dir=tmp_path / name, max_steps=1, **{flag: STORED / name}
        )
        assert len(nes_hf.load_model(trained).parts.history["stages"]) == 2


@pytest.mark.parametrize("name", ["checkpoint/manifest.json", "checkpoint/config.json", "datastore/manifest.json"])
def test_a_newer_format_is_refused(tmp_path, name):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(json.dumps(json.loads((tmp_path / name).read_text()) | {"format_version": 2}))
    with pytest.raises(nes_hf.NesError, match="format version 2"):
        nes_hf.load_model(tmp_path / "checkpoint", tmp_path / "datastore")


@pytest.mark.parametrize(
    "name",
    [
        "checkpoint/model.safetensors",
        "checkpoint/encoder/head.safetensors",
        "datastore/index.faiss",
        "datastore/captions.jsonl",
    ],
)
def test_one_changed_byte_is_refused(tmp_path, name):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    data = bytearray((tmp_path / name).read_bytes())
    data[-9] ^= 1
    (tmp_path / name).write_bytes(data)
    with pytest.raises(nes_hf.NesError, match=f"{Path(name).name} is missing or damaged"):
        nes_hf.load_model(tmp_path / "checkpoint", tmp_path / "datastore")


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "old").touch()
    with pytest.raises(OSError), replacing(tmp_path / "store") as draft:
        draft.mkdir()
        (draft / "new").touch()
        raise OSError
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["old", "store"]


def test_a_stored_taught_model_datastore_and_prepared_data_open_whole():
    made = STORED / "made"
    expected = json.loads((made / "expected.json").read_text())
    taught = nes_hf.load_model(made / "taught", device="cpu")
    lessons = taught.memory.lessons
    assert list(map(list, lessons.names.names)) == expected["names"]
    assert lessons.sentences.counts == expected["sentences"]
    assert lessons.names.hubness.tolist() == pytest.approx(expected["name_hubness"])
    assert "beagle" in taught.caption(STORED / "photo.png")[0].caption

    model = nes_hf.load_model(STORED / "candidates" / "checkpoint", made / "datastore", "cpu")
    assert len(model.datastore) == expected["datastore_captions"] and model.datastore.hubness is not None
    assert model.caption(STORED / "photo.png")[0].retrieved_captions == expected["retrieved_captions"]

    synthetic = PreparedData.open(made / "synthetic", "synthetic images").read(["caption", "clip_score"])
    assert synthetic.to_pylist() == expected["synthetic"]
    rows = [row for shard in stored_rows(made / "counterfactuals") for row in shard]
    assert [row["counterfactual_caption"] for row in rows] == expected["counterfactuals"]


def test_stored_examples_and_corrections_open_and_outlast_training(world, tmp_path):
    stored = STORED / "made" / "taught_by_example"
    trained = nes_hf.train(model=stored, captions=world / "captions.txt", output_dir=tmp_path, max_steps=1)
    for folder in (stored, trained):
        model = nes_hf.load_model(folder, device="cpu")
        assert [(one.name, one.phrase) for one in model.memory.lessons.examples.rows] == [
            ("Juno", "Juno"),
            ("Biscuit", ""),
        ]
        assert model.caption(STORED / "photo.png")[0].caption.startswith("Biscuit ")
