"""transformers' dual encoders, what is fitted for them, and the gap between their photos and texts."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close

import nes_hf
from nes_hf.features.embedding import embed_captions
from nes_hf.modeling.clip_encoder import CLIP
from nes_hf.modeling.encoders import Moments, calibration_from_logits
from nes_hf.modeling.modality_gap import match_moments, project_onto_captions
from nes_hf.modeling.parts import load_encoder
from nes_hf.preparation.fitting import fit_ridge, noise_level, with_match_cosine

TEXTS = ["A Dog.", "The cat is near one bus on the beach.", "dog " * 100]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return tiny.write_dual_encoder(tmp_path_factory.mktemp("siglip"), "siglip")


@pytest.fixture(scope="module")
def fitted(world, siglip, tmp_path_factory):
    options = {"photos": world / "images", "sentence_encoder": str(world / "text"), "precision": "float32"}
    nes_hf.fit_encoder(siglip, world / "captions.txt", folder := tmp_path_factory.mktemp("fitted"), **options)
    return folder


@pytest.mark.parametrize("kind", ["clip", "siglip", "siglip2", "other"])
def test_each_tower_matches_the_whole_model(tmp_path, kind):
    name = tiny.write_dual_encoder(tmp_path, kind)
    encoder, photos = (
        load_encoder(name),
        [tiny.photo("dog", "grass").resize((40, 40)), tiny.photo("bus", "beach").resize((40, 40))],
    )
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(photos, return_tensors="pt")
    tokens = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=48, return_tensors="pt")
    text = {"input_ids": tokens["input_ids"]} | (
        {} if "siglip" in kind else {"attention_mask": tokens["attention_mask"]}
    )
    with torch.no_grad():
        whole = model(**pixels, **text)
    assert_close(encoder.embed_photos(encoder.view(photos)), whole.image_embeds, atol=5e-3, rtol=0)
    assert kind == "other" or not any("text" in name for name in encoder.tower("photo").state_dict())
    assert_close(encoder.embed_texts(TEXTS), whole.text_embeds)
    assert_close(encoder.embed_texts(TEXTS[:1]), whole.text_embeds[:1])
    assert (encoder.width, encoder.count_overlong(TEXTS)) == (whole.text_embeds.shape[1], 1)


def test_a_model_with_one_tower_is_refused(world):
    with pytest.raises(nes_hf.NesError, match=r"vit model.*nes-hf align"):
        load_encoder(str(world / "vision"))


def test_the_logits_give_clips_published_figures_and_siglips_own(siglip):
    assert asdict(calibration_from_logits(torch.tensor(100.0).log().item(), None, 512)) == pytest.approx(asdict(CLIP))
    ours = load_encoder(siglip).calibration
    assert (ours.temperature, ours.score_scale, ours.entity_threshold) == pytest.approx(
        (0.01, 0.8 / 0.15, 0.09), rel=1e-4
    )


@pytest.mark.parametrize("found", [0.5, 0.9])
def test_the_noise_level_loses_as_many_captions_as_it_should(found):
    generator = torch.Generator().manual_seed(1)
    vectors = normalize(torch.randn(800, 48, generator=generator) + 1, dim=-1)
    noised = vectors + noise_level(vectors, found) * torch.randn(vectors.shape, generator=generator)
    assert ((noised @ vectors.T).argmax(1) == torch.arange(800)).float().mean() == pytest.approx(found, abs=0.05)


def test_photos_move_the_threshold_with_the_true_pairs_cosine():
    moved = with_match_cosine(CLIP, 0.25)
    assert (moved.score_scale, moved.entity_threshold) == pytest.approx((3.2, 0.13))


def test_the_ridge_map_reports_a_held_out_cosine():
    generator = torch.Generator().manual_seed(0)
    features = 3 + torch.randn(400, 200, generator=generator) * torch.linspace(0.1, 5, 200)
    targets = normalize(features @ torch.randn(200, 64, generator=generator), dim=-1)
    weights, cosine = fit_ridge(features, targets)
    assert cosine > 0.98 and (normalize(features @ weights[:-1] + weights[-1], dim=-1) * targets).sum(-1).min() > 0.98
    assert abs(fit_ridge(features, normalize(torch.randn(400, 64, generator=generator), dim=-1))[1]) < 0.1


def test_only_long_corpora_on_a_cpu_take_the_quick_tower(fitted):
    encoder = load_encoder(str(fitted))
    quick, true = (
        encoder.quick_text_tower.embed_texts(tiny.CAPTIONS, CPU).half(),
        encoder.embed_texts(tiny.CAPTIONS).half(),
    )
    assert not torch.equal(quick, true) and (quick.float() * true).sum(-1).mean() > 0.95
    assert_close(embed_captions(encoder, tiny.CAPTIONS * 30)[:36], quick)
    assert_close(embed_captions(encoder, tiny.CAPTIONS * 30, exact=True)[:36], true)
    assert_close(embed_captions(encoder, tiny.CAPTIONS), true)
    encoder.device = torch.device("cuda")
    assert encoder.quick_tower_for(10**6) is None


def test_training_calibrates_a_plain_encoder_and_the_checkpoint_keeps_that(flags, siglip, photos, tmp_path):
    local = shutil.copytree(siglip, tmp_path / "siglip")
    trained = nes_hf.train(**flags | {"encoder": local, "output_dir": tmp_path / "model"})
    model, plain = nes_hf.load_model(trained), load_encoder(siglip).calibration
    assert model.encoder.fitted_on == {"captions": 36, "photos": 0} and model.config.encoder_kinds == {
        "encoder": "transformers"
    }
    assert (
        model.memory.calibration.temperature == plain.temperature
        and model.memory.calibration.input_noise != plain.input_noise
    )
    before = model.caption(photos)
    assert list(model.encoder._towers) == ["photo"]
    shutil.rmtree(local)
    assert nes_hf.load_model(nes_hf.export(tmp_path / "moved", trained)).caption(photos) == before


REMOTE = """
import sys
sys.modules.update(dict.fromkeys(["nes_hf", "spacy", "open_clip"]))
from transformers import pipeline
print(repr(pipeline("image-to-text", model=sys.argv[1], trust_remote_code=True)(sys.argv[2])[0]["generated_text"]))
"""


def test_a_fitted_encoder_travels_with_a_checkpoint(cli, world, flags, fitted, photos, tmp_path):
    run = {"encoder": fitted, "text_tower": "quick", "modality_gap": "moments", "output_dir": tmp_path / "model"}
    model, source = nes_hf.load_model(nes_hf.train(**flags | run)), load_encoder(str(fitted))
    assert model.memory.calibration == source.calibration and model.encoder.fitted_on == {"captions": 36, "photos": 36}
    assert_close(
        model.datastore.features_of(torch.arange(36)),
        source.quick_text_tower.embed_texts(tiny.CAPTIONS, CPU),
        atol=2e-3,
        rtol=0,
    )
    command = ["index", "--captions", world / "captions.txt", "--model", tmp_path / "model", "--text-tower", "exact"]
    assert cli(*command, "--precision", "float32", "--output", tmp_path / "store")[0] == 0
    exact = nes_hf.load_model(tmp_path / "model", tmp_path / "store").datastore.features_of(torch.arange(36))
    assert_close(exact, source.embed_texts(tiny.CAPTIONS), atol=2e-3, rtol=0)
    done = subprocess.run([sys.executable, "-c", REMOTE, tmp_path / "model", photos[0]], capture_output=True, text=True)
    assert done.stdout.strip() == repr(model.caption(photos[0])[0].caption), done.stderr[-3000:]


def test_fit_encoder_names_what_it_cannot_do(cli, world, siglip, tmp_path):
    (tmp_path / "few.txt").write_text("A dog.\nA cat.")
    command = ["fit-encoder", "--output", tmp_path / "out", "--sentence-encoder", world / "text", "--encoder"]
    assert "there are 2" in cli(*command, siglip, "--captions", tmp_path / "few.txt")[2]
    assert "aligned encoder" in cli(*command, world / "encoder", "--captions", world / "captions.txt")[2]
    assert "has 0 photos" in cli(*command, siglip, "--captions", world / "captions.txt", "--photos", tmp_path)[2]
    assert json.loads(cli(*command, siglip, "--captions", world / "captions.txt")[1])["photos"] == 0


def test_the_two_ways_across_the_gap_by_hand():
    projected = project_onto_captions(torch.tensor([0.5, 0.5 - 0.1 * torch.tensor(3.0).log()]), torch.eye(2), 0.1)
    assert_close(projected, normalize(torch.tensor([0.75, 0.25]), dim=0))
    moments = Moments(*torch.tensor([[1.0, 1], [2, 4], [1, 0], [1, 8]]))
    assert_close(match_moments(torch.tensor([5.0, 3]), moments), torch.tensor([0.6, 0.8]))


def test_closing_the_gap_changes_only_what_the_mapper_reads(model, photos):
    encoded = model.encode(**model.processor(photos[0]))
    (plain,) = model.memory.recall(encoded)
    model.config.change(modality_gap="projection", projected_captions=1)
    (moved,) = model.memory.recall(encoded)
    assert_close(model.writer.condition([moved])["features"], model.datastore.features_of(torch.tensor(plain.rows[:1])))
    assert torch.equal(moved.photo.vector, plain.photo.vector) and moved.kept == plain.kept
    model.config.change(modality_gap="moments")
    with pytest.raises(nes_hf.NesError, match="fit-encoder --photos"):
        model.memory.recall(encoded)


def test_real_siglip_knows_a_cat():
    try:
        encoder = load_encoder("google/siglip-base-patch16-224")
        encoder.check_reachable()
    except nes_hf.NesError as error:
        pytest.skip(f"SigLIP cannot be downloaded: {str(error)[:80]}")
    photo = Image.open(Path(__file__).parent.parent / "docs" / "images" / "cat.jpg")
    cat, dog = (
        encoder.embed_texts(["A close-up of a tabby cat.", "A dog in a park."])
        @ encoder.embed_photos(encoder.view([photo]))[0]
    )
    assert cat * encoder.calibration.score_scale > 0.6 and dog < encoder.calibration.entity_threshold
