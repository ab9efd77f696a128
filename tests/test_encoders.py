import json

import numpy as np
import open_clip
import pytest
import tiny
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

import nes_hf
from nes_hf.features.embedding import embed_captions
from nes_hf.features.folds import FoldHeads
from nes_hf.features.tower_outputs import cached_tower_outputs
from nes_hf.modeling.clip_encoder import ClipEncoder
from nes_hf.modeling.datastore import build_index
from nes_hf.modeling.parts import load_encoder
from nes_hf.modeling.photos import View

TEXTS = ["A dog.", "Two people, one of them holding an umbrella, wait for a bus!", "word " * 100]


def noise(width, height):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), dtype=np.uint8))


@pytest.mark.parametrize("name", ["RN50", "ViT-B/32"])
def test_open_clip_architectures_match_the_library(name, tmp_path, monkeypatch):
    architecture = name.replace("/", "-") + "-quickgelu"
    reference, _, transform = open_clip.create_model_and_transforms(architecture)
    save_file(reference.state_dict(), tmp_path / "weights.safetensors")
    monkeypatch.setattr(ClipEncoder, "_fetch", lambda self, file_name: tmp_path / "weights.safetensors")
    encoder, photos = load_encoder(name), [noise(301, 240), noise(100, 333)]
    pixels = torch.stack([transform(photo) for photo in photos])
    assert encoder.name == f"{architecture}:openai"
    assert_close(encoder.view(photos), pixels)
    with torch.no_grad():
        assert_close(encoder.embed_photos(pixels), reference.eval().encode_image(pixels, normalize=True))
        expected = reference.encode_text(open_clip.get_tokenizer(architecture)(TEXTS), normalize=True)
    assert_close(encoder.embed_texts(TEXTS), expected)
    assert_close(encoder.embed_texts(TEXTS[:2]), expected[:2])
    assert encoder.count_overlong(TEXTS) == 1
    rounded = encoder.place(torch.device("cpu"), "bfloat16")
    assert (rounded.embed_texts(TEXTS[:1]) @ expected[0]).item() > 0.99
    assert rounded.embed_photos(pixels[:1]).isfinite().all()


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_views_match_open_clip_at_any_size(mode):
    view = View(32, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4), mode)
    transform = open_clip.image_transform(32, False, view.mean, view.std, resize_mode=mode)
    for width, height in np.random.default_rng(0).integers(10, 150, (40, 2)).tolist():
        assert_close(view([noise(width, height)])[0], transform(noise(width, height)))


def test_a_local_open_clip_model_travels_in_the_checkpoint(flags, photos, tmp_path):
    config = {"embed_dim": 16, "vision_cfg": {"image_size": 16, "patch_size": 8, "layers": 1, "width": 64}}
    config["text_cfg"] = {"width": 16, "heads": 2, "layers": 1}
    (tmp_path / "clip").mkdir()
    (tmp_path / "clip" / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), tmp_path / "clip" / "open_clip_model.safetensors")
    trained = nes_hf.train(**flags | {"encoder": f"local-dir:{tmp_path / 'clip'}", "output_dir": tmp_path / "model"})
    before = nes_hf.load_model(trained).caption(photos)
    (tmp_path / "clip").rename(tmp_path / "gone")
    assert nes_hf.load_model(trained.rename(tmp_path / "moved")).caption(photos) == before


def test_real_clip_tells_colours_apart():
    try:
        encoder = load_encoder("ViT-B-32")
        encoder.check_reachable()
    except nes_hf.NesError as error:
        pytest.skip(f"OpenAI's weights cannot be downloaded: {str(error)[:80]}")
    colours = ["red", "green", "blue"]
    photos = encoder.embed_photos(encoder.view([Image.new("RGB", (64, 64), name) for name in colours]))
    assert (photos @ encoder.embed_texts([f"the colour {name}" for name in colours]).T).argmax(1).tolist() == [0, 1, 2]


def test_align_scales_held_out_pairs_to_the_papers_mean(world):
    encoder, images = load_encoder(str(world / "encoder")), [str(number) for number in range(1, 37)]
    tower_outputs = cached_tower_outputs(encoder, [world / "images" / f"{image}.png" for image in images])
    photos = FoldHeads.load(world / "encoder").project(tower_outputs, images)
    cosines = (photos * embed_captions(encoder, tiny.CAPTIONS[::3] * 3)).sum(-1)
    assert cosines.mean().item() * encoder.calibration.score_scale == pytest.approx(0.8, abs=1e-3)
    assert not torch.allclose(photos, encoder.project(tower_outputs), atol=1e-3)


def test_align_takes_a_convolutional_backbone_and_several_sets(cli, world, tmp_path):
    backbone = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1]))
    pairs = ["--captions", world / "captions.json", "--images", world / "images"] * 2
    parts = [
        "--vision",
        tiny.save(tmp_path / "resnet", backbone),
        "--text",
        world / "text",
        "--size",
        32,
        "--hidden",
        8,
    ]
    status, output, _ = cli(
        "align", *pairs, *parts, "--augment", 1, "--non-photos", 5, "--epochs", 2, "--output", tmp_path / "out"
    )
    assert status == 0 and json.loads(output)["pairs"] == 72


def test_captions_are_embedded_once(world, monkeypatch):
    encoder = load_encoder(str(world / "encoder"))
    first = embed_captions(encoder, ["a cat", "a dog and a cat", "a cat"])
    monkeypatch.setattr(encoder, "embed_texts", None)
    assert torch.equal(embed_captions(encoder, ["a dog and a cat", "a cat"]), first[1:])


@pytest.mark.parametrize(("kind", "least"), [("exact", 0.99), ("approximate", 0.95), ("compressed", 0.4)])
def test_indexes_find_what_exact_search_finds(kind, least):
    generator = torch.Generator().manual_seed(0)
    keys = torch.randn(100, 24, generator=generator).repeat(101, 1) + 0.5 * torch.randn(10_100, 24, generator=generator)
    keys = torch.nn.functional.normalize(keys)
    found = torch.from_numpy(build_index(keys, kind).search(keys[:200].numpy(), 30 if kind == "compressed" else 9)[1])
    exact = (keys[:200] @ keys.T).topk(9).indices
    assert (exact[:, :, None] == found[:, None]).any(-1).float().mean() >= least
