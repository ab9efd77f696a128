"""A plan of training runs, sweeps and tables, carried out so that a rerun does only what is missing."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from nes_hf.counterfactual.building import build_counterfactuals
from nes_hf.counterfactual.main_objects import mask_main_objects
from nes_hf.data.captions import Source
from nes_hf.data.destinations import check_writable
from nes_hf.data.digests import changed_inputs, input_digests
from nes_hf.data.recipes import with_switches
from nes_hf.evaluation.comparison import compare, markdown, table_rows
from nes_hf.evaluation.running import entity_summary, predict
from nes_hf.evaluation.scoring import add_retrieval_share, score_predictions, tally_captions, tally_of_counts
from nes_hf.evaluation.tally import Tally
from nes_hf.hub.loading import model_digest, store_settings
from nes_hf.modeling.errors import NesError, require
from nes_hf.modeling.storage import MANIFEST, digest, name_beside, read_json, replacing, write_json
from nes_hf.preparation.indexing import index
from nes_hf.preparation.synthesis import synthesize
from nes_hf.research.corpora import FILE as CORPUS_FILE
from nes_hf.research.corpora import sample_corpus
from nes_hf.research.kept_results import KeptResults, Measured
from nes_hf.research.masked_scores import add_attribution, tally_main_objects, tally_masked
from nes_hf.research.misleading import predict_misled, tally_misled
from nes_hf.research.naming import tally_named
from nes_hf.research.plan_checks import check_plan
from nes_hf.research.plans import benchmark_of, made_entry, read_plan
from nes_hf.research.verdicts import HEADER, NOT_TESTABLE, Verdict, judge_claim
from nes_hf.training.run import train
from nes_hf.writers.base import Captioner
from nes_hf.writers.kinds import load_captioner

MAKERS: dict[str, Callable[..., object]] = {
    "runs": train,
    "datastores": index,
    "synthetic": synthesize,
    "counterfactuals": build_counterfactuals,
    "corpora": sample_corpus,
}
WRITTEN_LAST = {"datastores": MANIFEST, "synthetic": "summary/summary.json"}


def _digests(options: dict[str, Any]) -> dict[str, str]:
    """The content of every file and folder that the options name."""
    lists = {key: value for key, value in options.items() if isinstance(value, list)}
    listed = {f"{key} {place}": item for key, items in lists.items() for place, item in enumerate(items)}
    return input_digests({key: value for key, value in options.items() if key != "split"} | listed)


def _tally_without_references(captioner: Captioner, spec: dict[str, Any], options: dict[str, Any]) -> Tally:
    if spec.get("labels"):
        return tally_named(captioner, spec["labels"], spec["images"], **options)
    if spec.get("main_objects"):
        references = Source(spec["references"], split=spec.get("split"))
        return tally_main_objects(
            captioner, mask_main_objects(references, spec["images"], spec["instances"]), **options
        )
    tally = tally_masked(captioner, spec["counterfactuals"], spec.get("decoding", "beam"), spec.get("gender", False))
    if spec.get("attribution"):
        add_attribution(tally, captioner, spec["counterfactuals"])
    return tally


class Experiment:
    """Carries out a plan, in which `@name` is the folder of a run, datastore or dataset of that name."""

    def __init__(self, plan: dict[str, Any], output: Path, results: Path | None = None) -> None:
        check_writable(output)
        self.plan, self.output = plan, output
        self.kept = KeptResults(results, plan) if results else None
        self._made: set[str] = set()

    def _entry(self, section: str, name: str) -> dict[str, Any]:
        if name not in self.plan[section]:
            raise NesError(f"The plan's {section} have no {name!r}.")
        return self.plan[section][name]

    def _resolved(self, options: dict[str, Any]) -> dict[str, Any]:
        return {
            key: str(self.make(value[1:])) if str(value).startswith("@") else value for key, value in options.items()
        }

    def _benchmark(self, name: str) -> dict[str, Any]:
        return with_switches(self._resolved(self._entry("benchmarks", name)), ("attribution", "gender", "main_objects"))

    def _check_inputs(self, folder: Path, options: dict[str, Any]) -> None:
        """Refuse a finished folder whose inputs have changed since."""
        note, inputs = name_beside(folder, ".{}.inputs"), _digests(options)
        earlier = read_json(note) if note.exists() and folder.exists() else {}
        if changed := changed_inputs(earlier, inputs):
            raise NesError(f"The content of the {changed[0]} has changed since {folder} was made. Delete that folder.")
        write_json(note, inputs)

    def make(self, name: str) -> Path:
        """Return the folder of a run, datastore or dataset, which is made if it is missing."""
        section, entry = made_entry(self.plan, name)
        folder = self.output / section / name
        if name not in self._made:
            options = self._resolved(entry)
            if section == "runs":
                train(**options, output_dir=folder)
            else:
                self._check_inputs(folder, options)
                if not (folder / WRITTEN_LAST.get(section, "summary.json")).exists():
                    source = Source(options.pop("captions"), split=options.pop("split", None))
                    MAKERS[section](source, output=folder, **options)
            self._made.add(name)
        return folder / CORPUS_FILE if section == "corpora" else folder

    def measure(self, benchmark_name: str, row: dict[str, Any]) -> Measured:
        """Score a row, which is a `model` with any `settings`, `datastore` and `options`, on a benchmark."""
        if self.kept and (measured := self.kept.read(benchmark_name, row)):
            return measured
        measured = self._measure(benchmark_name, row)
        return self.kept.write(benchmark_name, row, measured) if self.kept else measured

    def _measure(self, benchmark_name: str, row: dict[str, Any]) -> Measured:
        spec, row = self._benchmark(benchmark_name), self._resolved(row)
        model, options = row.pop("model"), row.pop("options", {})
        key = digest(spec, model, model_digest(model), row, options, _digests(spec | row))
        path, load = self.output / "measured" / f"{key}.json", partial(load_captioner, model, **row)
        if spec.get("counterfactuals") or spec.get("main_objects") or spec.get("labels"):
            if not path.exists():
                write_json(path, _tally_without_references(load(), spec, options).counts())
            tally = tally_of_counts(read_json(path))
            return Measured(tally, tally.scores() | {"sample_sizes": tally.sample_sizes()})
        benchmark = benchmark_of(spec)
        if not path.exists():
            if count := spec.get("misleading"):
                predictions = predict_misled(load(), benchmark, spec["images"], count)
            else:
                predictions = predict(load(), benchmark, spec["images"], **options)
            ids = benchmark.coco_results([prediction["caption"] for prediction in predictions])
            write_json(path, [first | rest for first, rest in zip(ids, predictions, strict=True)])
        predictions = read_json(path)
        captions = tuple(prediction["caption"] for prediction in predictions)
        if spec.get("misleading"):
            return Measured(tally := tally_misled(predictions, benchmark.objects), tally.scores(), captions)
        tally = tally_captions(captions, benchmark)
        scores = score_predictions(predictions, benchmark, spec.get("java", ()), tally)
        add_retrieval_share(tally, predictions, benchmark)
        scores |= entity_summary(predictions) if "suppressed_share" in predictions[0] else {}
        return Measured(tally, scores | {"predictions": path.name}, captions)

    def _write(self, name: str, tallies: dict[str, Tally], scores: dict[str, Any]) -> str:
        comparison = compare(tallies)
        write_json(self.output / f"{name}.json", {"systems": scores, "comparison": comparison})
        return self._write_markdown(name, table_rows(comparison))

    def _write_markdown(self, name: str, rows: Sequence[Sequence[str]]) -> str:
        text = markdown(rows)
        with replacing(self.output / f"{name}.md") as draft:
            draft.write_text(text + "\n", encoding="utf-8")
        return text

    def _by_seed(self, benchmarks: Sequence[str], row: dict[str, Any]) -> list[tuple[Tally, dict[str, Any]]]:
        """A row's figures on all the benchmarks, for its model or for each of its `seeds`."""
        rest, measured = {key: value for key, value in row.items() if key != "seeds"}, []
        for model in row.get("seeds") or [row["model"]]:
            measured.append((tally := Tally(), scores := dict[str, Any]()))
            for benchmark in benchmarks:
                own, figures, _ = self.measure(benchmark, rest | {"model": model})
                tally.metrics |= own.metrics
                scores |= figures
        return measured

    def _compare(
        self, name: str, benchmarks: Sequence[str], rows: dict[str, dict[str, Any]]
    ) -> tuple[str, dict[str, Any]]:
        tallies, scores = {}, {}
        for label, row in rows.items():
            own, figures = zip(*self._by_seed(benchmarks, row), strict=True)
            tallies[label] = Tally.pooled(own)
            scores[label] = tallies[label].scores() | {"seeds": figures} if own[1:] else figures[0]
        return self._write(name, tallies, scores), scores

    def _rows(self, table: str) -> dict[str, dict[str, Any]]:
        rows = self._entry("tables", table)["rows"]
        return {str(label): row if isinstance(row, dict) else {"model": row} for label, row in rows.items()}

    def table(self, name: str) -> str:
        """Write a table of the plan, and return its Markdown."""
        return self._compare(name, self._entry("tables", name)["benchmarks"], self._rows(name))[0]

    def verdicts(self, name: str) -> str:
        """Write a verdict on each of some `claims`, and return their Markdown."""
        found = []
        for claim in self._entry("verdicts", name)["claims"]:
            if not (table := claim.get("table")):
                found.append(Verdict(claim, NOT_TESTABLE))
                continue
            benchmarks, rows = self._entry("tables", table)["benchmarks"], self._rows(table)
            sides = ([tally for tally, _ in self._by_seed(benchmarks, rows[claim[key]])] for key in ("row", "against"))
            found.append(judge_claim(claim, *sides))
        write_json(self.output / f"{name}.json", [verdict._asdict() for verdict in found])
        return self._write_markdown(name, [HEADER, *(verdict.cells for verdict in found)])

    def sweep(self, name: str) -> str:
        """Score every combination of a `grid`, and with `store` put the best by CIDEr into the checkpoint."""
        spec, note = self._entry("sweeps", name), self.output / f"{name}.best.json"
        inputs = digest([_digests(self._benchmark(benchmark)) for benchmark in spec["benchmarks"]])
        earlier = read_json(note) if spec.get("store") and note.exists() else {}
        if earlier.get("sweep") == spec and earlier.get("inputs", inputs) == inputs:
            return (self.output / f"{name}.md").read_text(encoding="utf-8")
        grid = [dict(zip(spec["grid"], values, strict=True)) for values in product(*spec["grid"].values())]
        labels = (", ".join(f"{key}={value}" for key, value in point.items()) for point in grid)
        rows = {label: {"model": spec["model"], "settings": point} for label, point in zip(labels, grid, strict=True)}
        text, scores = self._compare(name, spec["benchmarks"], rows)
        best = rows[max(scores, key=lambda label: scores[label]["cider"])]["settings"]
        if spec.get("store"):
            store_settings(self._resolved(spec)["model"], best)
        write_json(note, {"sweep": spec, "inputs": inputs, "best": best})
        return text

    def plot(self, name: str) -> str:
        """Draw `metrics` of a `table`'s rows as `lines` of {x: row}, and return the picture's path."""
        spec = self._entry("plots", name)
        self.table(spec["table"])
        scores = read_json(self.output / f"{spec['table']}.json")["systems"]
        metrics, figures = spec["metrics"], require("matplotlib.figure", "plots")
        figure = figures.Figure(figsize=(3.6 * len(metrics), 3), layout="constrained")
        for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
            for label, points in spec["lines"].items():
                axes.plot(list(points), [scores[row][metric] for row in points.values()], "o-", label=label)
            axes.axhline(next(iter(scores.values()))[metric], color="grey", linestyle="--", label=next(iter(scores)))
            axes.set(xlabel=spec["x"], ylabel=metric, xscale="log")
        axes.legend()
        with replacing(self.output / f"{name}.png") as draft:
            figure.savefig(draft, format="png")
        return str(self.output / f"{name}.png")


def run_experiment(
    plan: str | Path,
    output: str | Path,
    variables: dict[str, Any] | None = None,
    only: Sequence[str] = (),
    results: str | Path | None = None,
) -> dict[str, str]:
    """Carry out a plan, or `only` some of its entries, and return each one's Markdown or path by name."""
    experiment = Experiment(read_plan(plan, variables or {}), Path(output), Path(results) if results else None)
    steps = {"sweeps": experiment.sweep, "tables": experiment.table, "plots": experiment.plot}
    steps["verdicts"] = experiment.verdicts
    actions = {name: step for section, step in steps.items() for name in experiment.plan[section]}
    check_plan(experiment.plan, names := list(only or actions or experiment.plan["runs"]), experiment.output)
    return {name: str(actions.get(name, experiment.make)(name)) for name in names}
