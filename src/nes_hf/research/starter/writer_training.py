"""Training the starter's writer on its lines."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize
from transformers import set_seed
from transformers.trainer_utils import get_last_checkpoint

from nes_hf.data.recipes import read_recipe
from nes_hf.features.embedding import embed_captions
from nes_hf.features.noise import Noise
from nes_hf.hub.loading import open_encoders
from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.datastore import image_mark, text_mark
from nes_hf.modeling.decoder import pad_tokens
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.memory import Recollection, count_votes
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.terms import TermList
from nes_hf.preparation.indexing import build_datastore, search_many
from nes_hf.research.starter.writer_text import Line
from nes_hf.training.arguments import NesArguments, merge_settings, split_settings
from nes_hf.training.assembly import assemble, open_decoder
from nes_hf.training.batches import plan_steps, step_seed
from nes_hf.training.trainer import NesTrainer

RECIPE = "starter/writer"
FROM_NEIGHBOURS = 0.7  # the share of lines whose input is the mean of their neighbours, as a photo's is


class LineBatches:
    """Yields batches of lines from a given step on. Row n of the model's datastore is the source of line n."""

    def __init__(self, model: NesModel, arguments: NesArguments, lines: Sequence[Line]) -> None:
        self.model, self.arguments, self.lines = model, arguments, lines
        calibration, sources = model.parts.encoder.calibration, [line.source for line in lines]
        self.noise = Noise(calibration.input_noise * arguments.input_noise)
        self.vectors = embed_captions(model.parts.encoder, [source.text for source in sources]).float()
        queries = Noise(calibration.query_noise * arguments.query_noise)(self.vectors, torch.Generator().manual_seed(0))
        apart = [[text_mark(source.text), image_mark(str(source.image_id))] for source in sources]
        self.neighbours = search_many(model.datastore, queries, model.config.retrieved_captions, apart)
        self.tokens = model.processor.encode([line.text for line in lines])
        prompts = model.processor.encode([", ".join(line.entities) for line in lines])
        self.lengths = np.array([len(own) + len(prompt) for own, prompt in zip(self.tokens, prompts, strict=True)])

    def _steps(self) -> Iterator[np.ndarray]:
        for epoch in count():
            yield from plan_steps(self.lengths, self.arguments.step_size, np.random.default_rng(epoch))

    def _recollection(self, row: int, vector: torch.Tensor) -> Recollection:
        line, store, rows = self.lines[row], self.model.datastore, self.neighbours[row].tolist()
        rejected = [name for name in count_votes([store[near] for near in rows]) if name not in store[row].entities]
        entities = {"kept": dict.fromkeys(line.entities, 1.0), "rejected": dict.fromkeys(rejected, 0.0)}
        return Recollection(PhotoFeatures(vector), rows, is_plain=line.is_plain, **entities)  # type: ignore[arg-type]

    def __call__(self, first_step: int) -> Iterator[dict[str, Any]]:
        for step, rows in islice(enumerate(self._steps()), first_step, None):
            generator = torch.Generator().manual_seed(step_seed(self.arguments.seed, step))
            around = normalize(self.vectors[self.neighbours[rows]].mean(1), dim=-1)
            is_blurred = torch.rand(len(rows), 1, generator=generator) < FROM_NEIGHBOURS
            vectors = self.noise(torch.where(is_blurred, around, self.vectors[rows]), generator)
            inputs = self.model.writer.condition(list(map(self._recollection, rows, vectors)))
            labels, mask = pad_tokens([self.tokens[row] for row in rows], -100)
            yield inputs | {"labels": labels, "num_items_in_batch": int(mask.sum())}


def train_writer(
    encoder: Path, terms: TermList, lines: Sequence[Line], names: Sequence[str], output: Path, **flags: Any
) -> None:
    """Save a model that was trained on the lines, and whose tokens spell the `names` well. A stopped run continues."""
    given = {"encoder": encoder, "captions": "lines", "output_dir": output} | flags
    settings, arguments = split_settings(merge_settings(RECIPE, given))
    config = NesConfig.from_settings(**settings)
    encoders = open_encoders(config.encoder, None, arguments.device, arguments.precision)
    set_seed(arguments.seed)
    texts = [*(line.text for line in lines), *(f"{name.capitalize()} {name}=" for name in names)]
    model = assemble(config, encoders, open_decoder(config.decoder), terms, texts)
    captions, images = ([str(line.source[field]) for line in lines] for field in (0, 1))
    model.use_datastore(build_datastore(*encoders, captions, images, terms))
    encoders[0].unload()
    if arguments.max_steps < 1:
        arguments.max_steps = round(arguments.num_train_epochs * len(lines) / arguments.step_size)
    trainer = NesTrainer(model, arguments, LineBatches(model, arguments, lines))
    trainer.train(resume_from_checkpoint=get_last_checkpoint(output))
    shown = {name: value for name, value in read_recipe(RECIPE).items() if name != "encoder"}
    model.parts.history = {"stages": [{"settings": shown, "steps": trainer.state.global_step, "results": {}}]}
    trainer.save_model()
