import random

import pytest
import torch
from transformers.pytorch_utils import Conv1D

from nes_hf.modeling.hardware import OneDnnMatmul

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture
def rerouted(monkeypatch):
    calls, operator = [], torch.ops.mkldnn._linear_pointwise
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", lambda *args: calls.append(1) or operator(*args))
    return calls


@pytest.mark.parametrize("seed", range(12))
def test_rerouted_products_equal_the_plain_ones(seed, rerouted):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    inner, outer = draw.randint(1, 70), draw.randint(1, 70)
    layer = [torch.nn.Linear(inner, outer), torch.nn.Linear(inner, outer, bias=False), Conv1D(outer, inner)][seed % 3]
    for weight in layer.parameters():
        weight.data.normal_()
    rows = torch.randn(draw.randint(4, 9), 5, inner)[:, -draw.randint(1, 5) :]
    rows = rows.contiguous() if isinstance(layer, Conv1D) else rows  # as Conv1D itself requires
    with torch.no_grad(), OneDnnMatmul():
        quick = layer(rows)
    assert len(rerouted) == 1
    torch.testing.assert_close(quick, layer(rows), atol=1e-4, rtol=1e-5)


def test_gradients_and_autocast_keep_the_plain_products(rerouted):
    layer, rows = torch.nn.Linear(8, 8), torch.randn(16, 8)
    with OneDnnMatmul():
        layer(rows).sum().backward()
        with torch.no_grad(), torch.autocast("cpu"):
            assert layer(rows).dtype == torch.bfloat16
    assert layer.weight.grad.any() and not rerouted
