"""What would give a wrong score or a model of the wrong data is refused."""

import json
from pathlib import Path

import pytest
import tiny

import nes_hf

CHECKPOINT = Path(__file__).parent / "stored" / "v1" / "checkpoint"


def captions_file(folder, captions):
    rows = [{"image_id": number, "caption": caption} for number, caption in enumerate(captions, 1)]
    (folder / "captions.json").write_text(json.dumps(rows))
    return folder / "captions.json"


def test_instances_must_cover_every_image(tmp_path):
    path, instances = captions_file(tmp_path, ["A dog.", "A cat."]), tmp_path / "instances.json"
    content = {"categories": [{"id": 1, "name": "dog"}], "annotations": [{"image_id": 1, "category_id": 1}]}
    instances.write_text(json.dumps(content))
    with pytest.raises(nes_hf.NesError, match="1 images are not in the instances"):
        nes_hf.evaluate_predictions(path, path, instances)
    instances.write_text(json.dumps(content | {"images": [{"id": 1}, {"id": 2}]}))
    assert nes_hf.evaluate_predictions(path, path, instances)["chair_s"] == 0


def test_training_does_not_drop_much_of_a_corpus_unasked(tmp_path, caplog):
    path = captions_file(tmp_path, [*tiny.CAPTIONS[:12], *(caption * 30 for caption in tiny.CAPTIONS[:4])])
    run = {"model": CHECKPOINT, "captions": path, "max_steps": 1, "output_dir": tmp_path / "out", "domain_only": True}
    with pytest.raises(nes_hf.NesError, match="4 of 16 captions are over 96 tokens"):
        nes_hf.train(**run)
    assert (nes_hf.train(**run, overlong_share=0.25) / "model.safetensors").exists()
    assert "4 captions are over 96 tokens" in caplog.text
