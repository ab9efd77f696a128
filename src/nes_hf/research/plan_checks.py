"""Refusing a plan whose inputs are missing or wrong, before any step that takes hours."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from nes_hf.data.captions import Source, read_captions
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.java_metrics import java_metric
from nes_hf.hub.loading import open_encoders
from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError, loading, require
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.hub import split_revision
from nes_hf.parsing.language_tags import is_english
from nes_hf.preparation.languages import pipeline_for
from nes_hf.preparation.synthesis import GENERATOR
from nes_hf.preparation.tagging import load_tagger
from nes_hf.research.plans import MADE, Plan, benchmark_of
from nes_hf.training.arguments import merge_settings, split_settings

FILES = ("images", "instances", "synonyms", "labels", "terms", "first")


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)
    elif isinstance(value, str) and value.startswith("@"):
        yield value[1:]


def needed_entries(plan: Plan, names: Iterable[str]) -> dict[tuple[str, str], dict[str, Any]]:
    """Return, by section and name, every entry that carrying out these takes."""
    found: dict[tuple[str, str], dict[str, Any]] = {}

    def visit(sections: Iterable[str], name: str) -> None:
        if (section := next((one for one in sections if name in plan[one]), None)) is None:
            raise NesError(f"The plan has no entry {name!r}.")
        if (section, name) not in found:
            entry = found[section, name] = (plan["defaults"] if section == "runs" else {}) | plan[section][name]
            for other in _references(entry):
                visit(MADE, other)
            for other in entry.get("benchmarks", ()):
                visit(["benchmarks"], other)
            for table in {entry.get("table"), *(claim.get("table") for claim in entry.get("claims", ()))} - {None}:
                visit(["tables"], table)

    for name in names:
        visit(("sweeps", "tables", "plots", "verdicts", *MADE), name)
    return found


class _Checks:
    """Makes each check once."""

    def __init__(self) -> None:
        self._done: set[str] = set()

    def _is_new(self, *facts: object) -> bool:
        is_new = (key := json.dumps(facts, default=str)) not in self._done
        self._done.add(key)
        return is_new

    def _encoders(self, encoder: str, retrieval: str | None) -> None:
        if not encoder.startswith("@") and self._is_new("encoders", encoder, retrieval):
            open_encoders(encoder, retrieval, choose_device("cpu"), "auto")

    def files(self, entry: dict[str, Any]) -> None:
        """Refuse a missing file or folder, and captions that cannot be read."""
        given = (entry[key] if isinstance(entry[key], list) else [entry[key]] for key in FILES if entry.get(key))
        for path in (str(path) for paths in given for path in paths):
            if not path.startswith("@") and not Path(path).exists():
                raise NesError(f"{path} does not exist.")
        captions = entry.get("captions")
        if captions and not str(captions).startswith("@") and self._is_new(captions, entry.get("split")):
            reading = {key: entry[key] for key in ("column", "encoding", "split") if key in entry}
            next(read_captions(Source(str(captions), **reading)))

    def runs(self, entry: dict[str, Any]) -> None:
        """Refuse an unknown setting, and a model that cannot be had."""
        flags = {key: value for key, value in entry.items() if key != "recipe"} | {"output_dir": "unused"}
        settings, arguments = split_settings(merge_settings(entry.get("recipe"), flags))
        if arguments.model:
            return
        config = NesConfig.from_settings(**settings)
        self._encoders(config.encoder, config.retrieval_encoder)
        if self._is_new("decoder", config.decoder):
            repository, hub = split_revision(config.decoder, {})
            with loading(f"the decoder {repository}"):
                AutoConfig.from_pretrained(repository, **hub)
        if not arguments.terms and self._is_new("tagger", config.language, given := arguments.spacy_model):
            pipeline = (
                given or ENGLISH.pipeline if is_english(config.language) else pipeline_for(config.language, given)
            )
            if pipeline:
                load_tagger(pipeline)

    def synthetic(self, entry: dict[str, Any]) -> None:
        """Refuse a generator that cannot be had."""
        if not entry.get("images") and self._is_new(generator := entry.get("generator", GENERATOR)):
            repository, hub = split_revision(generator, {})
            with loading(f"the generator {repository}"):
                require("diffusers", "synthesis").DiffusionPipeline.load_config(repository, **hub)

    def benchmarks(self, entry: dict[str, Any]) -> None:
        """Refuse references whose photos are missing, and a metric that cannot run."""
        if entry.get("references") and not any(_references(entry)):
            benchmark: Benchmark = benchmark_of(entry)
            benchmark.photos(entry["images"])
        for name in filter(self._is_new, entry.get("java", ())):
            java_metric(name, [["a", "cat"]], [[["a", "cat"]]])


def check_plan(plan: Plan, names: Iterable[str], output: Path) -> None:
    """Refuse unless all that these entries still have to make and measure has its inputs."""
    entries, checks = needed_entries(plan, names), _Checks()
    left = {key: entry for key, entry in entries.items() if not output.joinpath(*key).exists()}
    for step in ("files", "benchmarks", "runs", "synthetic"):  # the quick ones first
        for (section, name), entry in left.items():
            if step in ("files", section):
                try:
                    getattr(checks, step)(entry)
                except NesError as error:
                    raise NesError(f"In the plan's {section}, {name}: {error} Nothing was started.") from error
