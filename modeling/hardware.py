"""What this machine runs on: its libraries, its device and precision, and a CPU's quickest matrix products."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import nn
from torch.overrides import TorchFunctionMode

from .errors import NesError, loading

FLOORS = {"torch": "2.9.1", "transformers": "5.12.0"}

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
PRECISIONS["int8"] = torch.float32  # for all but the products in a photo tower

FEWEST_ROWS = 4  # for a single row, MKL is the quicker

LEAST_GELU = -0.17


def check_libraries() -> None:
    """Raise an ImportError that names each library that is too old."""
    for library in (torch, transformers):
        name, found = library.__name__, str(library.__version__)
        if Version(found).release < Version(FLOORS[name]).release:
            raise ImportError(
                f"This captioner needs {name} {FLOORS[name]} or later, and {found} is installed. "
                f'Run: pip install --upgrade "{name}>={FLOORS[name]}"'
            )


check_libraries()


def cpu_features() -> Mapping[str, object]:
    """Return the CPU's name and instruction sets. An older torch tells none, and then runs in float32."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def choose_device(name: str = "auto") -> torch.device:
    """Return the named device, or for `auto` the best there is."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    with loading(f"the device {name!r}"):
        return torch.empty(0, device=name).device


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return the named type, or for `auto` half precision where it is native and so quicker."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision not in ("auto", "fastest"):
        raise NesError(f"Unknown precision {precision!r}. Choose from: auto, fastest, {', '.join(PRECISIONS)}.")
    if device.type == "cpu":
        return torch.bfloat16 if cpu_features().get("avx512_bf16") else torch.float32
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def has_quick_int8() -> bool:
    """Return whether the CPU has instructions for int8 products."""
    return bool(cpu_features().get("avx512_vnni"))


def choose_int8(device: torch.device, precision: str, has_int8: bool, encoder: str) -> bool:
    """Return whether an encoder multiplies in int8. `fastest` takes that in place of float32 where it is quicker."""
    possible = has_int8 and device.type == "cpu"
    if precision == "int8" and not possible:
        raise NesError(f"int8 is for aligned and transformers encoders on a CPU, not for {encoder} on {device.type}.")
    quicker = possible and choose_dtype(device, precision) == torch.float32 and has_quick_int8()
    return precision == "int8" or (precision == "fastest" and quicker)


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
