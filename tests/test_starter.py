"""The shipped model, with its real weights."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import ModelCard
from PIL import Image

import nes_hf
from nes_hf.experiments.paraphrasing import paraphrase
from nes_hf.hub.loading import locate
from nes_hf.modeling.datastore import text_mark
from nes_hf.modeling.terms import words_of

ROOT = Path(__file__).parent.parent
CAT = ROOT / "docs" / "images" / "cat.jpg"


def test_it_is_small_and_its_card_is_the_repositorys():
    folder = Path(locate("starter"))
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= 30_000_000
    assert (folder / "README.md").read_text() == (ROOT / "model_card.md").read_text()
    assert ModelCard.load(ROOT / "model_card.md").data.pipeline_tag == "image-to-text"


def test_it_captions_a_photo_and_doubts_what_is_none(starter):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), dtype=np.uint8))
    cat, *others = starter.caption([CAT, noise, Image.new("RGB", (640, 480), "white")])
    assert "cat" in cat.caption and cat.confidence > 0.5
    assert all(other.confidence < 0.3 for other in others)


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
