"""The shipped model, with its real weights."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tiny
from huggingface_hub import ModelCard
from PIL import Image, ImageDraw

import nes_hf
from nes_hf.hub.loading import _PACKAGED, locate
from nes_hf.modeling.datastore import text_mark
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.parts import ALIGNED_STARTER, EARLIER_ENCODERS, load_encoder
from nes_hf.modeling.terms import words_of
from nes_hf.research.starter.paraphrasing import paraphrase

ROOT = Path(__file__).parent.parent
CAT = ROOT / "docs" / "images" / "cat.jpg"


def test_it_is_small_and_its_card_is_the_repositorys():
    folder = Path(locate("starter"))
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= 60_000_000
    assert (folder / "README.md").read_text() == (ROOT / "model_card.md").read_text()
    assert ModelCard.load(ROOT / "model_card.md").data.pipeline_tag == "image-to-text"


def test_it_captions_a_photo_and_names_no_object_in_what_is_none(starter):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), dtype=np.uint8))
    cat, *others = starter.caption([CAT, noise, Image.new("RGB", (640, 480), "white")])
    assert "cat" in cat.caption and cat.confidence > 0.5
    assert not any(OBJECTS.find(other.caption) for other in others) and others[1].caption == "A blank image."


def test_a_long_page_is_not_squashed_into_a_pattern(starter):
    page = Image.new("RGB", (800, 8000), "white")
    for line in range(200):
        ImageDraw.Draw(page).text(
            (20, 40 * line), f"{line}. Water the plants, and then post the letter.", "black", font_size=28
        )
    assert {"text", "document", "page"} & set(words_of(starter.caption(page)[0].caption))


def test_captioning_needs_no_text_tower(starter):
    starter.encoder.unload()
    starter.caption(sorted((ROOT / "tests" / "pictures").glob("*.jpg"))[:8], tags=5)
    assert list(starter.encoder._towers) == ["photo"]


def test_it_is_verified_by_a_real_detector(starter):
    (described,) = starter.caption(CAT, verify=True)
    assert [verdict["noun"] for verdict in described.verified] == ["cat"] and described.verified[0]["boxes"]


def test_it_writes_words_it_never_saw_and_avoids_forbidden_ones(starter):
    (described,) = starter.caption(CAT, require="xylophone", forbid="cats")
    assert "cat" in words_of(starter.caption(CAT, require="xylophone")[0].caption)
    assert "xylophone" in words_of(described.caption) and not {"cat", "cats"} & set(words_of(described.caption))


def test_its_datastore_holds_no_line_of_the_training_text(real_data):
    ours = {text_mark(entry.caption) for entry in nes_hf.load_model().datastore.entries()}
    for path in real_data.glob("*/train_captions.jsonl.gz"):
        with gzip.open(path) as file:
            assert ours.isdisjoint(text_mark(json.loads(line)["caption"]) for line in file)


def test_paraphrases_are_new_lines(model):
    model.decoder.transformer.wte.weight.data *= 0.5  # so that sampling strays from the few sentences it knows
    lines = paraphrase(model, 5, [])
    marks = {text_mark(entry.caption) for entry in model.datastore.entries()}
    assert len(set(map(text_mark, lines))) == 5 and marks.isdisjoint(map(text_mark, lines))
    assert all(line.endswith(".") for line in lines)
    assert paraphrase(model, 5, [lines[0].upper()])[:4] == lines[1:]


def test_help_imports_no_heavy_library():
    code = (
        "import sys, nes_hf.cli; nes_hf.cli._parser(); print({'torch', 'numpy', 'transformers'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_earlier_starters_encoders_are_those_that_their_data_names(starter):
    assert {load_encoder(locate(name)).fingerprint: name for name in EARLIER_ENCODERS.values()} == EARLIER_ENCODERS


def test_the_aligned_starters_data_still_serves(world, checkpoint, flags, photos, tmp_path, monkeypatch, caplog):
    """The toy encoder stands in for that of the aligned starter, and a tiny SigLIP for today's."""
    siglip = tiny.write_dual_encoder(tmp_path / "siglip", "siglip")
    today = nes_hf.train(**flags | {"encoder": siglip, "output_dir": tmp_path / "today", "max_steps": 1})
    old = nes_hf.index(world / "captions.txt", tmp_path / "store", checkpoint)
    monkeypatch.setitem(EARLIER_ENCODERS, old.encoders["feature"]["fingerprint"], ALIGNED_STARTER)
    before = (tmp_path / "store" / "index.faiss").read_bytes()
    for model in (nes_hf.load_model(today, tmp_path / "store"), nes_hf.load_captioner(today, datastore=old).model):
        assert model.caption(photos[0]) == nes_hf.load_model(today).caption(photos[0])
    assert caplog.text.count("embedded again") == 2 and (tmp_path / "store" / "index.faiss").read_bytes() == before

    generator, drawing = tiny.write_diffusion(tmp_path / "generator"), {"size": 32, "steps": 1}
    nes_hf.synthesize(world / "captions.txt", tmp_path / "drawn", generator, model=checkpoint, **drawing)
    monkeypatch.setitem(_PACKAGED, ALIGNED_STARTER, world / "encoder")
    trained = nes_hf.train(
        **flags | {"encoder": "starter", "synthetic": tmp_path / "drawn", "output_dir": tmp_path / "new"}
    )
    assert nes_hf.load_model(trained).parts.encoder_record == old.encoders


def test_it_learns_a_name_and_leaves_other_photos_alone(starter, tmp_path):
    (tmp_path / "cats.txt").write_text("tabby,cat\nSiamese cat,cat\nSKU 99812,part\n")
    assert nes_hf.teach(tmp_path / "taught", terms=tmp_path / "cats.txt").findings.unknown == ["SKU 99812"]
    other = ROOT / "tests" / "pictures" / "chart.png"
    cat, chart = nes_hf.load_model(tmp_path / "taught").caption([CAT, other])
    assert "tabby" in cat.caption and chart.caption == starter.caption(other)[0].caption
