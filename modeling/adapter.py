"""The low-rank adapter through which a frozen GPT-2 trains."""

from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D


class _MergedProduct(torch.autograd.Function):
    """rows @ (weight + down @ up) + bias, without the full-size gradient that autograd would take for the sum."""

    @staticmethod
    def forward(context: Any, rows: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        weight, bias, down, up = weights
        merged = torch.addmm(weight, down, up)
        context.save_for_backward(rows, merged, down, up)
        return torch.addmm(bias, rows, merged)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        rows, merged, down, up = context.saved_tensors
        return gradient @ merged.T, None, None, rows.T @ (gradient @ up.T), (rows @ down).T @ gradient


class LowRank(Conv1D):
    """A GPT-2 projection with a low-rank adapter. The frozen weights keep their names."""

    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        super().__init__(outputs, inputs)
        self.adapter_down = nn.Parameter(torch.randn(inputs, rank) / inputs**0.5)
        self.adapter_up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the projection plus the adapter's change to it."""
        if not self.training or self.weight.requires_grad:
            return super().forward(hidden) + hidden @ self.adapter_down @ self.adapter_up
        # A batch has so many tokens that adding to the weights is less work than adding to the outputs.
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.weight.dtype
        tensors = (hidden.flatten(0, -2), self.weight, self.bias, self.adapter_down, self.adapter_up)
        return _MergedProduct.apply(*(tensor.to(dtype) for tensor in tensors)).unflatten(0, hidden.shape[:-1])
