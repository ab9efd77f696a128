import json
import shutil

import datasets
import numpy as np
import pytest
import tiny
import torch
from PIL import Image

import nes_hf
from nes_hf.data.prepared import PreparedData
from nes_hf.features.embedding import embed_captions
from nes_hf.preparation.diffusion import Diffuser
from nes_hf.training.arguments import merge_settings, split_settings
from nes_hf.training.examples import Preparer
from nes_hf.training.images import load_images

DRAWING = {"size": 32, "steps": 2, "shard_size": 10, "keep_images": True}


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return tiny.write_diffusion(tmp_path_factory.mktemp("generator"))


@pytest.fixture(scope="module")
def draw(world, checkpoint, generator):
    return lambda output, **more: nes_hf.synthesize(
        world / "captions.txt", output, generator, model=checkpoint, **DRAWING | more
    )


@pytest.fixture(scope="module")
def drawn(draw, tmp_path_factory):
    draw(folder := tmp_path_factory.mktemp("drawn"))
    return folder


def assert_same_rows(folder, other):
    ours, theirs = (PreparedData.open(path, "synthetic images").read().to_pydict() for path in (folder, other))
    assert ours["caption"] == tiny.CAPTIONS and ours["seed"] == theirs["seed"]
    np.testing.assert_allclose(ours["features"], theirs["features"], atol=0.02)
    assert np.ptp(ours["features"], axis=0).max() > 0.04, "the images must differ for the comparison to mean anything"


def test_synthesize_train_and_caption(drawn, flags, photos, tmp_path):
    rows = datasets.load_dataset(str(drawn), split="train", cache_dir=str(tmp_path / "cache"))
    assert len(rows) == 36 and rows[0]["image"].size == (32, 32)
    assert next(iter(datasets.load_dataset(str(drawn), split="train", streaming=True)))["caption"] == tiny.CAPTIONS[0]
    assert {path.name for path in (drawn / "summary").iterdir()} == {
        "summary.json",
        "histogram.png",
        "best_and_worst.jpg",
    }
    trained = nes_hf.train(
        "coco", **flags | {"captions": drawn, "score_threshold": 0.0, "output_dir": tmp_path / "model"}
    )
    assert len(nes_hf.load_model(trained).caption(photos)) == 12


def test_a_stopped_run_does_only_what_is_missing(draw, drawn, tmp_path):
    assert draw(tmp_path, max_shards=2, batch_size=3)["shards_left"] == 2
    (tmp_path / ".train-00002-of-00004.parquet.draft").write_bytes(b"cut short")
    written = (tmp_path / "train-00000-of-00004.parquet").stat().st_mtime_ns
    assert draw(tmp_path)["shards_left"] == 0
    assert (tmp_path / "train-00000-of-00004.parquet").stat().st_mtime_ns == written
    assert_same_rows(tmp_path, drawn)
    with pytest.raises(nes_hf.NesError, match="other settings: steps"):
        draw(tmp_path, steps=3)


def test_two_processes_give_the_rows_of_one(world, checkpoint, generator, drawn, tmp_path, two_processes):
    sizes = ["--size", 32, "--steps", 2, "--shard-size", 10, "--keep-images", "--max-shards", 2]  # of four
    two_processes(
        "synthesize.py",
        "--captions",
        world / "captions.txt",
        "--generator",
        generator,
        "--model",
        checkpoint,
        "--output",
        tmp_path,
        *sizes,
    )
    assert_same_rows(tmp_path, drawn)


def test_out_of_memory_halves_the_batch_and_blanked_images_are_recorded(draw, tmp_path, monkeypatch):
    def fussy(self, prompts, seeds):
        if len(prompts) > 2:
            raise torch.OutOfMemoryError
        return [(Image.new("RGB", (32, 32), "black" if "cat" in text else "red"), "dog" in text) for text in prompts]

    monkeypatch.setattr(Diffuser, "_draw_batch", fussy)
    summary = draw(tmp_path)
    assert (summary["images"], summary["blanked"]) == (36, 18)


