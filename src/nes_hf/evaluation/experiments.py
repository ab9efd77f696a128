"""A plan of training runs, sweeps and tables, carried out so that a rerun does only what is missing."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from nes_hf.counterfactual.attribution import add_attribution
from nes_hf.counterfactual.building import build_counterfactuals
from nes_hf.counterfactual.captioners import load_captioner
from nes_hf.data.captions import Source
from nes_hf.data.destinations import check_writable
from nes_hf.data.digests import changed_inputs, input_digests
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.comparison import compare, markdown, table_rows
from nes_hf.evaluation.masked import tally_masked
from nes_hf.evaluation.running import entity_summary, predict
from nes_hf.evaluation.scoring import score_predictions, tally_captions
from nes_hf.evaluation.tally import Tally
from nes_hf.hub.loading import identity_of, store_settings
from nes_hf.modeling.errors import NesError, loading, require
from nes_hf.modeling.storage import MANIFEST, digest, name_beside, read_json, replacing, write_json
from nes_hf.preparation.indexing import index
from nes_hf.preparation.synthesis import synthesize
from nes_hf.training.run import train
from nes_hf.yaml_files import find_recipe, read_yaml, with_switches

MAKERS: dict[str, Any] = {
    "runs": None,
    "datastores": index,
    "synthetic": synthesize,
    "counterfactuals": build_counterfactuals,
}
SECTIONS = ("variables", "defaults", *MAKERS, "benchmarks", "sweeps", "tables", "plots")
SWITCHES = ("overwrite", "fresh_terms", "keep_images", "text_only", "store", "verify", "do_sample", "by_character")


def read_plan(name: str | Path, variables: dict[str, Any]) -> dict[str, Any]:
    """`${name}` stands for a variable; a value that is only that takes the variable's type."""
    path = find_recipe(name)
    with loading(f"the plan {path}"):
        plan = read_yaml(path.read_text("utf-8-sig"))
        if unknown := plan.keys() - SECTIONS:
            raise NesError(f"{path} has the unknown section {min(unknown)!r}. A plan has: {', '.join(SECTIONS)}.")
    values = plan.get("variables", {}) | variables

    def fill(value: Any) -> Any:
        if isinstance(value, dict):
            filled = {key: fill(item) for key, item in value.items()}
            return with_switches(filled, [key for key in SWITCHES if str(filled.get(key))[0] not in "{@"])
        if isinstance(value, list):
            return list(map(fill, value))
        if not isinstance(value, str):
            return value
        names = Template(value).get_identifiers()
        if missing := [own for own in names if own not in values]:
            raise NesError(f"The plan needs a value: --set {missing[0]}=...")
        return values[names[0]] if names and value == f"${{{names[0]}}}" else Template(value).safe_substitute(values)

    return {section: fill(plan.get(section) or {}) for section in SECTIONS}


def _digests(options: dict[str, Any]) -> dict[str, str]:
    """The content of every file and folder that the options name."""
    listed = {
        f"{key} {place}": item
        for key, value in options.items()
        if isinstance(value, list)
        for place, item in enumerate(value)
    }
    return input_digests({key: value for key, value in options.items() if key != "split"} | listed)


