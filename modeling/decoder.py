"""GPT-2 behind a soft prefix: its adapter, its input layout, and generation that reads each prompt once."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, layer_norm, linear
from transformers import DynamicCache, GenerationConfig, GPT2Config, GPT2LMHeadModel, LogitsProcessorList
from transformers.pytorch_utils import Conv1D

from .beams import CACHE, beam_search, is_plain_beam_search
from .configuration_nes import NesConfig
from .errors import NesError
from .guidance import Guide

CACHED_LOGITS = 1 << 19  # so many at a time stay in a CPU's cache through the softmax and its gradient


class LowRank(Conv1D):
    """A GPT-2 projection with a low-rank adapter. The frozen weights keep their names."""

    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        super().__init__(outputs, inputs)
        self.adapter_down = nn.Parameter(torch.randn(inputs, rank) / inputs**0.5)
        self.adapter_up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the projection plus the adapter's change to it."""
        return super().forward(hidden) + hidden @ self.adapter_down @ self.adapter_up


class FinalNorm(nn.LayerNorm):
    """GPT-2's last normalisation in float32, since a few of its outputs are huge and every logit reads them."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Normalise the hidden states."""
        return layer_norm(hidden.float(), self.normalized_shape, self.weight.float(), self.bias.float(), self.eps)


class OutputLayer(nn.Linear):
    """Logits in float32. GPT-2's lie near -100, where bfloat16 has steps of a half and so picks other tokens."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the logits. Only training keeps mixed precision, since it picks no token."""
        with nullcontext() if self.training else torch.autocast(hidden.device.type, enabled=False):
            return linear(hidden.float(), self.weight.float(), None)


def build_decoder(config: NesConfig) -> GPT2LMHeadModel:
    """Return an untrained GPT-2 of the config's shape."""
    dropouts = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), config.dropout)
    settings = GPT2Config(**(config.decoder_config or {}) | dropouts)
    if settings.activation_function == "gelu_new":
        settings.activation_function = "gelu_pytorch_tanh"  # the same function in one kernel
    decoder = GPT2LMHeadModel(settings)
    decoder.transformer.ln_f = FinalNorm(settings.n_embd, settings.layer_norm_epsilon)
    decoder.lm_head.__class__ = OutputLayer  # in place, so that it stays tied to the token embedding
    for name, module in list(decoder.named_modules()):
        if config.lora_rank and isinstance(module, Conv1D):
            decoder.set_submodule(name, LowRank(module.nf, module.nx, config.lora_rank))
    return decoder


def pad_tokens(rows: Sequence[Sequence[int]], value: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Return ids padded on the right, and their mask."""
    longest = max(map(len, rows))
    ids = torch.tensor([[*row, *[value] * (longest - len(row))] for row in rows], dtype=torch.long)
    return ids, torch.arange(longest) < torch.tensor([[len(row)] for row in rows])


def caption_states(
    decoder: GPT2LMHeadModel,
    prefix: torch.Tensor,
    prompt_ids: torch.Tensor,
    prompt_mask: torch.Tensor,
    caption_ids: torch.Tensor,
    caption_mask: torch.Tensor,
) -> torch.Tensor:
    """Return the hidden state that predicts each caption token, (batch, caption length, width).

    Each row is closed up, so all its padding trails it, where causal attention needs no mask.
    """
    ids, mask = torch.cat([prompt_ids, caption_ids], 1), torch.cat([prompt_mask, caption_mask], 1)
    order = (~mask).byte().argsort(dim=1, stable=True)[:, : int(mask.sum(1).max()) - 1]
    embeds = torch.cat([prefix, decoder.transformer.wte(ids.gather(1, order)).to(prefix.dtype)], 1)
    hidden = decoder.transformer(inputs_embeds=embeds, use_cache=False)[0]
    places = prefix.shape[1] + prompt_mask.sum(1, keepdim=True) + caption_mask.cumsum(1) - 2
    return hidden.gather(1, places.clamp(0, hidden.shape[1] - 1)[..., None].expand(-1, -1, hidden.shape[-1]))


def summed_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the sum of the cross-entropies of logits (tokens, vocabulary), in float32."""
    rows = max(1, CACHED_LOGITS // logits.shape[1] if logits.is_cpu else len(logits))
    blocks = zip(logits.split(rows), labels.split(rows), strict=True)
    return torch.stack([cross_entropy(block.float(), wanted, reduction="sum") for block, wanted in blocks]).sum()


def left_padded(
    decoder: GPT2LMHeadModel, prefix: torch.Tensor, prompt_ids: torch.Tensor, prompt_mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each prefix and prompt as embeddings that end at the last position, with their mask."""
    embeds = torch.cat([prefix, decoder.transformer.wte(prompt_ids)], 1)
    mask = torch.cat([prompt_mask.new_ones(prefix.shape[:2]), prompt_mask], 1)
    order = mask.byte().argsort(dim=1, stable=True)  # padding first
    return embeds.gather(1, order[..., None].expand_as(embeds)), mask.gather(1, order).long()


def continue_prompts(
    decoder: GPT2LMHeadModel,
    prefix: torch.Tensor,
    prompt_ids: torch.Tensor,
    prompt_mask: torch.Tensor,
    generation: GenerationConfig,
    guide: Guide | None = None,
    **arguments: Any,
) -> Any:
    """Generate after each prefix and prompt, and return only the new tokens."""
    embeds, mask = left_padded(decoder, prefix, prompt_ids, prompt_mask)
    if generation.max_new_tokens > (room := decoder.config.n_positions - embeds.shape[1]):
        raise NesError(f"max_new_tokens can be {room} at most: the decoder has no more positions.")
    if not arguments and is_plain_beam_search(generation):
        return beam_search(decoder, embeds, mask, generation, guide)
    if guide:
        arguments["logits_processor"] = LogitsProcessorList([guide, *arguments.get("logits_processor", [])])
    copies = max(generation.num_beams or 1, generation.num_return_sequences or 1)
    if copies > 1 and embeds.shape[1] > 1 and generation.use_cache and not generation.cache_implementation:
        # transformers would copy the prompt for every beam first, and run every copy.
        cache = DynamicCache(config=decoder.config)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        decoder.transformer(
            inputs_embeds=embeds[:, :-1], attention_mask=mask[:, :-1], position_ids=positions[:, :-1], **{CACHE: cache}
        )
        cache.batch_repeat_interleave(copies)
        arguments[CACHE] = cache
    return decoder.generate(inputs_embeds=embeds, attention_mask=mask, generation_config=generation, **arguments)
