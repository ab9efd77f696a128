"""Linear layers that multiply in 8-bit integers, for CPUs that have instructions for that and none for bfloat16."""

import torch
from torch import nn

LEAST_GELU = -0.17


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


class Int8Mlp(nn.Module):
    """A transformer layer's two linear layers in 8 bits, with the GELU between them."""

    def __init__(self, first: nn.Linear, second: nn.Linear) -> None:
        super().__init__()
        self.first, self.bias = Int8Linear(first), second.bias
        self.integers, self.steps = _rounded(second.weight.detach())
        self.sums = self.integers.sum(1).float()

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the output in float32. A GELU is hardly ever negative, so all 255 levels lie above its least value."""
        # The exact GELU is within rounding of the tanh form, and on a CPU five times as quick.
        active = nn.functional.gelu(self.first(hidden)).flatten(0, -2).sub_(LEAST_GELU)
        steps = active.amax(1, keepdim=True).clamp_(min=1e-6) / 255
        integers = active.div_(steps).sub_(128).round_().to(torch.int8)
        output = torch._int_mm(integers, self.integers.T).float().mul_(steps)
        output = output.addr_(128 * steps[:, 0] + LEAST_GELU, self.sums)
        return torch.addcmul(self.bias, output, self.steps.T, out=output).view_as(hidden)


def use_int8(model: nn.Module, spared: tuple[str, ...] = ()) -> nn.Module:
    """Replace a model's linear layers, but for those in a module of a `spared` name, and return it."""
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Linear and set(name.split(".")).isdisjoint(spared):
            model.set_submodule(name, Int8Linear(layer))
    return model
