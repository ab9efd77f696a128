"""Captioning a folder, against one photo at a time with no key-value cache and logits at every position."""

from pathlib import Path
from typing import Any

import torch
from common import Inputs, timed
from PIL import Image

from nes_hf import NesModel, load_model
from nes_hf.captioning.batches import describe_batches
from nes_hf.data.inputs import Input
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.writer import Options
from nes_hf.writers.nes import NesCaptioner


@torch.no_grad()
def plain_ids(model: NesModel, path: Path, tokens: int) -> list[int]:
    inputs = model.writer.condition(
        model.memory.recall(model.encode(**model.processor(Image.open(path).convert("RGB"))))
    )
    embeds = torch.cat(
        [
            model.suppress(model.map_to_prefix(inputs), inputs)[0],
            model.decoder.transformer.wte(inputs["prompt_ids"].to(model.device)),
        ],
        1,
    )
    settings = model.writer.generation_settings(Options.of(use_cache=False, max_new_tokens=tokens))[0]
    mask = torch.ones(embeds.shape[:2], dtype=torch.long, device=model.device)
    return model.decoder.generate(
        inputs_embeds=embeds, attention_mask=mask, generation_config=settings, logits_to_keep=0
    )[0].tolist()


def fast_captions(model: NesModel, paths: list[Path], **options: Any) -> list[str]:
    inputs = (Input(str(number), path) for number, path in enumerate(paths))
    return [
        row["caption"] for rows in describe_batches(NesCaptioner(model), inputs, 32, print, **options) for row in rows
    ]


def _compare(model: NesModel, paths: list[Path], plain_count: int, tokens: int) -> dict[str, Any]:
    model.config.change(encoder_precision="float32", caption_from="decoder", confidence=None)
    pixels = model.processor(paths[:32])
    fast_captions(model, paths[:2], max_new_tokens=2)
    plain_time, plain = timed(lambda: [plain_ids(model, path, tokens) for path in paths[:plain_count]])
    fast_time, _ = timed(lambda: fast_captions(model, paths, max_new_tokens=tokens))
    encoder_time, embedded = timed(lambda: model.encode(**pixels))
    reading_time, recalled = timed(lambda: model.memory.recall(embedded))
    decoding_time, ids = timed(lambda: model.writer.decode(recalled, Options.of(max_new_tokens=tokens)).tolist())
    rate, batch = len(paths) / fast_time, len(recalled)
    return {
        "photos_per_second": rate,
        "baseline_photos_per_second": plain_count / plain_time,
        "times_baseline": rate * plain_time / plain_count,
        "share_of_encoder_rate": rate * encoder_time / batch,
        "same_captions": all(ours[: len(theirs)] == theirs for ours, theirs in zip(ids, plain, strict=False)),
        "ms_per_photo": {
            name: 1000 * seconds / batch
            for name, seconds in (("encoders", encoder_time), ("retrieval", reading_time), ("decoding", decoding_time))
        },
    }


def at_paper_sizes(inputs: Inputs) -> dict[str, Any]:
    """Random weights never end a caption, so each gets 12 tokens, the mean for COCO."""
    return _compare(inputs.paper_model().to(choose_device()), inputs.photos(32), 3, 12)


def with_the_starter(inputs: Inputs) -> dict[str, Any]:
    return _compare(load_model(precision="float32"), inputs.photos(32), 12, 40)


def verification(inputs: Inputs) -> dict[str, Any]:
    model, paths = load_model(), inputs.photos(32)
    fast_captions(model, paths[:2], verify=True)
    plain, verified = (
        timed(lambda verify=verify: fast_captions(model, paths, verify=verify))[0] for verify in (False, True)
    )
    detector, _ = timed(lambda: [model.detector.find(load_photo(path)) for path in paths])
    return {
        "added_ms_per_photo": 1000 * (verified - plain) / len(paths),
        "times_detector": (verified - plain) / detector,
    }


def steps(inputs: Inputs) -> dict[str, Any]:
    """The starter's milliseconds a photo in each step, one after another."""
    captioner, paths = NesCaptioner(model := load_model()), inputs.photos(64)
    fast_captions(model, paths[:4])
    seconds = dict.fromkeys(("load", "photo_tower", "retrieve", "decode", "choose"), 0.0)

    def step(name: str, work: Any, *arguments: Any) -> Any:
        took, result = timed(lambda: work(*arguments))
        seconds[name] += took
        return result

    with torch.no_grad():
        for batch in (paths[:32], paths[32:]):
            prepared = step("load", list, map(captioner.prepare, batch))
            features = step("photo_tower", CachedEncoding.of(model).finish, [photo.pending for photo in prepared])
            recalled = step("retrieve", model.memory.recall, features)
            drafts = step("retrieve", model.start_drafts, recalled, Options())
            step("decode", model.writer.write, drafts, Options())
            step("choose", model.choose, drafts, Options())
            step("choose", model.report, drafts, Options())
    return {name: 1000 * took / len(paths) for name, took in seconds.items()}


def large_photos(inputs: Inputs) -> dict[str, Any]:
    """The same photos at 12 megapixels, with a camera's grain, and as they are. Each is timed twice, in turn."""
    model, small, large = load_model(), inputs.photos(8), []
    grain = Image.effect_noise((4000, 3000), 40).convert("RGB")
    for number, path in enumerate(small):
        large.append(inputs.scratch / f"large{number}.jpg")
        Image.blend(load_photo(path).resize(grain.size), grain, 0.1).save(large[-1], quality=92)
    fast_captions(model, small)
    seconds = [timed(lambda paths=paths: fast_captions(model, paths * 8))[0] for paths in (small, large, large, small)]
    return {
        "share_of_rate": (seconds[0] + seconds[3]) / (seconds[1] + seconds[2]),
        "mb_per_photo": sum(path.stat().st_size for path in large) / len(large) / 1e6,
    }
