"""The Trainer of both stages."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, IterableDataset
from transformers import (
    DefaultFlowCallback,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
)

from nes_hf.hub.publishing import save_checkpoint, uploading
from nes_hf.modeling.hub import upload_repository
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.storage import MANIFEST, saving_into, written_files
from nes_hf.training.arguments import NesArguments
from nes_hf.training.batches import step_seed
from nes_hf.training.step_folders import StepFolders

Batches = Callable[[int], Iterator[dict[str, Any]]]  # from a step on, without end
Validation = Callable[[], dict[str, float]]


class _Stream(IterableDataset):
    def __init__(self, start: Callable[[], Iterator[dict[str, Any]]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.start()


class _Reseed(TrainerCallback):
    """Dropout follows from the step too."""

    def on_step_begin(self, args: NesArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        torch.manual_seed(step_seed(args.seed, state.global_step, 1 + args.process_index))


class _CountEpochs(TrainerCallback):
    """The Trainer takes an endless stream for one epoch, so this tells it where each pass over the data ends."""

    def __init__(self, steps_per_epoch: int) -> None:
        self.steps_per_epoch = steps_per_epoch

    def on_step_end(self, args: NesArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        state.epoch = state.global_step / self.steps_per_epoch
        if state.global_step % self.steps_per_epoch == 0 and state.global_step < state.max_steps:
            DefaultFlowCallback().on_epoch_end(args, state, control)


class _KeepLastSteps(TrainerCallback):
    """In place of the Trainer's own rotation, which deletes any folder named `checkpoint-*`."""

    def __init__(self, folders: StepFolders, limit: int | None) -> None:
        self.folders, self.limit = folders, limit

    def on_train_begin(self, args: NesArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        every = state.save_steps if args.save_strategy == "steps" else 1
        for path in self.folders.folder.glob("checkpoint-*") if args.save_strategy != "no" else ():
            step = int(number) if (number := path.name.removeprefix("checkpoint-")).isdecimal() else 0
            if state.global_step < step <= state.max_steps and (
                step == state.max_steps or (every and step % every == 0)
            ):
                self.folders.check_free(step)

    def on_save(self, args: NesArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if args.should_save and self.limit:
            self.folders.remove(self.limit, state.best_model_checkpoint)


def upload_run(arguments: NesArguments, **commit: Any) -> Any:
    """Upload the model that a run saved, and nothing else that its folder holds."""
    folder, hub = Path(arguments.output_dir), {"private": arguments.uploads_privately, "token": arguments.hub_token}
    commit = hub | {"revision": arguments.hub_revision} | commit
    with uploading(arguments.repository):
        if (folder / MANIFEST).is_file():  # loaded first, which leaves out any token that it holds
            return NesModel.from_pretrained(folder).push_to_hub(arguments.repository, **commit)
        commit["allow_patterns"] = list(written_files(folder))
        return upload_repository(folder, "the trained weights and their processor", arguments.repository, **commit)


class NesTrainer(Trainer):
    """Trains on batches that come sharded and normalised. Every `*_loss` and `*_share` of the output is logged.

    A `checkpoint-N` folder holds only what resuming needs. Frozen parts and the datastore are saved at the end.
    """

    loss_is_scaled_for_ga = True
    finish: Callable[[NesModel], None] | None = None  # what remains to be done to the model before it is saved

    def __init__(
        self,
        model: torch.nn.Module,
        args: NesArguments,
        batches: Batches,
        validate: Validation | None = None,
        callbacks: list[TrainerCallback] | None = None,
        steps_per_epoch: int | None = None,
    ) -> None:
        stopping = [EarlyStoppingCallback(args.patience)] if args.patience else []
        self.step_folders = StepFolders(Path(args.output_dir))
        ours: list[TrainerCallback] = [_Reseed(), _KeepLastSteps(self.step_folders, args.save_total_limit)]
        ours += [_CountEpochs(steps_per_epoch)] if steps_per_epoch else []
        args = copy.copy(args)
        # The Trainer's own upload would publish the whole folder, with its arguments and their token in a pickle.
        args.push_to_hub, args.save_total_limit = False, None
        args.restore_callback_states_from_checkpoint = True
        super().__init__(
            model,
            args,
            train_dataset=_Stream(lambda: batches(self.state.global_step)),
            eval_dataset=[] if validate else None,
            callbacks=[*ours, *stopping, *(callbacks or [])],
        )
        self.validate = validate
        self._sums: dict[str, torch.Tensor] = {}
        self._counts: Counter[str] = Counter()

    @property
    def nes_model(self) -> NesModel | None:
        """The NES model that is being trained, or None for another captioner."""
        return next((module for module in self.model.modules() if isinstance(module, NesModel)), None)

    def push_to_hub(self, commit_message: str | None = None, blocking: bool = True, **commit: Any) -> Any:
        """Save the model, and upload it."""
        self.save_model()
        return upload_run(self.args, commit_message=commit_message, **commit) if self.args.is_main_process else None

    def get_train_dataloader(self) -> DataLoader:
        """Return the batches as they come."""
        return DataLoader(self.train_dataset, batch_size=None, collate_fn=lambda batch: batch)

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Run one batch forward and backward."""
        # On captions' lengths, the CPU's fused attention has a backward pass several times slower than the plain one.
        with sdpa_kernel(SDPBackend.MATH) if self.args.device.type == "cpu" else nullcontext():
            return super().training_step(*args, **kwargs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """Return 0, since the batches have no main input to count by."""
        return 0

    def compute_loss(
        self, model: torch.nn.Module, inputs: dict[str, Any], return_outputs: bool = False, **kwargs: Any
    ) -> Any:
        """Return the model's loss, and note its terms for the log."""
        outputs = model(**inputs)
        for name, value in outputs.items():
            if name.endswith(("_loss", "_share")):
                whole_step = self.args.gradient_accumulation_steps if name.endswith("_loss") else 1
                self._sums[name] = self._sums.get(name, 0) + value.detach().float().mean() * whole_step
                self._counts[name] += 1
        return (outputs["loss"], outputs) if return_outputs else outputs["loss"]

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Log, with the mean of each term since the last time."""
        if "loss" in logs or "train_loss" in logs:
            for name, total in self._sums.items():
                logs[name] = float(self.accelerator.reduce(total, "mean")) / self._counts[name]
            self._sums, self._counts = {}, Counter()
        super().log(logs, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Run the validation, and return its figures."""
        self.model.eval()
        with torch.no_grad():
            metrics = {f"eval_{name}": value for name, value in (self.validate() if self.validate else {}).items()}
        self.log(metrics)
        self.control: TrainerControl = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the whole model or, for a `checkpoint-N`, only the weights that train."""
        folder = Path(output_dir or self.args.output_dir)
        if not self.args.should_save:
            return
        if not _internal_call:
            if self.nes_model:
                return save_checkpoint(self.nes_model, folder)
            with saving_into(folder) as draft:
                return self.model.save_pretrained(draft)
        self.step_folders.claim(folder.name)
        folder.mkdir(parents=True, exist_ok=True)
        trained = {
            name: weight.detach().cpu() for name, weight in self.model.named_parameters() if weight.requires_grad
        }
        (folder / "model.safetensors").write_bytes(save(trained | dict(self.model.named_buffers())))

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Frozen weights are missing from a checkpoint on purpose."""
