"""Linear layers in 8 bits, on oneDNN's integer product, which is in torch and is quick on any x86 CPU with AVX2."""

from functools import cache
from typing import Any

import torch
from torch import nn

MIDDLE, GELU_ZERO = 128, 12  # the level that stands for 0, which is low where a GELU leaves little below it


def has_int8_product() -> bool:
    """Return whether this CPU multiplies 8-bit integers faster than floats."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def _product(
    levels: torch.Tensor, zero: int, packed: torch.Tensor, steps: torch.Tensor, zeros: torch.Tensor
) -> torch.Tensor:
    return torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, zero, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _pairs_overflow() -> bool:
    """Without VNNI, two neighbours' products are summed in 16 bits, so their weights have to share 8."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((16, 64), 127, dtype=torch.int8), None)
    levels = torch.full((16, 64), 255, dtype=torch.uint8)
    sums = _product(levels, MIDDLE, packed, torch.ones(16), torch.zeros(16, dtype=torch.long))
    return bool((sums != 64 * 127 * (255 - MIDDLE)).any())


def _ranges(weight: torch.Tensor) -> torch.Tensor:
    ranges = weight.abs().amax(1)
    if not _pairs_overflow():
        return ranges
    return torch.maximum(ranges, (weight[:, :-1:2] + weight[:, 1::2]).abs().amax(1) * (127 / 128))


class Int8Linear(nn.Module):
    """A linear layer that rounds each row of its weights and each token of its input to 8 bits.

    A token has a step of its own, so that a huge one erases no other and no result depends on the batch.
    """

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, zero: int = MIDDLE) -> None:
        super().__init__()
        weight, self.zero = weight.detach().float(), zero
        self.steps = _ranges(weight).clamp_(min=1e-12) / 127
        self.offsets = torch.zeros(len(weight)) if bias is None else bias.detach().float()
        integers = (weight / self.steps[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(integers.contiguous(), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's own layout can be neither copied nor pickled."""
        return super().__getstate__() | {"packed": self.packed.to_dense().T.contiguous()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"packed": torch.ops.onednn.qlinear_prepack(state["packed"], None)})

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the layer's output in float32."""
        rows, zero = hidden.reshape(-1, hidden.shape[-1]).float(), self.zero
        steps = torch.maximum(rows.amax(1, keepdim=True) / (255 - zero), rows.amin(1, keepdim=True) / -zero)
        levels = (rows * steps.clamp_(min=1e-12).reciprocal()).add_(zero + 0.5).to(torch.uint8)
        product = _product(levels, zero, self.packed, self.steps, self.zeros)
        return torch.addcmul(self.offsets, product, steps, out=product).view(*hidden.shape[:-1], -1)


def use_int8(model: nn.Module, spared: tuple[str, ...] = ()) -> nn.Module:
    """Replace a model's linear layers, but for those in a module of a `spared` name, and return it."""
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Linear and set(name.split(".")).isdisjoint(spared):
            follows_gelu = name.endswith("mlp.fc2")
            model.set_submodule(name, Int8Linear(layer.weight, layer.bias, GELU_ZERO if follows_gelu else MIDDLE))
            # Some models read these directly.
            vars(model.get_submodule(name)).update(weight=layer.weight, bias=layer.bias)
    return model
