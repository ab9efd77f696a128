"""A training run from start to finish, and the checkpoint that it leaves."""

import json
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from nes_hf.data.destinations import sole_writer, started_over
from nes_hf.features.processes import Processes
from nes_hf.hub.cards import write_card
from nes_hf.hub.publishing import uploading
from nes_hf.modeling.errors import loading
from nes_hf.modeling.hub import open_repository
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.training.arguments import NesArguments, merge_settings, split_settings
from nes_hf.training.rehearsal import TRAINED_SINCE
from nes_hf.training.run_folder import PATHS, STATE_FILE, RunFolder
from nes_hf.training.stage_one import prepare_together, stage_one
from nes_hf.training.stage_two import stage_two
from nes_hf.training.trainer import NesTrainer, upload_run

logger = logging.getLogger(__name__)


def _record_history(trainer: NesTrainer, model: NesModel, settings: dict[str, Any], arguments: NesArguments) -> None:
    shown = {
        name: Path(value).name if name in PATHS and value and Path(value).exists() else value
        for name, value in settings.items()
    }
    results = {name: value for row in trainer.state.log_history for name, value in row.items()}
    kept = {name: value for name, value in results.items() if name.startswith("eval_") or name == "train_loss"}
    stage = {"settings": shown, "steps": trainer.state.global_step, "results": kept}
    history = model.parts.history
    model.parts.history = {"stages": [*history.get("stages", []), stage], "terms": history.get("terms")}
    if given := arguments.generation:
        with loading("the generation arguments"):
            model.generation_config.update(**(json.loads(given) if isinstance(given, str) else given))
    write_card(model)


def _resume_from(folder: RunFolder, arguments: NesArguments) -> str | None:
    resume = arguments.resume_from_checkpoint
    if resume in (None, True, "true", "True", "latest"):
        resume = folder.last_step()
        resume = None if arguments.overwrite else resume
    if resume:
        folder.check_resumable(resume)
    return resume


def _train_in(folder: RunFolder, model_settings: dict[str, Any], arguments: NesArguments, keep_steps: bool) -> None:
    processes = Processes()
    with processes.first_on_each_machine():
        resume = _resume_from(folder, arguments)
        folder.check_room(["config.json", "model.safetensors"] if arguments.counterfactuals else None)
    if processes.count > 1 and not arguments.counterfactuals:
        prepare_together(model_settings, arguments, processes)
    with processes.first_on_each_machine():  # the others then find everything cached
        trainer = (stage_two if arguments.counterfactuals else stage_one)(model_settings, arguments)
    if model := trainer.nes_model:
        folder.check_room()
    processes.wait()
    alone = sole_writer(folder.path, folder.path / ".run.lock") if arguments.should_save else nullcontext()
    with alone, started_over(arguments.overwrite):
        if arguments.should_save:
            if resume is None:
                folder.steps.remove()
            folder.record(finished=False)
        trainer.train(resume_from_checkpoint=resume)
        if arguments.should_save:
            if model:
                model.outdate_calibration(TRAINED_SINCE)
                if trainer.finish:
                    trainer.finish(model)
                model.judge.warn_of_calibration()
                _record_history(trainer, model, folder.settings, arguments)
            trainer.save_model()
            trainer.state.save_to_json(str(folder.path / STATE_FILE))
            folder.record(finished=True)
            if not keep_steps:
                folder.steps.remove()


def train(recipe: str | Path | None = None, **flags: Any) -> Path:
    """Train by a recipe and flags, and return the checkpoint's folder. An interrupted run continues."""
    settings = merge_settings(recipe, flags)
    model_settings, arguments = split_settings(settings)
    folder, uploads = RunFolder(settings), arguments.push_to_hub and arguments.is_main_process
    finished = not (arguments.overwrite or arguments.resume_from_checkpoint) and folder.is_finished()
    if uploads:  # so that a wrong token, or a public repository, shows before the hours of training
        with uploading(arguments.repository):
            open_repository(arguments.repository, arguments.uploads_privately, arguments.hub_token)
    if finished:
        logger.info("%s is already trained with these settings.", folder.path)
    else:
        keep_steps = bool(settings.keys() & {"save_steps", "save_strategy", "save_total_limit"})
        _train_in(folder, model_settings, arguments, keep_steps)
    if uploads:
        upload_run(arguments)
    Processes().wait()
    return folder.path
