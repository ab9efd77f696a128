"""Every speed and memory figure, as JSON. Each ratio is against a plain baseline measured in the same run.

python benchmarks/run.py [NAME...] [--photos DIR] [--captions FILE] [--references FILE] [--output FILE]
"""

import json
import os
import platform
from argparse import ArgumentParser
from pathlib import Path

import captioning
import commands
import retrieval
import searching
import shards
import torch
import tower
import training
from common import Inputs
from transformers.utils import logging

from nes_hf.features.cache import cache_folder

BENCHMARKS = {
    "caption_paper": captioning.at_paper_sizes,
    "caption_starter": captioning.with_the_starter,
    "verify": captioning.verification,
    "training": training.steps,
    "clip_text": retrieval.clip_text,
    "retrieval": retrieval.large_datastore,
    "neighbours": retrieval.neighbours,
    "scoring": commands.scoring,
    "start_up": commands.start_up,
    "command": commands.default_command,
    "check": commands.checking,
    "tower": tower.photo_tower,
    "search": searching.large_folder,
    "long_captions": commands.long_captions,
    "smolvlm_verified": commands.smolvlm_verified,
    "steps": captioning.steps,
    "large_photos": captioning.large_photos,
    "growth": shards.growth,
    "ray": shards.ray_workers,
    "stream_memory": training.stream_memory,
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"(default: all of {', '.join(BENCHMARKS)})")
    parser.add_argument("--photos", type=Path, help="a folder of photos (default: drawn images)")
    parser.add_argument("--captions", help="a caption file (default: the starter's datastore)")
    parser.add_argument("--references", help="the photos' own captions, for `check`")
    parser.add_argument("--output", type=Path, help="a JSON file to add the figures to")
    flags = parser.parse_args()
    if unknown := set(flags.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)}")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    os.environ |= {"NES_HF_CACHE": str(cache_folder()), "NES_HF_CACHE_GB": "0"}  # no photo is found, unless asked for
    results = json.loads(flags.output.read_text()) if flags.output and flags.output.exists() else {}
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    results["hardware"] = {
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "gpu": gpu,
        "torch": torch.__version__,
    }
    inputs = Inputs(flags.photos, flags.captions, flags.references)
    for name in flags.names or BENCHMARKS:
        results[name] = json.loads(
            json.dumps(BENCHMARKS[name](inputs)), parse_float=lambda text: float(f"{float(text):.4g}")
        )
        if flags.output:
            flags.output.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results, indent=1))
