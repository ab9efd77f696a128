"""A folder of measured rows that outlives their models, so that tables can be made again without training."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from nes_hf.data.destinations import check_writable
from nes_hf.data.digests import content_digest
from nes_hf.evaluation.comparison import HEADLINE
from nes_hf.evaluation.scoring import tally_of_counts
from nes_hf.evaluation.tally import Tally
from nes_hf.hub.loading import locate
from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.errors import loading
from nes_hf.modeling.storage import digest, read_json, replacing
from nes_hf.research.plans import Plan, made_entry
from nes_hf.training.arguments import NesArguments, merge_settings


class Measured(NamedTuple):
    """One model's figures on one benchmark."""

    tally: Tally
    scores: dict[str, Any]
    captions: tuple[str, ...] = ()


def _measured(kept: dict[str, Any]) -> Measured:
    return Measured(tally_of_counts(kept["by_photo"]), kept["scores"], tuple(kept["captions"]))


def _own_settings(run: dict[str, Any]) -> dict[str, Any]:
    """A run's settings with its recipe's, less those that only repeat a default."""
    settings = merge_settings(run.get("recipe"), {name: value for name, value in run.items() if name != "recipe"})
    defaults = {field.name: field.default for field in fields(NesArguments)} | vars(NesConfig())
    return {name: value for name, value in settings.items() if name not in defaults or value != defaults[name]}


class KeptResults:
    """A file for each model and benchmark, named by the settings and the content of the inputs that lead to it."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        check_writable(folder)
        self.folder, self.plan = folder, plan
        self._contents: dict[tuple[str, bool], str | None] = {}

    def _described(self, value: Any, key: str = "") -> Any:
        """The value with each `@name` written out, and each path replaced by a digest of its content."""
        if isinstance(value, dict):
            return {name: self._described(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._described(item, key) for item in value]
        if not isinstance(value, str) or key == "split" or locate(value) != value:  # `starter` is never a path
            return value
        if value.startswith("@"):
            section, entry = made_entry(self.plan, value[1:])
            return self._described(_own_settings(entry) if section == "runs" else entry)
        if (named := (value, key.endswith("images"))) not in self._contents:
            self._contents[named] = content_digest(*named)
        return self._contents[named] or value

    def path(self, benchmark: str, row: dict[str, Any]) -> Path:
        """Return the file of a row on a benchmark."""
        key = digest(self._described([self.plan["benchmarks"][benchmark], row]))
        return self.folder / f"{Path(row['model']).name.removeprefix('@')}.{benchmark}.{key[:12]}.json"

    def read(self, benchmark: str, row: dict[str, Any]) -> Measured | None:
        """Return a row's figures, if they are kept."""
        with loading(str(path := self.path(benchmark, row))):
            return _measured(read_json(path)) if path.exists() else None

    def write(self, benchmark: str, row: dict[str, Any], measured: Measured) -> Measured:
        """Keep a row's scores, captions and counts by photo, and return them as they will be read."""
        counts = {name: rows for name, rows in measured.tally.counts().items() if name in HEADLINE}
        scores = {name: value for name, value in measured.scores.items() if name != "predictions"}
        kept = {
            "settings": row.get("settings", {}),
            "scores": scores,
            "captions": measured.captions,
            "by_photo": counts,
        }
        with replacing(self.path(benchmark, row)) as draft:
            draft.write_text(json.dumps(kept, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")
        return _measured(kept)
