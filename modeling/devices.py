"""Which device and precision to use when the user has not said."""

from collections.abc import Mapping

import torch

from .errors import NesError, loading

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
PRECISIONS["int8"] = torch.float32  # for all but the products in an aligned encoder's photo tower


def cpu_features() -> Mapping[str, object]:
    """Return the CPU's name and instruction sets. An older torch tells none, and then runs in float32."""
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    with loading(f"the device {name!r}"):
        return torch.empty(0, device=name).device


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Half precision where the hardware has it natively; emulated, it is slower than float32."""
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
    return bool(cpu_features().get("avx512_vnni"))
