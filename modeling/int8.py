"""Linear layers that multiply in 8-bit integers, for CPUs that have instructions for that and none for bfloat16."""

import torch
from torch import nn


def _rounded(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Integers, and each row's step. With one step for all rows, DINOv2's few huge tokens would erase the others."""
    steps = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-12) / 127
    return (rows / steps).round_().to(torch.int8), steps


class Int8Linear(nn.Module):
    """A linear layer that rounds its weights and its input to 8 bits, row by row."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # some models read these directly
        self.integers, self.steps = _rounded(layer.weight.detach())

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the layer's output in float32."""
        integers, steps = _rounded(hidden.reshape(-1, hidden.shape[-1]))
        output = torch._int_mm(integers, self.integers.T).float().mul_(self.steps.T)
        output = output.mul_(steps) if self.bias is None else torch.addcmul(self.bias, output, steps, out=output)
        return output.view(*hidden.shape[:-1], -1)


def use_int8(model: nn.Module, spared: tuple[str, ...] = ()) -> nn.Module:
    """Replace a model's linear layers, but for those in a module of a `spared` name, and return it."""
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Linear and set(name.split(".")).isdisjoint(spared):
            model.set_submodule(name, Int8Linear(layer))
    return model
