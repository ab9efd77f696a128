"""Training at the paper's sizes, against batches padded to one length with logits at every position."""

from itertools import islice
from typing import Any

import torch
from common import Inputs, resident_gb, timed
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad

from nes_hf import NesModel
from nes_hf.features.noise import Noise
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.training.arguments import merge_settings, split_settings
from nes_hf.training.batches import CaptionBatches
from nes_hf.training.examples import Examples
from nes_hf.training.stage_one import stage_one

COCO_CAPTIONS = 566_747
BATCH = 80
GPU_BYTES = 14e9  # what a 16 GB card has left beside CUDA itself


def plain_loss(model: NesModel, batch: dict[str, Any], length: int) -> torch.Tensor:
    prefix, rows, targets = model.suppress(model.map_to_prefix(batch), batch)[0], [], []
    for prompt, mask, labels in zip(batch["prompt_ids"], batch["prompt_mask"], batch["labels"], strict=True):
        prompt, caption = prompt[mask], labels[labels >= 0]
        room = length - len(prompt) - len(caption)
        rows.append(pad(torch.cat([prompt, caption]), (0, room)))
        targets.append(pad(caption, (prefix.shape[1] + len(prompt), room), value=-100))
    embeds = torch.cat([prefix, model.decoder.transformer.wte(torch.stack(rows)).to(prefix.dtype)], 1)
    return model.decoder(inputs_embeds=embeds, labels=torch.stack(targets), use_cache=False).loss


def steps(inputs: Inputs) -> dict[str, Any]:
    device, model = choose_device(), inputs.paper_model()
    captions, dtype = inputs.captions[:4000], choose_dtype(device)
    if device.type == "cuda":  # on a larger card, the allocator would keep blocks that it does not need
        torch.cuda.set_per_process_memory_fraction(min(1.0, GPU_BYTES / torch.cuda.mem_get_info(device)[1]))
    tokens, entities = model.processor.encode(captions), [model.memory.vocabulary.terms.find(text) for text in captions]
    neighbours = torch.randint(len(model.datastore), (len(captions), 9))
    examples = Examples(
        tokens, entities, torch.randn(len(captions), 512), torch.ones(len(captions), dtype=torch.bool), neighbours
    )
    _, arguments = split_settings(merge_settings("gpu_16gb", {"captions": "unused", "output_dir": inputs.scratch}))
    batches = list(islice(CaptionBatches(model, arguments, lambda: [examples], Noise(0.1))(0), len(captions) // BATCH))
    batches = [
        {name: value.to(device) if torch.is_tensor(value) else value for name, value in batch.items()}
        for batch in batches
    ]
    batches.sort(key=lambda batch: batch["prompt_ids"].shape[1] + batch["labels"].shape[1])
    length = max(int((batch["prompt_mask"].sum(1) + (batch["labels"] >= 0).sum(1)).max()) for batch in batches)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=0.0, fused=True)

    def loss_of(batch: dict[str, Any], plain: bool) -> torch.Tensor:
        backends = (
            [SDPBackend.MATH]
            if device.type == "cpu"
            else [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        )
        with sdpa_kernel(backends), torch.autocast(device.type, dtype, dtype != torch.float32):
            return plain_loss(model, batch, length) if plain else model(**batch).loss

    def step(batch: dict[str, Any], plain: bool) -> None:
        loss_of(batch, plain).backward()
        optimizer.step()
        optimizer.zero_grad()

    sample = batches if device.type == "cuda" else batches[len(batches) // 6 :: len(batches) // 3][:3]  # short to long
    middle = sample if device.type == "cuda" else sample[1:2]
    few = {name: value[:8] for name, value in sample[1].items() if name != "num_items_in_batch"}
    with torch.no_grad():  # before `train`, so without dropout
        difference = float((loss_of(few, False) - loss_of(few, True)).abs())
    model.train()
    step(few, False)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    rate = BATCH * len(sample) / timed(lambda: [step(batch, False) for batch in sample])[0]
    peak = torch.cuda.max_memory_allocated() / 1e9 if device.type == "cuda" else None
    plain_rate = BATCH * len(middle) / timed(lambda: [step(batch, True) for batch in middle])[0]
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(1.0)
    return {
        "precision": str(dtype),
        "captions_per_second": rate,
        "baseline_captions_per_second": plain_rate,
        "times_baseline": rate / plain_rate,
        "baseline_length": length,
        "loss_difference": difference,
        "peak_gpu_gb": peak,
        "projected_hours_for_5_coco_epochs": 5 * COCO_CAPTIONS / rate / 3600,
    }


def stream_memory(inputs: Inputs) -> dict[str, Any]:
    """Memory while a stream's batches are prepared, after a fifth of the corpus and after all of it."""
    (inputs.scratch / "corpus.txt").write_text("\n".join(inputs.captions), encoding="utf-8")
    flags = {"model": "starter", "captions": inputs.scratch / "corpus.txt", "output_dir": inputs.scratch / "run"}
    flags |= {"streaming": True, "max_steps": 1, "datastore_size": 2000, "stream_chunk": 4096}
    batches = stage_one(*split_settings(merge_settings(None, flags))).train_dataset
    used = [resident_gb() for _ in islice(batches, len(inputs.captions) // 32)]
    return {"captions": len(inputs.captions), "gb_by_a_fifth": max(used[: len(used) // 5]), "gb_by_all": max(used)}
