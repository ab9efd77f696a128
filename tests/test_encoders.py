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
from nes_hf.features.embedding import embed_captions, encode_photo_files
from nes_hf.features.folds import FoldHeads
from nes_hf.modeling.clip_encoder import ClipEncoder
from nes_hf.modeling.datastore import build_index
from nes_hf.modeling.hardware import Int8Linear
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
    tower_outputs = encode_photo_files(encoder, [world / "images" / f"{image}.png" for image in images])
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


def test_int8_stays_near_float32_and_has_a_cache_of_its_own(world, photos):
    encoder, cpu = load_encoder(str(world / "encoder")), torch.device("cpu")
    exact = encode_photo_files(encoder.place(cpu, "float32"), photos)
    rounded = encode_photo_files(encoder.place(cpu, "int8"), photos)
    assert 0 < (rounded - exact).norm() < 0.02 * exact.norm()
    assert_close(encoder.place(cpu, "float32").encode_pixels(encoder.view([Image.open(photos[0])])), exact[:1])
    with pytest.raises(nes_hf.NesError, match="int8 is for aligned and transformers encoders"):
        ClipEncoder("RN50").place(cpu, "int8")


@pytest.mark.parametrize("vnni", [True, False])
def test_int8_warns_on_a_cpu_without_the_instructions(world, monkeypatch, caplog, vnni):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": vnni}, raising=False)
    load_encoder(str(world / "encoder")).place(torch.device("cpu"), "int8")
    assert ("far slower" in caplog.text) != vnni


@pytest.mark.parametrize(("vnni", "bfloat16"), [(True, True), (True, False), (False, False)])
def test_fastest_is_int8_only_where_nothing_is_quicker(world, monkeypatch, vnni, bfloat16):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"avx512_vnni": vnni, "avx512_bf16": bfloat16}, raising=False
    )
    encoder, cpu = load_encoder(str(world / "encoder")), torch.device("cpu")
    assert encoder.place(cpu, "fastest").int8 == (vnni and not bfloat16)
    assert encoder.dtype == (torch.bfloat16 if bfloat16 else torch.float32)
    assert not encoder.place(cpu, "auto").int8 and not ClipEncoder("RN50").place(cpu, "fastest").int8


def test_int8_keeps_small_tokens_beside_a_huge_one():
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 24).requires_grad_(False), torch.randn(2, 5, 64)
    tokens[0, 0] *= 1000
    tokens[1, 1] = 0
    assert ((Int8Linear(layer)(tokens) - layer(tokens)).norm(dim=-1) < 0.03 * layer(tokens).norm(dim=-1)).all()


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