@pytest.mark.parametrize("drop", [False, True])
def test_captions_with_no_usable_image_train_from_noised_text(model, checkpoint, flags, photos, tmp_path, drop):
    (tmp_path / "own").mkdir()
    shutil.copy(photos[0], tmp_path / "own" / "0.png")
    shutil.copy(photos[3], tmp_path / "own" / "9.png")
    Image.new("RGB", (32, 32)).save(tmp_path / "own" / "1.png")
    rows = [{"file_name": f"{number}.png", "caption": tiny.CAPTIONS[number]} for number in (0, 1, 9)]
    (tmp_path / "own" / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    nes_hf.synthesize(None, tmp_path / "embedded", images=tmp_path / "own", model=checkpoint)
    run = {
        "synthetic": tmp_path / "embedded",
        "drop_filtered": drop,
        "fusion": "image",
        "noise": "estimated",
        "output_dir": tmp_path,
    }
    _, arguments = split_settings(merge_settings(None, flags | run))
    examples = Preparer(model, arguments, load_images(arguments, model.parts), tiny.CAPTIONS)(
        tiny.CAPTIONS[:3], [None] * 3
    )
    assert examples.noised.tolist() == [False, True] + [True] * (not drop)
    torch.testing.assert_close(
        examples.features[0].float(), model.encode(**model.processor(photos[0]))[0].vector, atol=2e-3, rtol=0
    )
    assert torch.equal(examples.features[-1], embed_captions(model.encoder, tiny.CAPTIONS[2:3])[0])


def test_counterfactuals_from_synthetic_images_and_by_inpainting(world, drawn, checkpoint, generator, tmp_path):
    detector = tiny.write_detr(tmp_path / "detr", "dog")
    assert nes_hf.build_counterfactuals(drawn, tmp_path / "a", model=checkpoint, detector=detector)["rows"] == 9
    inpainting = {
        "inpainter": generator,
        "inpaint_size": 32,
        "inpaint_steps": 2,
        "instances": world / "instances.json",
        "limit": 1,
    }
    nes_hf.build_counterfactuals(world / "captions.json", tmp_path / "b", world / "images", checkpoint, **inpainting)
    row = datasets.load_dataset(str(tmp_path / "b"), split="train", cache_dir=str(tmp_path / "cache"))[0]
    changed = (np.asarray(row["image"]) != np.asarray(row["masked_image"])).any(-1)
    assert changed.sum() == changed[8:28, 8:32].sum() > 400 and row["masked_image"].crop(tiny.BOX).getbbox()


def test_stable_diffusion_draws_a_picture():
    if not torch.cuda.is_available():
        pytest.skip("Stable Diffusion needs a GPU")
    try:
        diffuser = Diffuser("stable-diffusion-v1-5/stable-diffusion-v1-5")
    except nes_hf.NesError:
        pytest.skip("Stable Diffusion cannot be downloaded")
    ((image, blanked),) = diffuser.draw(["A red bus."], [0])
    assert not blanked and np.asarray(image).std() > 20


@pytest.mark.parametrize("recipe", ["syntic", "icsd"])
def test_the_baselines_on_synthetic_images(drawn, flags, photos, tmp_path, monkeypatch, recipe):
    seen, prepare = [], Preparer.__call__
    monkeypatch.setattr(Preparer, "__call__", lambda *arguments: seen.append(prepare(*arguments)) or seen[-1])
    model = nes_hf.load_model(nes_hf.train(f"baselines/{recipe}", **flags, synthetic=drawn, output_dir=tmp_path))
    images = torch.tensor(PreparedData.open(drawn, "synthetic images").read(["features"])["features"].to_pylist())
    expected = model.memory.project_onto_datastore(images) if recipe == "syntic" else images
    torch.testing.assert_close(seen[0].features.float(), expected, atol=5e-3, rtol=0)
    assert len(model.caption(photos[:2])) == 2
