"""Stage one's batches. Each step's examples and noise follow from the seed and the step alone.

So a run is the same whether it is resumed, accumulated or spread over processes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import torch

from nes_hf.features.noise import Noise
from nes_hf.modeling.datastore import Entry
from nes_hf.modeling.decoder import pad_tokens
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.memory import Recollection, count_votes
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.training.arguments import NesArguments
from nes_hf.training.examples import Examples

POOL = 50  # steps whose examples are sorted by length together, so that a batch holds little padding


def sort_for_training(key: Sequence[str], retrieved: Sequence[Entry]) -> tuple[list[str], list[str]]:
    """Return the caption's own entities as kept, and every other retrieved one as rejected."""
    return list(key), [name for name in count_votes(retrieved) if name not in key]


def plan_steps(lengths: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Return one pass over the examples as (steps, size) rows, the last step filled up from the first."""
    order = np.resize(random.permutation(len(lengths)), -(-len(lengths) // size) * size)
    pools = np.split(order, range(POOL * size, len(order), POOL * size))
    steps = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools]).reshape(-1, size)
    return steps[random.permutation(len(steps))]


def process_slices(arguments: NesArguments) -> list[slice]:
    """Return this process's part of a step, a slice for each accumulated batch."""
    size, count = arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps
    return [
        slice(batch * size, (batch + 1) * size)
        for batch in range(count * arguments.process_index, count * (arguments.process_index + 1))
    ]


def step_seed(seed: int, step: int, stream: int = 0) -> int:
    """Return the seed of one stream of random numbers in one step."""
    return int(np.random.SeedSequence([seed, step, stream]).generate_state(1)[0])


def mislead_neighbours(neighbours: torch.Tensor, share: float, generator: torch.Generator) -> torch.Tensor:
    """Replace a third of the neighbours (captions, k), for a share of the captions, by those of the caption before."""
    chosen = torch.rand(len(neighbours), 1, generator=generator) < share
    places = torch.rand(neighbours.shape, generator=generator).argsort(1) < neighbours.shape[1] // 3
    return torch.where(chosen & places, neighbours.roll(1, 0), neighbours)


class CaptionBatches:
    """Yields this process's batches from a given step on, without end."""

    def __init__(
        self, model: NesModel, arguments: NesArguments, chunks: Callable[[], Iterable[Examples]], noise: Noise
    ) -> None:
        self.model, self.arguments, self.chunks, self.noise = model, arguments, chunks, noise

    def _steps(self) -> Iterator[tuple[Examples, np.ndarray, np.ndarray]]:
        """Without end: the examples, a step's rows, and a draw for each entity that orders it and may drop it."""
        arguments, config = self.arguments, self.model.config
        for epoch in count():
            examples = None
            for number, examples in enumerate(self.chunks()):
                random = np.random.default_rng([arguments.seed, epoch, number])
                draws = random.random((len(examples), config.max_entities), dtype=np.float32)
                present = np.arange(config.max_entities) < np.array([[len(names)] for names in examples.entities])
                draws[~present | (draws < arguments.entity_dropout) | (config.entity_source == "none")] = -1
                lengths = np.array([len(row) for row in examples.tokens]) + 2 * (draws >= 0).sum(1).clip(min=1)
                for rows in plan_steps(lengths, arguments.step_size, random):
                    yield examples, rows, draws[rows]
            if examples is None:
                raise NesError("No caption is left to train on: all are too long, or their images were filtered.")

    def _recollection(
        self, entities: list[str], retrieved: torch.Tensor, features: torch.Tensor, draws: np.ndarray
    ) -> Recollection:
        model, neighbours = self.model, [row for row in retrieved.tolist() if row >= 0]
        sorted_out = neighbours[: model.config.retrieved_captions] if model.config.suppresses else []
        kept, rejected = sort_for_training(entities, [model.datastore[neighbour] for neighbour in sorted_out])
        prompt = [kept[place] for place in np.argsort(draws) if draws[place] >= 0]
        return Recollection(
            PhotoFeatures(features), neighbours, kept=dict.fromkeys(prompt, 1.0), rejected=dict.fromkeys(rejected, 0.0)
        )

    def __call__(self, first_step: int) -> Iterator[dict[str, Any]]:
        arguments = self.arguments
        for step, (examples, rows, draws) in islice(enumerate(self._steps()), first_step, None):
            generator = torch.Generator().manual_seed(step_seed(arguments.seed, step))
            clean = examples.features[rows].float()
            features = torch.where(examples.noised[rows, None], self.noise(clean, generator), clean)
            tokens = [examples.tokens[row] for row in rows]
            neighbours = mislead_neighbours(examples.neighbours[rows], arguments.misleading_share, generator)
            inputs = list(zip([examples.entities[row] for row in rows], neighbours, features, draws, strict=True))
            for part in process_slices(arguments):
                recalled = [self._recollection(*example) for example in inputs[part]]
                # Processes average their gradients, so each divides by its share of the step's tokens.
                share = sum(map(len, tokens)) / arguments.world_size
                labels = pad_tokens(tokens[part], -100)[0]
                yield self.model.writer.condition(recalled) | {"labels": labels, "num_items_in_batch": share}
