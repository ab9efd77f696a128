"""Each equation of the NES paper against a case worked by hand."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from nes_hf import NesConfig
from nes_hf.features.noise import Noise, fuse
from nes_hf.modeling.adapter import LowRank
from nes_hf.modeling.datastore import Entry
from nes_hf.modeling.decoder import summed_loss
from nes_hf.modeling.memory import key_entities, merge_synonyms, sort_by_similarity
from nes_hf.modeling.prefix import (
    Fusion,
    Mapper,
    Suppression,
    dimension_attention,
    negative_attention,
    select,
    suppress,
)
from nes_hf.preparation.synthesis import clip_score
from nes_hf.training.batches import sort_for_training
from nes_hf.training.examples import sibling_means

TWO_WIDE = {
    "feature_width": 2,
    "mapper_width": 2,
    "mapper_heads": 1,
    "mapper_layers": 1,
    "input_length": 1,
    "prefix_length": 1,
}


def with_identities(module):
    with torch.no_grad():
        for linear in (inner for inner in module.modules() if isinstance(inner, torch.nn.Linear)):
            linear.weight.copy_(torch.eye(2).repeat(2, 2)[: linear.out_features, : linear.in_features])
            if linear.bias is not None:
                linear.bias.zero_()
    return module


def test_equation_1_is_a_scaled_and_clipped_cosine():
    images = tensor([[3.0, 4.0], [1.0, 0.0], [-1.0, 0.0]])
    assert_close(clip_score(images, tensor([[1.0, 0.0]] * 3), 1.5), tensor([0.9, 1.0, 0.0]))


def test_equation_2_attends_to_retrieved_captions_and_not_to_padding():
    fusion = with_identities(Fusion(NesConfig(**TWO_WIDE)))
    # All vectors are scaled by sqrt(2), so the two captions get the logits 2 / sqrt(2) and 0.
    first = 1 / (1 + math.exp(-math.sqrt(2)))
    fused = fusion(tensor([[1.0, 0.0]]), tensor([[[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]]))
    assert_close(fused, math.sqrt(2) * tensor([[[1 + first, 1 - first]]]))


def test_equation_3_reads_the_fused_tokens_through_the_queries():
    mapper = with_identities(Mapper(NesConfig(**TWO_WIDE), 2))
    with torch.no_grad():
        mapper.queries.copy_(tensor([[0.0, 4.0]]))
        mapper.layers[0].outer.weight.zero_()
    # The fused token (2, 0) is normed to (1, -1), and the query (2, 4) to (-1, 1): logits of -sqrt(2) and sqrt(2).
    pull = math.tanh(math.sqrt(2))
    assert_close(mapper(tensor([[[2.0, 0.0]]])), tensor([[[2 - pull, 4 + pull]]]), atol=1e-4, rtol=0)


def test_equations_4_to_6():
    kept, rejected = sort_by_similarity(["dog"], {"dog": 0.1, "cat": 0.2, "grass": 0.3, "bus": 0.0}, 0.2)
    assert (kept, rejected) == (["dog", "grass"], ["cat", "bus"])
    assert sort_for_training(["dog"], [Entry("", ["dog", "cat"]), Entry("", ["cat", "bus"])]) == (
        ["dog"],
        ["cat", "bus"],
    )


def test_appendix_f_takes_the_top_terms_that_pass_the_softmax():
    cosines = tensor([1.0, 6.0, 3.0]).log() * 0.01  # probabilities of 0.1, 0.6 and 0.3
    assert key_entities(cosines, 3, 0.2, 0.01) == [1, 2]
    assert key_entities(cosines, 1, 0.2, 0.01) == [1]


def test_the_later_of_two_synonyms_is_dropped():
    assert merge_synonyms(["tv", "cat", "telly"], tensor([[1.0, 0.0], [0.0, 1.0], [0.96, 0.28]]), 0.9) == ["tv", "cat"]


def test_equation_7_per_head_and_without_padding():
    prefix = tensor([[[1.0, -1.0, 1.0, -1.0], [-1.0, 1.0, 1.0, -1.0]]])
    queries = tensor([[[3.0, -3.0, 3.0, -3.0], [-1.0, 1.0, 0.0, 0.0]]])
    high = 1 / (1 + math.exp(-2 * math.sqrt(2)))
    attention = negative_attention(queries, prefix, tensor([[True, False]]), heads=2)
    assert_close(attention, tensor([[[high, 0.5], [1 - high, 0.5]]]), atol=1e-4, rtol=0)


def test_equation_7_by_dimension_favours_where_the_entity_and_the_prefix_agree():
    queries = tensor([[[1.0, -1.0, -1.0, 1.0], [-1.0, 1.0, 1.0, -1.0]]])
    shares = dimension_attention(queries, tensor([[[2.0, -2.0, 2.0, -2.0]]]), tensor([[True, False]]), heads=2)
    high = 0.5 / (1 + math.exp(-2))  # the products are 1, 1, -1 and -1
    assert_close(shares, tensor([[[high, high, 0.5 - high, 0.5 - high]]]), atol=1e-4, rtol=0)
    chosen = select(shares, tensor([2]), NesConfig(suppression="top_k")).float()
    assert_close(suppress(torch.ones(1, 2, 4), chosen, 0.3), tensor([[[0.3, 0.3, 1, 1]] * 2]))


def test_equation_8():
    suppressed = suppress(torch.ones(1, 2, 4), tensor([[[1.0, 0.0], [0.0, 0.0]]]), 0.3)
    assert_close(suppressed, tensor([[[0.3, 0.3, 1, 1], [1, 1, 1, 1]]]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fixed", [1, 0, 1, 1]),
        ("top_k", [1, 0, 0, 1]),
        ("top_k_minus_one", [1, 0, 0, 0]),
        ("proportional", [1, 0, 0, 0]),
    ],
)
def test_table_8(name, expected):
    chosen = select(tensor([[[0.9, 0.1], [0.6, 0.7]]] * 2), tensor([2, 0]), NesConfig(suppression=name))
    assert chosen.flatten(1).int().tolist() == [expected, [0, 0, 0, 0]]


def test_no_rejected_entities_no_change():
    config, prefix = NesConfig(**TWO_WIDE), torch.randn(3, 4, 2)
    assert torch.equal(Suppression(config, 2)(prefix, torch.zeros(3, 1, 2), config)[0], prefix)


@pytest.mark.parametrize(
    ("name", "share"), [("forward", 0.8), ("reverse", 0.2), ("fixed", 0.9), ("image", 1), ("text", 0)]
)
def test_table_7(name, share):
    fused = fuse(tensor([[1.0, 0.0]]), tensor([[0.0, 1.0]]), tensor([0.8]), name, 0.9)
    assert_close(fused, tensor([[share, 1.0 - share]]) / math.hypot(share, 1 - share))


def test_estimated_noise_recovers_offset_and_spread():
    generator = torch.Generator().manual_seed(0)
    texts = torch.randn(20_000, 2, generator=generator)
    noise = Noise.from_pairs(
        1.0, texts + tensor([0.5, 0.0]) + torch.randn(20_000, 2, generator=generator) * tensor([0.1, 0.3]), texts
    )
    assert_close(noise.offset, tensor([0.5, 0.0]), atol=0.01, rtol=0)
    assert_close(noise.shape, tensor([0.1, 0.3]).diag(), atol=0.01, rtol=0)


def test_siblings_leave_out_the_caption_itself():
    means = sibling_means(torch.eye(4), ["a", "a", "a", None], tensor([True, False, False, True]).numpy())
    assert_close(means, torch.cat([tensor([[0, 0.5**0.5, 0.5**0.5, 0]]), torch.eye(4)[1:]]))


@pytest.mark.parametrize("tokens", [0, 1, 7, 40])
def test_the_loss_in_blocks_is_the_plain_one(tokens):
    torch.manual_seed(tokens)
    logits, labels = torch.randn(tokens, 50_257, requires_grad=True), torch.randint(50_257, (tokens,))
    ours, plain = summed_loss(logits, labels), torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, plain)))


@pytest.mark.parametrize("seed", range(3))
def test_an_adapter_in_training_has_the_output_and_gradients_of_the_plain_sum(seed):
    torch.manual_seed(seed)
    layer, hidden = LowRank(7, 5, 2), torch.randn(3, 4, 5, requires_grad=True)
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    layer.weight.requires_grad_(False)
    merged, plain = layer.train()(hidden), layer.eval()(hidden)
    assert_close(merged, plain)
    trained = (hidden, layer.adapter_down, layer.adapter_up)
    assert_close(*(torch.autograd.grad(output.square().sum(), trained) for output in (merged, plain)))
