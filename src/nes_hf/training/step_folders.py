"""The `checkpoint-N` folders of a run, told apart from any that the user keeps beside them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import read_json, write_json

STEP_LIST = ".checkpoints.json"
_FILES = ("trainer_state.json", "model.safetensors", "optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state*.pth")


class StepFolders:
    """The step folders that runs in one output folder wrote. No other is resumed, written into or removed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def names(self) -> list[str]:
        """The folders' names, oldest first."""
        return read_json(self.folder / STEP_LIST) if (self.folder / STEP_LIST).exists() else []

    def adopt_unlisted(self) -> None:
        """List the folders of a run that kept no ledger: those with their own step's state and nothing foreign."""
        if not (self.folder / STEP_LIST).exists():
            steps = {step: path for path in self.folder.glob("checkpoint-*") if (step := _step_of(path)) is not None}
            ours = [
                path.name
                for step, path in sorted(steps.items())
                if path.name == f"checkpoint-{step}" and all(any(map(file.match, _FILES)) for file in path.iterdir())
            ]
            write_json(self.folder / STEP_LIST, ours)

    def check_free(self, step: int) -> None:
        """Refuse if the folder for this step is the user's."""
        path = self.folder / f"checkpoint-{step}"
        if path.name not in self.names and path.exists() and any(any(path.glob(pattern)) for pattern in _FILES):
            raise NesError(f"{path} is not this run's, and step {step} would be saved there. Move it.")

    def claim(self, name: str) -> None:
        """Note a folder before anything is written into it."""
        write_json(self.folder / STEP_LIST, [*(other for other in self.names if other != name), name])

    def last(self) -> str | None:
        """Return the newest whole folder, or None."""
        return _newest(self.folder / name for name in self.names)

    def remove(self, keep: int = 0, best: str | None = None) -> None:
        """Delete the trainer's files from all but the newest `keep` folders, among which `best` counts."""
        names = self.names
        spared = {*(names[-1:] if keep else ()), *([Path(best).name] if best else ())}
        for name in [name for name in names if name not in spared][: max(0, len(names) - keep)]:
            for path in [path for pattern in _FILES for path in (self.folder / name).glob(pattern)]:
                path.unlink()
            with suppress(OSError):
                (self.folder / name).rmdir()
            names.remove(name)
        write_json(self.folder / STEP_LIST, names)


def _step_of(path: Path) -> int | None:
    """The trainer's state is the last file it writes, so a folder where that parses is whole."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return int(json.loads((path / "trainer_state.json").read_bytes())["global_step"])
    return None


def _newest(paths: Iterable[Path]) -> str | None:
    steps = {step: path for path in paths if (step := _step_of(path)) is not None}
    return str(steps[max(steps)]) if steps else None


def last_checkpoint(folder: Path) -> str | None:
    """Return the newest whole `checkpoint-N` in a folder, whoever wrote it, or None."""
    return _newest(folder.glob("checkpoint-*"))
