"""float32 matrix products through oneDNN, on the CPUs where torch's default, MKL, leaves half the speed unused."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .devices import cpu_features

FEWEST_ROWS = 4  # for a single row, MKL is the quicker


class OneDnnMatmul(TorchFunctionMode):
    """Reroutes the calls that `nn.Linear` and GPT-2's `Conv1D` make. The operator has no gradient and no autocast."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.nn.functional.linear, torch.addmm) and len(args) == 3 and not kwargs:
            rows, weight, bias = (args[1], args[2].T, args[0]) if func is torch.addmm else args
            if (
                rows.is_cpu
                and rows.dtype == weight.dtype == torch.float32
                and rows.shape[:-1].numel() >= FEWEST_ROWS
                and (bias is None or bias.shape == weight.shape[:1])
                and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
            ):
                return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return func(*args, **(kwargs or {}))


def onednn_matmul(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Return a context that reroutes inference's products on AMD CPUs with AVX-512, and elsewhere does nothing."""
    cpu = cpu_features()
    gains = str(cpu.get("cpu_name")).startswith("AMD") and cpu.get("avx512_f") and torch.backends.mkldnn.is_available()
    return OneDnnMatmul() if gains and (device.type, dtype) == ("cpu", torch.float32) else nullcontext()
