"""Products in 8 bits, in the photo tower and in the writer."""

import copy

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import nes_hf
from nes_hf.features.photos import photo_vectors
from nes_hf.modeling.clip_encoder import ClipEncoder
from nes_hf.modeling.decoder import in_int8
from nes_hf.modeling.int8 import GELU_ZERO, MIDDLE, Int8Linear, has_int8_product
from nes_hf.modeling.parts import load_encoder

pytestmark = pytest.mark.skipif(not has_int8_product(), reason="this CPU has no AVX2")
CPU = torch.device("cpu")


@pytest.mark.parametrize("zero", [MIDDLE, GELU_ZERO])
def test_small_tokens_survive_beside_a_huge_one_and_ignore_their_batch(zero):
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 24).requires_grad_(False), torch.randn(2, 5, 64)
    tokens[0, 0] *= 1000
    tokens[1, 1] = 0
    tokens = torch.nn.functional.gelu(tokens) if zero == GELU_ZERO else tokens
    rounded = Int8Linear(layer.weight, layer.bias, zero)
    assert ((rounded(tokens) - layer(tokens)).norm(dim=-1) < 0.03 * layer(tokens).norm(dim=-1)).all()
    assert torch.equal(copy.deepcopy(rounded)(tokens), rounded(tokens))
    assert_close(rounded(tokens[1, 2:3]), rounded(tokens)[1, 2:3])


@pytest.mark.parametrize("width", [64, 67, 768])
def test_the_largest_weights_and_inputs_do_not_overflow(width):
    weight, tokens = torch.tensor([[1.0], [-1.0]]).expand(-1, width), torch.ones(3, width)
    assert_close(Int8Linear(weight, None)(tokens), tokens @ weight.T, rtol=0.02, atol=0)


def test_silent_neurons_add_nothing():
    """Were 0 between two levels, thousands of equal errors would add up."""
    weight, tokens = torch.ones(1, 3072), torch.zeros(1, 3072)
    tokens[0, :2] = torch.tensor([30.0, -0.17])
    assert Int8Linear(weight, None, GELU_ZERO)(tokens).item() == pytest.approx(29.83, abs=0.1)


def test_int8_stays_near_float32_and_has_a_cache_of_its_own(world, photos):
    encoder = load_encoder(str(world / "encoder"))
    exact = photo_vectors(encoder.place(CPU, "float32"), photos)
    rounded = photo_vectors(encoder.place(CPU, "int8"), photos)
    assert not torch.equal(rounded, exact) and torch.cosine_similarity(rounded, exact).min() > 0.99
    assert_close(encoder.place(CPU, "float32").embed_photos(encoder.view([Image.open(photos[0])])), exact[:1])
    with pytest.raises(nes_hf.NesError, match="int8 is for aligned and transformers encoders"):
        ClipEncoder("RN50").place(CPU, "int8")


@pytest.mark.parametrize(
    ("capability", "amx", "expected"), [("AVX2", False, True), ("AVX512", True, False), ("DEFAULT", False, False)]
)
def test_fastest_is_int8_only_where_nothing_is_quicker(world, monkeypatch, capability, amx, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": amx}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    encoder = load_encoder(str(world / "encoder"))
    assert encoder.place(CPU, "fastest").int8 == expected
    assert not encoder.place(CPU, "auto").int8 and not ClipEncoder("RN50").place(CPU, "fastest").int8


def test_the_writers_twin_follows_training_and_leaves_the_decoder_as_it_was(model, photos):
    exact, weights = model.caption(photos), {name: value.clone() for name, value in model.state_dict().items()}
    model.config.change(writer_precision="int8")
    assert [one.entities for one in model.caption(photos)] == [one.entities for one in exact]
    assert "dog" in model.caption(photos[0])[0].caption
    assert_close(model.state_dict(), weights, rtol=0, atol=0)
    with torch.no_grad():
        for block in model.decoder.transformer.h:
            block.mlp.c_proj.weight.normal_(0, 5)
    assert [one.caption for one in model.caption(photos)] != [one.caption for one in exact]


@torch.no_grad()
def test_the_starter_in_int8_stays_near_float32(starter):
    pixels = starter.processor("docs/images/cat.jpg")["pixel_values"]
    other = load_encoder(starter.encoder.name)
    exact, rounded = (other.place(CPU, precision).embed_photos(pixels) for precision in ("float32", "int8"))
    assert float(exact @ rounded.T) > 0.99
    ids = torch.tensor(starter.processor.encode(["There are dog, frisbee in the image.A dog jumps for a frisbee."]))
    true, twin = (decoder(ids).logits[0].log_softmax(-1) for decoder in (starter.decoder, in_int8(starter.decoder)))
    assert 0 < (true.exp() * (true - twin)).sum(-1).mean() < 0.05
