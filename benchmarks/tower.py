"""The photo tower in int8 against float32, as this CPU runs them and with its newer instructions switched off."""

import json
import os
import subprocess
import sys
from typing import Any

import torch
from common import Inputs, timed
from transformers import SiglipVisionModel

from nes_hf.modeling import hardware
from nes_hf.modeling.parts import load_encoder
from nes_hf.modeling.photos import load_photo
from nes_hf.research.starter.build import ENCODER

# oneDNN's, MKL's and torch's own limits.
LIMITS = {
    "native": {},
    "avx512_vnni": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"},
    "avx512": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"},
    "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"},
}


@torch.inference_mode()
def _measure(paths: list[str]) -> dict[str, float]:
    if "ONEDNN_MAX_CPU_ISA" in os.environ:
        features = dict(hardware.cpu_features()) | {"avx512_bf16": False, "amx_bf16": False}
        hardware.cpu_features = lambda: features
    exact, quick = (load_encoder(ENCODER).place(torch.device("cpu"), name) for name in ("float32", "fastest"))
    pixels, bare = exact.view(list(map(load_photo, paths))), SiglipVisionModel.from_pretrained(ENCODER)
    runs = {"bare": bare, "float32": exact.encode_regions, "default": quick.encode_regions}
    rounds = [{name: timed(lambda run=run: run(pixels)) for name, run in runs.items()} for _ in range(4)]
    seconds = {name: min(one[name][0] for one in rounds) for name in runs}
    vectors = (rounds[0][name][1][:, 0] for name in ("float32", "default"))
    return {
        "photos_per_second": len(paths) / seconds["default"],
        "times_bare_tower": seconds["bare"] / seconds["default"],
        "times_our_float32": seconds["float32"] / seconds["default"],
        "cosine": float(torch.cosine_similarity(*vectors).mean()),
    }


def photo_tower(inputs: Inputs) -> dict[str, Any]:
    """The quickest of four runs on 8 photos, in a process for each set of instructions."""
    command = [sys.executable, __file__, *map(str, inputs.photos(8))]
    return {name: json.loads(subprocess.check_output(command, env=os.environ | own)) for name, own in LIMITS.items()}


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1:])))
