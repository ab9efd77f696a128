"""GPT-2 behind a soft prefix: its adapter, its input layout, and a guided beam search that reads a prompt once."""

import copy
import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy, layer_norm, linear, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    DynamicCache,
    GenerationConfig,
    GPT2Config,
    GPT2LMHeadModel,
    LogitsProcessor,
    LogitsProcessorList,
)
from transformers.pytorch_utils import Conv1D

from .adapter import LowRank
from .configuration_nes import NesConfig, WritingSettings
from .errors import NesError
from .int8 import GELU_ZERO, MIDDLE, Int8Linear

_UNDERSTOOD = {
    *("num_beams", "num_return_sequences", "max_new_tokens", "length_penalty", "use_cache", "transformers_version"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "_from_model_config"),
}
_NEVER = -1e9
# transformers renamed this argument within version 5, and earlier releases swallow the new name without a word.
CACHE = "cache" if "cache" in inspect.signature(GPT2LMHeadModel.forward).parameters else "past_key_values"

CACHED_LOGITS = 1 << 19  # so many at a time stay in a CPU's cache through the softmax and its gradient


def token_rarity(captions: Sequence[Sequence[int]], vocabulary_size: int) -> torch.Tensor:
    """Return each token's inverse document frequency among tokenized captions, in nats."""
    counts = torch.tensor([token for tokens in captions for token in set(tokens)], dtype=torch.long)
    return (len(captions) / (counts.bincount(minlength=vocabulary_size) + 1)).log().clamp(min=0)


