"""Whole commands, each in a fresh process."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from common import Inputs, run_python, timed
from transformers import AutoModelForImageTextToText, AutoProcessor

from nes_hf import evaluate_predictions, load_model
from nes_hf.data.captions import read_captions
from nes_hf.modeling.hardware import choose_dtype
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.writer import Draft
from nes_hf.parsing.reading import read_for

PHOTOS = 500
PARAGRAPHS = Path(__file__).parent.parent / "recipes" / "checking" / "paragraphs_dev.jsonl"
CATS = Path(__file__).parent.parent / "docs" / "cats.txt"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def start_up(inputs: Inputs) -> dict[str, Any]:
    """The quickest of three runs of each."""
    commands = {
        "help": ("-m", "nes_hf", "--help"),
        "imports": ("-c", "import torch; from transformers import SiglipVisionModel"),
        "first_caption": ("-m", "nes_hf", "caption", *inputs.photos(1)),
    }
    runs = [{name: run_python(*command).seconds for name, command in commands.items()} for _ in range(3)]
    seconds = {name: min(run[name] for run in runs) for name in commands}
    return {"seconds": seconds, "times_imports": seconds["first_caption"] / seconds["imports"]}


@torch.inference_mode()
def smolvlm_rate(inputs: Inputs) -> float:
    """Batches of 8, with no tiles and 24 new tokens at most, in bfloat16 where that is native. Loading is left out."""
    model = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=choose_dtype(torch.device("cpu")))
    processor = AutoProcessor.from_pretrained(SMOLVLM, do_image_splitting=False)
    content = [{"type": "image"}, {"type": "text", "text": "Describe this photo in one sentence."}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def caption(count: int) -> None:
        photos = [[load_photo(path)] for path in inputs.photos(count)]
        batch = processor(images=photos, text=[text] * count, return_tensors="pt").to(model.dtype)
        model.generate(**batch, max_new_tokens=24, do_sample=False)

    caption(1)
    return 16 / timed(lambda: [caption(8) for _ in range(2)])[0]


def default_command(inputs: Inputs) -> dict[str, Any]:
    """`caption`, start-up included, with an empty cache and then after teaching. SmolVLM is timed before and after."""
    folder, cache, taught = inputs.folder(PHOTOS), inputs.new_cache(), inputs.scratch / "taught"
    caption = ("-m", "nes_hf", "caption", folder, "--output", inputs.scratch / "captions.jsonl")
    (example := inputs.scratch / "examples" / "Biscuit").mkdir(parents=True)
    shutil.copy(inputs.photos(1)[0], example)
    before = smolvlm_rate(inputs)
    runs = {"fast": run_python(*caption[:4], "--fast", **inputs.new_cache()), "default": run_python(*caption, **cache)}
    run_python("-m", "nes_hf", "teach", "--terms", CATS, "--examples", example.parent, "--output", taught, **cache)
    runs["after_teaching"] = run_python(*caption, "--model", taught, "--refresh", **cache)
    other_rate, rates = (before + smolvlm_rate(inputs)) / 2, {name: PHOTOS / run.seconds for name, run in runs.items()}
    return {
        "photos_per_second": rates | {"smolvlm": other_rate},
        "times_smolvlm": {name: rate / other_rate for name, rate in rates.items()},
        "time_after_teaching": rates["default"] / rates["after_teaching"],
        "peak_gb": {name: run.peak_gb for name, run in runs.items()},
    }


def checking(inputs: Inputs) -> dict[str, Any]:
    """`check` on five captions a photo, start-up included."""
    folder, texts, captions = inputs.folder(count := 64), inputs.five_captions(count), inputs.scratch / "five.json"
    rows = [{"file_name": path.name, "caption": text} for path in folder.iterdir() for text in texts[int(path.stem)]]
    captions.write_text(json.dumps(rows))
    run = run_python("-m", "nes_hf", "check", "--captions", captions, "--images", folder, **inputs.new_cache())
    return {"captions_per_second": len(rows) / run.seconds, "peak_gb": run.peak_gb}


@torch.inference_mode()
def long_captions(inputs: Inputs) -> dict[str, Any]:
    """Checking true paragraphs, their photos' encoding included. Those of the given photos are taken, if any."""
    paths, checker = {path.name: path for path in inputs.photos(PHOTOS)}, load_model()
    paragraphs = list(read_captions(PARAGRAPHS, "all"))
    pairs = [(paths[name], one.text) for one in paragraphs if (name := Path(one.file_name).name) in paths]
    photos, texts = zip(*(pairs or zip(paths.values(), (one.text for one in paragraphs), strict=False)), strict=True)

    def check(rows: slice) -> None:
        recalled = checker.memory.recall(checker.encode(**checker.processor(photos[rows])))
        checker.judge.check(list(map(Draft, recalled)), read_for(checker.memory, [[text] for text in texts[rows]]))

    check(slice(4))
    pixels = checker.processor(photos[4:20])
    tower, seconds = timed(lambda: checker.encode(**pixels))[0] / 16, timed(lambda: check(slice(4, 20)))[0]
    per_100_words = 100 * seconds / sum(len(text.split()) for text in texts[4:20])
    return {"seconds_per_100_words": per_100_words, "photo_tower_passes": per_100_words / tower}


def smolvlm_verified(inputs: Inputs) -> dict[str, Any]:
    """SmolVLM through `caption`, start-up included: on its own, with a confidence, and verified."""
    command = ("-m", "nes_hf", "caption", inputs.folder(count := 64), "--model", SMOLVLM)
    flags = {"alone": ("--checker=none",), "checked": (), "verified": ("--verify",)}
    seconds = {name: run_python(*command, *more).seconds for name, more in flags.items()}
    return {
        "seconds_per_photo": {name: took / count for name, took in seconds.items()},
        "times_alone": {name: took / seconds["alone"] for name, took in seconds.items()},
    }


def scoring(inputs: Inputs) -> dict[str, Any]:
    captions, paths = inputs.captions, [inputs.scratch / name for name in ("predictions.json", "references.json")]
    paths[0].write_text(
        json.dumps([{"image_id": n, "caption": captions[(5 * n + 5) % len(captions)]} for n in range(5000)])
    )
    paths[1].write_text(
        json.dumps([{"image_id": n // 5, "caption": captions[n % len(captions)]} for n in range(25_000)])
    )
    return {"seconds_for_5000_images": timed(lambda: evaluate_predictions(*paths))[0]}
