"""Steering the decoder toward the wording of the retrieved captions, and away from words that it has written."""

from collections.abc import Sequence

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor

LONGEST_MATCH = 3  # tokens, so that with the next one the n-grams are CIDEr's
CONTENT_RARITY = 2.0  # in nats; "with" and "the" are commoner, and may be repeated


def token_rarity(captions: Sequence[Sequence[int]], vocabulary_size: int) -> torch.Tensor:
    """Return each token's inverse document frequency among tokenized captions, in nats."""
    counts = torch.tensor([token for tokens in captions for token in set(tokens)], dtype=torch.long)
    return (len(captions) / (counts.bincount(minlength=vocabulary_size) + 1)).log().clamp(min=0)


class Guide(LogitsProcessor):
    """Rewards each next token by how many retrieved captions continue the last few tokens with it.

    `retrieved` holds the tokenized captions for each prompt, each closed by the token `end`.
    """

    def __init__(
        self,
        retrieved: Sequence[Sequence[Sequence[int]]],
        rarity: torch.Tensor,
        end: int,
        weight: float,
        repeat_penalty: float,
    ) -> None:
        joined = [torch.tensor([end, *(token for tokens in texts for token in tokens)]) for texts in retrieved]
        self.texts = pad_sequence(joined, batch_first=True, padding_value=-1).to(rarity.device)
        self.weights = torch.tensor([weight / max(1, len(texts)) for texts in retrieved], device=rarity.device)
        self.rarity, self.end, self.repeat_costs = rarity, end, repeat_penalty * (rarity > CONTENT_RARITY)

    def steer(self, log_probs: torch.Tensor, tokens: torch.Tensor, prompts: torch.Tensor) -> torch.Tensor:
        """Return new log_probs (prompts, beams, vocabulary) after tokens (prompts, beams, length) of those prompts."""
        texts, written = self.texts[prompts][:, None], pad(tokens, (1, 0), value=self.end)
        following = texts[..., 1:].expand(-1, tokens.shape[1], -1)
        matching = following >= 0
        matches = matching.float()
        for back in range(1, min(LONGEST_MATCH, written.shape[-1]) + 1):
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
