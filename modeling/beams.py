"""transformers' beam search, with the same results and less work.

That one gives every beam its own copy of the prompt and of the cache, reorders the copies at each step, and runs
finished prompts until the slowest is done. Here a prompt's beams are further positions of one sequence, each masked
to its own ancestors, so nothing is copied; and a finished prompt leaves the batch.
"""

import inspect
from functools import partial

import torch
from torch.nn.functional import pad
from transformers import DynamicCache, GenerationConfig, GPT2LMHeadModel

from .guidance import Guide

_UNDERSTOOD = {
    *("num_beams", "num_return_sequences", "max_new_tokens", "length_penalty", "use_cache", "transformers_version"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "_from_model_config"),
}
_NEVER = -1e9
# transformers renamed this argument within version 5, and earlier releases swallow the new name without a word.
CACHE = "cache" if "cache" in inspect.signature(GPT2LMHeadModel.forward).parameters else "past_key_values"


def is_plain_beam_search(settings: GenerationConfig) -> bool:
    """Return whether `beam_search` understands all that these settings ask for."""
    asked = {name for name, value in settings.to_diff_dict().items() if value is not False and value is not None}
    return (
        asked <= _UNDERSTOOD
        and settings.use_cache
        and (settings.num_beams or 1) > 1
        and isinstance(settings.eos_token_id, int)
    )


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
    width, end, limit, device = settings.num_beams, settings.eos_token_id, settings.max_new_tokens, embeds.device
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
