"""A corpus in a model's own words, for a datastore that may be shipped where the original may not."""

import random
from collections.abc import Iterable
from typing import Any

import torch
from tqdm import tqdm

from nes_hf.modeling.datastore import text_mark
from nes_hf.modeling.entities import Reading
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.selection import repeats_noun

BATCH = 256
LONGEST = 22  # tokens
SAMPLING: dict[str, Any] = {"do_sample": True, "top_k": 20, "temperature": 0.75, "max_new_tokens": LONGEST}


def paraphrase(model: NesModel, count: int, avoid: Iterable[str], seed: int = 0) -> list[str]:
    """Return up to `count` distinct captions, each sampled from a datastore caption's embedding and entities.

    None equals a line of the datastore or of `avoid`, whatever its case and punctuation, and none names a thing twice.
    """
    store, captions = model.datastore, []
    taken = {text_mark(text) for text in avoid} | {text_mark(entry.caption) for entry in store.entries()}
    rows = random.Random(seed).sample(range(len(store)), len(store))
    torch.manual_seed(seed)
    with tqdm(total=count, desc="Writing captions") as progress:
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            # The caption itself fills the places of the retrieved ones, which saves a search.
            readings = [
                Reading(features, [row] * model.config.fused_captions, kept=dict.fromkeys(store[row].entities[:4], 1.0))
                for row, features in zip(batch, store.features_of(torch.tensor(batch)), strict=True)
            ]
            for text in model.tokenizer.batch_decode(model.decode(readings, **SAMPLING), skip_special_tokens=True):
                if (
                    text.endswith(".")
                    and not repeats_noun(text, model.nouns)
                    and (mark := text_mark(text)) not in taken
                ):
                    taken.add(mark)
                    captions.append(" ".join(text.split()))
            progress.update(min(len(captions), count) - progress.n)
            if len(captions) >= count:
                break
    return captions[:count]
