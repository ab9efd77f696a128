"""Which device and precision to use when the user has not said."""

from collections.abc import Mapping

import torch

from .errors import NesError, loading

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
PRECISIONS["int8"] = torch.float32  # for all but the products in a photo tower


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


def decoder_dtype(device: torch.device, precision: str, trainable: bool) -> torch.dtype:
    """Return float32 for training, and for `auto` on a CPU, where rounding changes which beam wins."""
    whole = trainable or (precision == "auto" and device.type == "cpu")
    return torch.float32 if whole else choose_dtype(device, precision)


def diffusion_dtype(device: torch.device, precision: str) -> torch.dtype:
    """Return a diffusion model's precision, which for `auto` is float16 on any accelerator."""
    if precision == "int8":
        raise NesError("int8 is for encoders, not for diffusion models.")
    return choose_dtype(device, precision if precision != "auto" else "float32" if device.type == "cpu" else "float16")


def mixed_precision_flags(device: torch.device, precision: str) -> dict[str, bool]:
    """Return the Trainer's `bf16` and `fp16`. MPS gets mixed precision only on request."""
    dtype = torch.float32 if device.type == "mps" and precision == "auto" else choose_dtype(device, precision)
    return {"bf16": dtype == torch.bfloat16, "fp16": dtype == torch.float16}
