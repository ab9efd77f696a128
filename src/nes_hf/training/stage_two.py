"""Stage two: the likelihood of captions, mixed with a counterfactual regulariser."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import set_seed

from nes_hf.counterfactual.cases import Case, load_cases
from nes_hf.modeling.decoder import pad_tokens
from nes_hf.modeling.errors import NesError
from nes_hf.training.arguments import NesArguments
from nes_hf.training.batches import plan_steps, process_slices
from nes_hf.training.losses import mix, nde_loss, nll_loss, te_loss
from nes_hf.training.trainer import NesTrainer
from nes_hf.writers.base import Captioner, token_log_probs
from nes_hf.writers.kinds import load_captioner

logger = logging.getLogger(__name__)

LABELS_FOLLOW = "Objects:"  # ObjL's list comes after this, so that the model does not begin captions with lists


class Regularised(torch.nn.Module):
    """A captioner with all passes of a step in one `forward`, for mixed precision and DDP to wrap."""

    def __init__(self, captioner: Captioner, loss: str, alpha: float) -> None:
        super().__init__()
        self.captioner, self.loss, self.alpha = captioner, loss, alpha

    def _pad(self, rows: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        ids, mask = pad_tokens(rows)
        return ids.to(self.captioner.model.device), mask.to(self.captioner.model.device)

    def _effect(self, cases: Sequence[Case], factual: torch.Tensor) -> torch.Tensor:
        owners, changes = zip(
            *((row, change) for row, case in enumerate(cases) for change in case.interventions), strict=True
        )
        phrase = self._pad([cases[row].tokens[change.span] for row, change in zip(owners, changes, strict=True)])
        said = [change.counterfactual for change in changes]
        masked, mask = self.captioner.log_probs([change.masked for change in changes], said), self._pad(said)[1]
        if self.loss == "nde":
            return nde_loss(
                self.captioner.log_probs([cases[row].encoding for row in owners], said), masked, mask, *phrase
            )
        starts = torch.tensor([change.span.start for change in changes], device=mask.device)
        return te_loss(factual[list(owners)], starts, masked, mask, *phrase)

    def _object_labels(self, cases: Sequence[Case]) -> torch.Tensor:
        """ObjL: the likelihood of the list of the caption's objects, given the photo."""
        lists = [", ".join(sorted(change.phrase.lower() for change in case.interventions)) for case in cases]
        tokens = [self.captioner.tokenize(f"{LABELS_FOLLOW} {labels}")[0] for labels in lists]
        ids, mask = self._pad(tokens)
        mask[:, : len(self.captioner.tokenize(LABELS_FOLLOW)[1])] = False
        return nll_loss(self.captioner.log_probs([case.encoding for case in cases], tokens), ids, mask)

    def _masked_objects(self, cases: Sequence[Case]) -> torch.Tensor:
        """ObjMLM: the likelihood of the object phrases, when all their tokens are hidden from the context."""
        tokenizer = self.captioner.tokenizer
        choices = (tokenizer.mask_token_id, tokenizer.unk_token_id, self.captioner.end_token)
        blank = next(token for token in choices if token is not None)
        ids, mask = self._pad([case.tokens for case in cases])
        hidden = torch.zeros_like(mask)
        for row, case in enumerate(cases):
            for change in case.interventions:
                hidden[row, change.span] = True
        context = ids.masked_fill(hidden, blank).tolist()
        return nll_loss(self.captioner.log_probs([case.encoding for case in cases], context), ids, hidden)

    def forward(self, cases: Sequence[Case], tokens_in_step: float) -> dict[str, torch.Tensor]:
        """Return the loss and its terms, each divided by one count so that alpha weighs the paper's sums."""
        ids, mask = self._pad([case.tokens for case in cases])
        log_probs = self.captioner.log_probs([case.encoding for case in cases], [case.tokens for case in cases])
        nll = nll_loss(log_probs, ids, mask) / tokens_in_step
        if self.alpha == 1:
            return {"loss": nll, "nll_loss": nll}
        if self.loss in ("te", "nde"):
            regulariser = self._effect(cases, token_log_probs(log_probs, ids))
        else:
            regulariser = self._object_labels(cases) if self.loss == "objl" else self._masked_objects(cases)
        regulariser = regulariser / tokens_in_step
        return {"loss": mix(nll, regulariser, self.alpha), "nll_loss": nll, f"{self.loss}_loss": regulariser}

    def save_pretrained(self, folder: Path) -> None:
        """Save the captioner."""
        self.captioner.save_pretrained(folder)

    def gradient_checkpointing_enable(self, **options: Any) -> None:
        """Switch on the captioner's gradient checkpointing."""
        self.captioner.model.gradient_checkpointing_enable(**options)


def _cases(captioner: Captioner, folder: str, arguments: NesArguments) -> list[Case]:
    cases, left_out = load_cases(captioner, folder, arguments.max_caption_tokens)
    arguments.check_overlong(left_out, left_out + sum(len(case.interventions) for case in cases))
    if left_out:
        logger.warning("%s: %d rows are left out; see --max-caption-tokens.", folder, left_out)
    return cases


def stage_two(settings: dict[str, Any], arguments: NesArguments) -> NesTrainer:
    """Encode the counterfactuals and return their trainer."""
    if not arguments.model:
        raise NesError("Stage two continues from a trained captioner: give --model.")
    if arguments.patience and not arguments.eval_counterfactuals:
        raise NesError("Stopping on convergence needs --eval-counterfactuals.")
    set_seed(arguments.seed)
    options: dict[str, Any] = {"device": str(arguments.device), "trainable": True, "datastore": arguments.datastore}
    options |= {"instruction": arguments.instruction} if arguments.instruction else {}
    if arguments.peft_rank:
        options["precision"] = "bfloat16" if arguments.bf16 else "float16" if arguments.fp16 else "float32"
    captioner = load_captioner(
        arguments.model, arguments.held_out_heads, arguments.peft_rank, settings=settings, **options
    )
    cases = _cases(captioner, str(arguments.counterfactuals), arguments)
    held_out = _cases(captioner, arguments.eval_counterfactuals, arguments) if arguments.eval_counterfactuals else []
    model, lengths = (
        Regularised(captioner, arguments.loss, arguments.alpha),
        np.array([len(case.tokens) for case in cases]),
    )
    steps_per_epoch = math.ceil(len(cases) / arguments.step_size)
    if arguments.max_steps < 1:
        arguments.max_steps = math.ceil(arguments.num_train_epochs * steps_per_epoch)

    def batches(first_step: int) -> Iterator[dict[str, Any]]:
        epochs = (plan_steps(lengths, arguments.step_size, np.random.default_rng([arguments.seed, n])) for n in count())
        for rows in islice((rows for steps in epochs for rows in steps), first_step, None):
            share = float(lengths[rows].sum()) / arguments.world_size
            for part in process_slices(arguments):
                yield {"cases": [cases[row] for row in rows[part]], "tokens_in_step": share}

    def validate() -> dict[str, float]:
        tokens, size = sum(len(case.tokens) for case in held_out), arguments.per_device_eval_batch_size
        terms = [model(held_out[start : start + size], tokens) for start in range(0, len(held_out), size)]
        return {name: sum(float(batch[name]) for batch in terms) for name in terms[0]}

    return NesTrainer(model, arguments, batches, validate if held_out else None, steps_per_epoch=steps_per_epoch)
