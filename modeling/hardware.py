"""What this machine runs on: its libraries, its device and precision, and a CPU's quickest matrix products."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch.overrides import TorchFunctionMode

from .errors import NesError, loading
from .int8 import has_int8_product

FLOORS = {"torch": "2.9.1", "transformers": "5.12.0"}

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
PRECISIONS["int8"] = torch.float32  # for all but the products of linear layers

FEWEST_ROWS = 4  # for a single row, MKL is the quicker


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


def choose_int8(device: torch.device, precision: str) -> bool:
    """Return whether to multiply in int8. `fastest` does so where that is quicker, and so not beside AMX's bfloat16."""
    is_wanted = precision == "int8" or (precision == "fastest" and not cpu_features().get("amx_bf16"))
    return is_wanted and device.type == "cpu" and has_int8_product()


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