class Experiment:
    """In a plan, `@name` is the folder of the run, datastore or dataset of that name, made when first needed."""

    def __init__(self, plan: dict[str, Any], output: Path) -> None:
        check_writable(output)
        self.plan, self.output = plan, output
        self._made: set[str] = set()

    def _entry(self, section: str, name: str) -> dict[str, Any]:
        if name not in self.plan[section]:
            raise NesError(f"The plan's {section} have no {name!r}.")
        return self.plan[section][name]

    def _resolved(self, options: dict[str, Any]) -> dict[str, Any]:
        return {key: str(self.make(at[1:])) if str(at).startswith("@") else at for key, at in options.items()}

    def _benchmark(self, name: str) -> dict[str, Any]:
        return with_switches(self._resolved(self._entry("benchmarks", name)), ("attribution", "gender"))

    def _check_inputs(self, folder: Path, options: dict[str, Any]) -> None:
        """Refuse a finished folder whose inputs have changed since."""
        note, inputs = name_beside(folder, ".{}.inputs"), _digests(options)
        earlier = read_json(note) if note.exists() and folder.exists() else {}
        if changed := changed_inputs(earlier, inputs):
            raise NesError(f"The content of the {changed[0]} has changed since {folder} was made. Delete that folder.")
        write_json(note, inputs)

    def make(self, name: str) -> Path:
        section = next((own for own in MAKERS if name in self.plan[own]), "runs")
        folder = self.output / section / name
        if name not in self._made:
            defaults = self.plan["defaults"] if section == "runs" else {}
            options = self._resolved(defaults | self._entry(section, name))
            if section == "runs":
                train(**options, output_dir=folder)
            else:
                self._check_inputs(folder, options)
                if not (folder / (MANIFEST if section == "datastores" else "summary.json")).exists():
                    source = Source(options.pop("captions"), split=options.pop("split", None))
                    MAKERS[section](source, output=folder, **options)
            self._made.add(name)
        return folder

    def measure(self, benchmark_name: str, row: dict[str, Any]) -> tuple[Tally, dict[str, Any]]:
        """A row is a `model`, and optionally `settings`, a `datastore` and `options` such as `verify`."""
        spec, row = self._benchmark(benchmark_name), self._resolved(row)
        model, options = row.pop("model"), row.pop("options", {})
        config = Path(model, "config.json")
        key = digest(
            spec, identity_of(model), config.is_file() and read_json(config), row, options, _digests(spec | row)
        )
        path = self.output / "measured" / f"{key}.json"
        if "counterfactuals" in spec:
            if not path.exists():
                captioner = load_captioner(model, **row)
                tally = tally_masked(
                    captioner, spec["counterfactuals"], spec.get("decoding", "beam"), spec.get("gender", False)
                )
                if spec.get("attribution"):
                    add_attribution(tally, captioner, spec["counterfactuals"])
                write_json(path, {name: rows.tolist() for name, (rows, _) in tally.metrics.items()})
            tally = Tally()
            for name, rows in read_json(path).items():
                tally.add_ratio(name, *np.array(rows).T)
            return tally, tally.scores() | {"sample_sizes": tally.sample_sizes()}
        references = Source(spec["references"], split=spec.get("split"))
        benchmark = Benchmark.load(
            references, spec.get("instances"), spec.get("synonyms"), spec.get("by_character", False)
        )
        if not path.exists():
            predictions = predict(load_captioner(model, **row), benchmark, spec["images"], **options)
            ids = benchmark.coco_results([own["caption"] for own in predictions])
            write_json(path, [first | rest for first, rest in zip(ids, predictions, strict=True)])
        predictions = read_json(path)
        tally = tally_captions([own["caption"] for own in predictions], benchmark)
        scores = score_predictions(predictions, benchmark, spec.get("java", ()), tally)
        return tally, scores | (entity_summary(predictions) if "entities" in predictions[0] else {}) | {
            "predictions": path.name
        }

    def _write(self, name: str, tallies: dict[str, Tally], scores: dict[str, Any]) -> str:
        comparison = compare(tallies)
        write_json(self.output / f"{name}.json", {"systems": scores, "comparison": comparison})
        text = markdown(table_rows(comparison))
        with replacing(self.output / f"{name}.md") as draft:
            draft.write_text(text + "\n", encoding="utf-8")
        return text

    def _compare(
        self, name: str, benchmarks: Sequence[str], rows: dict[str, dict[str, Any]]
    ) -> tuple[str, dict[str, Any]]:
        tallies: dict[str, Tally] = {label: Tally() for label in rows}
        scores: dict[str, dict[str, Any]] = {label: {} for label in rows}
        for (label, row), benchmark in product(rows.items(), benchmarks):
            tally, own = self.measure(benchmark, row)
            tallies[label].metrics |= tally.metrics
            scores[label] |= own
        return self._write(name, tallies, scores), scores

    def table(self, name: str) -> str:
        spec = self._entry("tables", name)
        rows = {str(label): row if isinstance(row, dict) else {"model": row} for label, row in spec["rows"].items()}
        return self._compare(name, spec["benchmarks"], rows)[0]

    def sweep(self, name: str) -> str:
        """Every combination of a `grid` of settings. With `store`, the best by CIDEr goes into the checkpoint."""
        spec, note = self._entry("sweeps", name), self.output / f"{name}.best.json"
        inputs = digest([_digests(self._benchmark(benchmark)) for benchmark in spec["benchmarks"]])
        earlier = read_json(note) if spec.get("store") and note.exists() else {}
        if earlier.get("sweep") == spec and earlier.get("inputs", inputs) == inputs:
            return (self.output / f"{name}.md").read_text(encoding="utf-8")
        grid = [dict(zip(spec["grid"], values, strict=True)) for values in product(*spec["grid"].values())]
        rows = {
            ", ".join(f"{key}={at}" for key, at in own.items()): {"model": spec["model"], "settings": own}
            for own in grid
        }
        text, scores = self._compare(name, spec["benchmarks"], rows)
        best = rows[max(scores, key=lambda label: scores[label]["cider"])]["settings"]
        if spec.get("store"):
            store_settings(self._resolved(spec)["model"], best)
        write_json(note, {"sweep": spec, "inputs": inputs, "best": best})
        return text

    def plot(self, name: str) -> str:
        """Some `metrics` of a `table`'s rows, as `lines` of {x: row}, with the table's first row as a level."""
        spec = self._entry("plots", name)
        self.table(spec["table"])
        scores = read_json(self.output / f"{spec['table']}.json")["systems"]
        figure = require("matplotlib.figure", "plots").Figure(
            figsize=(3.6 * len(spec["metrics"]), 3), layout="constrained"
        )
        for axes, metric in zip(
            figure.subplots(1, len(spec["metrics"]), squeeze=False)[0], spec["metrics"], strict=True
        ):
            for label, points in spec["lines"].items():
                axes.plot(list(points), [scores[row][metric] for row in points.values()], "o-", label=label)
            axes.axhline(next(iter(scores.values()))[metric], color="grey", linestyle="--", label=next(iter(scores)))
            axes.set(xlabel=spec["x"], ylabel=metric, xscale="log")
        axes.legend()
        with replacing(self.output / f"{name}.png") as draft:
            figure.savefig(draft, format="png")
        return str(self.output / f"{name}.png")


def run_experiment(
    plan: str | Path, output: str | Path, variables: dict[str, Any] | None = None, only: Sequence[str] = ()
) -> dict[str, str]:
    """Each sweep's and table's Markdown, by name. `only` picks sweeps, tables, plots, or things to make."""
    experiment = Experiment(read_plan(plan, variables or {}), Path(output))
    steps = {"sweeps": experiment.sweep, "tables": experiment.table, "plots": experiment.plot}
    actions = {name: step for section, step in steps.items() for name in experiment.plan[section]}
    return {name: str(actions.get(name, experiment.make)(name)) for name in only or actions or experiment.plan["runs"]}
