"""The output folder of a training run: whose it is, and whether the run in it is this one."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nes_hf.data.destinations import check_writable, holds_files
from nes_hf.data.digests import changed_inputs, input_digests
from nes_hf.hub.loading import locate
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.hub import without_secrets
from nes_hf.modeling.parts import checkpoint_file_names
from nes_hf.modeling.storage import WRITTEN_LIST, check_replaceable, checksum, read_json, write_json, written_files
from nes_hf.training.step_folders import StepFolders

RUN_FILE = ".run.json"  # hidden, because it names local paths and is no part of the checkpoint
STATE_FILE = "trainer_state.json"
INCIDENTAL = (
    *("output_dir", "overwrite", "resume_from_checkpoint", "disable_tqdm", "logging_steps", "push_to_hub", "public"),
)
TRANSFORMERS_FILES = (
    *("config.json", "generation_config.json", "model*.safetensors*", "*processor_config.json", "tokenizer*.json"),
)
PATHS = (
    *("model", "captions", "datastore", "terms", "images", "held_out_heads", "synthetic", "encoder", "decoder"),
    *("retrieval_encoder", "eval_captions", "eval_images", "counterfactuals", "eval_counterfactuals", "spacy_model"),
)


def adopt_files(folder: Path, patterns: Iterable[str]) -> None:
    """Start the list of a folder whose files of these names are known to be an earlier output."""
    write_json(folder / WRITTEN_LIST, dict.fromkeys(path.name for pattern in patterns for path in folder.glob(pattern)))


def _essential(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide the weights. Where they are uploaded to, and with what token, is not among them."""
    kept = {name: value for name, value in without_secrets(settings).items() if name not in INCIDENTAL}
    return json.loads(json.dumps({name: value for name, value in kept.items() if name[:4] != "hub_"}, default=str))


class RunFolder:
    """A folder for the run with these settings, and the digests of that run's inputs."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.path, self.settings = Path(settings["output_dir"]), _essential(settings)
        self.steps = StepFolders(self.path)
        check_writable(self.path)
        if (captions := Path(settings.get("captions") or self.path)).is_file():
            self.settings["captions_checksum"] = checksum(captions)
        paths = {name: locate(settings[name]) for name in PATHS if settings.get(name)}
        # A run that replaces its own starting point has changed that input by the time it ends.
        self.inputs = input_digests(
            {name: path for name, path in paths.items() if Path(path).resolve() != self.path.resolve()}, self.path
        )
        self.earlier = read_json(self.path / RUN_FILE) if (self.path / RUN_FILE).exists() else None

    def _refuse_other_inputs(self, folder: Path, run: dict[str, Any]) -> None:
        changed = changed_inputs(run.get("inputs", {}), self.inputs)
        if run["settings"].get("captions_checksum") != self.settings.get("captions_checksum"):
            changed.append("captions")
        if changed:
            raise NesError(
                f"{folder} holds a run that differs in the content of its {', '.join(dict.fromkeys(changed))}. "
                "Name a new folder, or pass --overwrite."
            )

    def is_finished(self) -> bool:
        """Return whether this very run ended here, and refuse a folder that holds anything else."""
        if self.earlier is None:
            if holds_files(self.path):
                raise NesError(f"{self.path} holds other files. Name a new folder, or pass --overwrite.")
            return False
        if self.earlier["finished"] or self.last_step():
            settings = _essential(self.earlier["settings"])
            if changed := [name for name in settings | self.settings if settings.get(name) != self.settings.get(name)]:
                raise NesError(
                    f"{self.path} holds a run that differs in {', '.join(changed)}. "
                    "Name a new folder, or pass --overwrite."
                )
            self._refuse_other_inputs(self.path, self.earlier)
        return bool(self.earlier["finished"])

    def last_step(self) -> str | None:
        """Return the newest whole step folder that a run here wrote, or None."""
        if self.earlier and "inputs" not in self.earlier:
            self.steps.adopt_unlisted()
        return self.steps.last()

    def check_resumable(self, step_folder: str) -> None:
        """Refuse a step folder that is none, or whose run read other data. Its other settings may differ."""
        if not Path(step_folder, STATE_FILE).is_file():
            raise NesError(f"{step_folder} is not a checkpoint-N folder. To go on from a finished model, use --model.")
        if (record := Path(step_folder).resolve().parent / RUN_FILE).exists():
            self._refuse_other_inputs(record.parent, read_json(record))

    def check_room(self, names: list[str] | None = None) -> None:
        """Refuse now if saving these files, or an NES checkpoint, would replace one of the user's."""
        if self.earlier and self.earlier["finished"] and not written_files(self.path):  # another captioner's, unlisted
            adopt_files(self.path, TRANSFORMERS_FILES)
        check_replaceable(self.path, [*(names or checkpoint_file_names()), *([] if self.earlier else [STATE_FILE])])

    def record(self, finished: bool) -> None:
        """Note which run the folder holds."""
        write_json(self.path / RUN_FILE, {"settings": self.settings, "inputs": self.inputs, "finished": finished})
