"""The inputs, classes and Trainer that users of transformers reach for."""

import base64
import re
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, pipeline

import nes_hf


def test_the_pipeline_takes_every_form_of_a_photo(checkpoint, photos):
    captioner = pipeline("image-to-text", model=str(checkpoint), trust_remote_code=True)
    expected, array = captioner(photos[0]), np.array(Image.open(photos[0]))
    uri = "data:image/png;base64," + base64.b64encode(photos[0].read_bytes()).decode()
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for photo in (uri, array, array / 255, tensor, tensor / 255):
        assert captioner(photo) == expected
    both = captioner(photos[:4:3])
    rows = datasets.Dataset.from_dict({"image": list(map(str, photos[:4:3]))}).cast_column("image", datasets.Image())
    assert captioner(rows["image"]) == captioner(rows["image"], batch_size=2) == both and both[0] != both[1]
    assert captioner(tensor[None]) == [expected]
    assert captioner(photos[0], prompt="One")[0]["generated_text"].startswith("One dog")
    with pytest.raises(ValueError, match="before normalising"):
        captioner(tensor / 127 - 1)


def test_the_image_text_to_text_calls(checkpoint, model, photos):
    captioner = pipeline("image-text-to-text", model=str(checkpoint), trust_remote_code=True)
    expected = model.caption(photos[0])[0].caption
    assert captioner(str(photos[0]), text="")[0]["generated_text"] == expected
    assert captioner(str(photos[0]), text="One")[0]["generated_text"].startswith("One dog")
    loaded = AutoModelForImageTextToText.from_pretrained(checkpoint, trust_remote_code=True)
    assert model.processor.batch_decode(loaded.generate(**model.processor(photos[0])), skip_special_tokens=True) == [
        expected
    ]


def test_the_manuals_example_with_the_stock_trainer(checkpoint, model, photos, tmp_path, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "training.md").read_text().partition("## With the stock Trainer")[2]
    monkeypatch.chdir(tmp_path)
    pairs = [{"image": str(photos[0]), "caption": "The bus is near the beach."}] * 16
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"REPO": str(checkpoint), "pairs": pairs})
    inputs = model.processor(photos[0], pairs[0]["caption"])
    assert nes_hf.load_model("fine-tuned")(**inputs).loss < model(**inputs).loss