class Guide(LogitsProcessor):
    """Rewards each next token by how many retrieved captions continue the last few tokens with it.

    `retrieved` holds the tokenized captions for each prompt, each closed by the token `end`, and `openings` the tokens
    of the caption that each prompt ends with.
    """

    def __init__(
        self,
        retrieved: Sequence[Sequence[Sequence[int]]],
        rarity: torch.Tensor,
        end: int,
        settings: WritingSettings,
        openings: Sequence[Sequence[int]] = (),
    ) -> None:
        weight, self.longest_match = settings.guidance_weight, settings.guidance_tokens
        joined = [torch.tensor([end, *(token for tokens in texts for token in tokens)]) for texts in retrieved]
        self.texts = pad_sequence(joined, batch_first=True, padding_value=-1).to(rarity.device)
        self.weights = torch.tensor([weight / max(1, len(texts)) for texts in retrieved], device=rarity.device)
        backwards = pad_tokens([[*reversed(tokens), end] for tokens in openings or [[]] * len(retrieved)], end)[0]
        self.rarity, self.openings = rarity, backwards.flip(1).to(rarity.device)
        self.repeat_costs = settings.repeat_penalty * (rarity > settings.content_rarity)

    def steer(self, log_probs: torch.Tensor, tokens: torch.Tensor, prompts: torch.Tensor) -> torch.Tensor:
        """Return new log_probs (prompts, beams, vocabulary) after tokens (prompts, beams, length) of those prompts."""
        texts, opened = self.texts[prompts][:, None], self.openings[prompts][:, None].expand(-1, tokens.shape[1], -1)
        written = torch.cat([opened, tokens], -1)
        tokens = written[..., 1:]
        following = texts[..., 1:].expand(-1, tokens.shape[1], -1)
        matching = following >= 0
        matches = matching.float()
        for back in range(1, min(self.longest_match, written.shape[-1]) + 1):
            earlier = pad(texts, (back - 1, 0), value=-1)[..., : following.shape[-1]]
            matching = matching & (earlier == written[..., -back, None])
            matches += matching
        rewards = torch.zeros_like(log_probs).scatter_add_(-1, following.clamp(min=0), matches.to(log_probs.dtype))
        rewards *= self.rarity * self.weights[prompts, None, None]
        return log_probs + rewards.scatter_(-1, tokens, -self.repeat_costs[tokens].to(rewards.dtype))

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        shape = (len(self.texts), len(scores) // len(self.texts))
        prompts = torch.arange(len(self.texts), device=scores.device)
        return self.steer(scores.unflatten(0, shape), input_ids.unflatten(0, shape), prompts).flatten(0, 1)


def is_plain_beam_search(settings: GenerationConfig) -> bool:
    """Return whether `beam_search` understands all that these settings ask for."""
    asked = {name for name, value in settings.to_diff_dict().items() if value is not False and value is not None}
    return asked <= _UNDERSTOOD and settings.use_cache and isinstance(settings.eos_token_id, int)


def _take(values: torch.Tensor, beams: torch.Tensor) -> torch.Tensor:
    """values (prompts, beams, n) at beams (prompts, k)."""
    return values.take_along_dim(beams[..., None], 1)


def beam_search(
    decoder: GPT2LMHeadModel,
    embeds: torch.Tensor,
    mask: torch.Tensor,
    settings: GenerationConfig,
    guide: Guide | None = None,
) -> torch.Tensor:
    """Return new tokens, (prompts * returned, length), after left-padded embeds (prompts, length, width)."""
    width, end, limit, device = settings.num_beams or 1, settings.eos_token_id, settings.max_new_tokens, embeds.device
    penalty = 1.0 if settings.length_penalty is None else settings.length_penalty
    cache, positions = DynamicCache(config=decoder.config), (mask.cumsum(1) - 1).clamp(min=0)
    run = partial(decoder.transformer, **{CACHE: cache})
    hidden = run(inputs_embeds=embeds, attention_mask=mask, position_ids=positions)[0][:, -1:]

    best = torch.full((len(embeds), width, limit), end, device=device)
    best_scores = torch.full((len(embeds), width), _NEVER, device=device)
    # For the prompts still running: their rows, and each beam's tokens, log-probability and visible positions.
    rows, tokens = torch.arange(len(embeds), device=device), best[:, :1, :0]
    scores, visible, last = best_scores.new_zeros(len(embeds), 1), mask.bool()[:, None], positions[:, -1:]
    for length in range(1, limit + 1):
        log_probs = decoder.lm_head(hidden).float().log_softmax(-1)
        log_probs = guide.steer(log_probs, tokens, rows) if guide else log_probs
        scores, chosen = (
            log_probs.add_(scores[..., None]).flatten(1).topk(2 * width)
        )  # twice, since up to half of them end here
        parents, new = chosen // log_probs.shape[-1], chosen % log_probs.shape[-1]
        tokens, ended = torch.cat([_take(tokens, parents), new[..., None]], -1), (new == end) | (length == limit)

        finished = (scores / length**penalty).masked_fill(~ended, _NEVER)[:, :width]
        best_scores[rows], order = torch.cat([best_scores[rows], finished], 1).topk(width)
        best[rows] = _take(torch.cat([best[rows], pad(tokens[:, :width], (0, limit - length), value=end)], 1), order)

        scores, order = scores.masked_fill(ended, _NEVER).topk(width)
        tokens, visible = _take(tokens, order), _take(visible, parents.gather(1, order))
        hopeful = (scores[:, 0] / length**penalty > best_scores[rows, -1]) & (length < limit)
        if not hopeful.any():
            break
        if not hopeful.all():
            rows, tokens, scores, visible, last = (tensor[hopeful] for tensor in (rows, tokens, scores, visible, last))
            cache.batch_select_indices(hopeful.nonzero()[:, 0])
        visible = torch.cat([visible, torch.eye(width, dtype=torch.bool, device=device).expand(len(rows), -1, -1)], -1)
        bias = embeds.new_zeros(visible.shape).masked_fill(~visible, torch.finfo(embeds.dtype).min)[:, None]
        places = (last + length).expand(-1, width)
        hidden = run(tokens[..., -1].contiguous(), attention_mask=bias, position_ids=places)[0]

    returned = best[:, : settings.num_return_sequences or 1].flatten(0, 1)
    return returned[:, : int((returned != end).sum(1).max()) + 1]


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


class Int8OutputLayer(Int8Linear):
    """Logits, up to a constant. GPT-2's few huge outputs meet nearly equal weights, and shrink with their spread."""

    def __init__(self, weight: torch.Tensor) -> None:
        spreads = weight.detach().std(0).clamp(min=1e-8)
        super().__init__((weight - weight.mean(0)) / spreads, None)
        self.spreads = spreads

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the logits."""
        return super().forward(hidden * self.spreads)


def in_int8(decoder: GPT2LMHeadModel) -> GPT2LMHeadModel:
    """Return a twin of the decoder for writing only, whose layers, with any adapter merged in, multiply in int8."""
    twin = copy.deepcopy(decoder, {id(weight): weight for weight in decoder.parameters()})
    for name, layer in list(twin.named_modules()):
        if isinstance(layer, Conv1D):
            weight = layer.weight + (layer.adapter_down @ layer.adapter_up if isinstance(layer, LowRank) else 0)
            twin.set_submodule(name, Int8Linear(weight.T, layer.bias, GELU_ZERO if "mlp.c_proj" in name else MIDDLE))
    for block in twin.transformer.h if decoder.config.activation_function == "gelu_pytorch_tanh" else ():
        block.mlp.act = nn.GELU()  # within rounding of the tanh form, and on a CPU five times as quick
    twin.lm_head = Int8OutputLayer(decoder.lm_head.weight)
    return twin.eval()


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
