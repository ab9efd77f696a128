"""A corpus in a model's own words, for a datastore that may be shipped where the original may not."""

import random
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from tqdm import tqdm
from transformers import DynamicCache

from nes_hf.modeling.agreement import repeats_noun
from nes_hf.modeling.datastore import text_mark
from nes_hf.modeling.decoder import CACHE, left_padded
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.terms import TermList, words_of

BATCH = 192
LONGEST = 22  # tokens
SAMPLING: dict[str, Any] = {"top_k": 20, "temperature": 0.75}


@torch.no_grad()
def sample_captions(model: NesModel, recalled: Sequence[Recollection]) -> list[str]:
    """Return a sampled caption for each recollection. A finished one leaves the batch, which `generate` does not do."""
    inputs, body, end = model.writer.condition(recalled), model.decoder.transformer, model.tokenizer.eos_token_id
    prompts = inputs["prompt_ids"].to(model.device), inputs["prompt_mask"].to(model.device)
    embeds, mask = left_padded(model.decoder, model.suppress(model.map_to_prefix(inputs), inputs)[0], *prompts)
    cache, positions = DynamicCache(config=body.config), (mask.cumsum(1) - 1).clamp(min=0)
    tokens, rows = mask.new_full((len(mask), LONGEST), end), torch.arange(len(mask), device=model.device)
    for step in range(LONGEST):
        hidden = body(inputs_embeds=embeds, attention_mask=mask, position_ids=positions, **{CACHE: cache})[0]
        logits, likeliest = model.decoder.lm_head(hidden[:, -1]).topk(SAMPLING["top_k"])
        new = likeliest.gather(1, (logits / SAMPLING["temperature"]).softmax(-1).multinomial(1))
        tokens[rows, step] = new[:, 0]
        going = (new[:, 0] != end).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(rows):
            cache.batch_select_indices(going)
        rows, embeds, mask = rows[going], body.wte(new[going]), pad(mask[going], (0, 1), value=1)
        positions = positions[going, -1:] + 1
    return model.tokenizer.batch_decode(tokens, skip_special_tokens=True)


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
            recalled = [
                Recollection(
                    PhotoFeatures(features),
                    [row] * model.config.fused_captions,
                    kept=dict.fromkeys(store[row].entities[:4], 1.0),
                )
                for row, features in zip(batch, store.features_of(torch.tensor(batch)), strict=True)
            ]
            for text in sample_captions(model, recalled):
                if (
                    text.endswith(".")
                    and not repeats_noun(text, model.memory.nouns, ENGLISH)
                    and (mark := text_mark(text)) not in taken
                ):
                    taken.add(mark)
                    captions.append(ENGLISH.tidy(" ".join(text.split())))
            progress.update(min(len(captions), count) - progress.n)
            if len(captions) >= count:
                break
    return captions[:count]


def _trigrams(text: str) -> list[tuple[str, ...]]:
    words = ["", *words_of(text), ""]
    return list(zip(words, words[1:], words[2:], strict=False))


def sound_captions(captions: Iterable[str], corpus: Iterable[str], names: TermList) -> list[str]:
    """Return the captions that name something and have at most one run of three words that the corpus lacks.

    A small model's other lines are often broken, as "There are several different types of types" is.
    """
    seen = {trigram for text in corpus for trigram in _trigrams(text)}
    return [text for text in captions if names.find(text) and sum(one not in seen for one in _trigrams(text)) <= 1]
