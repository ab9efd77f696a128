"""Reading a plan, with its variables filled in."""

from pathlib import Path
from string import Template
from typing import Any

from nes_hf.data.captions import Source
from nes_hf.data.recipes import find_recipe, read_yaml, with_switches
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.modeling.errors import NesError, loading

Plan = dict[str, dict[str, Any]]  # by section and name
MADE = ("runs", "datastores", "synthetic", "counterfactuals", "corpora")  # the sections that `@name` can mean
SECTIONS = ("variables", "defaults", *MADE, "benchmarks", "sweeps", "tables", "plots", "verdicts")
SWITCHES = (
    *("overwrite", "fresh_terms", "keep_images", "text_only", "store", "verify", "do_sample"),
    *("by_character", "allow_overlap"),
)


def read_plan(name: str | Path, variables: dict[str, Any]) -> Plan:
    """Return a plan with each `${name}` filled in; a value that is only that takes the variable's type."""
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
        if missing := [variable for variable in names if variable not in values]:
            raise NesError(f"The plan needs a value: --set {missing[0]}=...")
        return values[names[0]] if names and value == f"${{{names[0]}}}" else Template(value).safe_substitute(values)

    filled = {section: fill(plan.get(section) or {}) for section in SECTIONS}
    filled["defaults"] |= filled["defaults"].pop("more", {})
    return filled


def made_entry(plan: Plan, name: str) -> tuple[str, dict[str, Any]]:
    """Return the section of what `@name` means, and its entry with any defaults."""
    if (section := next((one for one in MADE if name in plan[one]), None)) is None:
        raise NesError(f"The plan's runs have no {name!r}.")
    return section, (plan["defaults"] if section == "runs" else {}) | plan[section][name]


def benchmark_of(entry: dict[str, Any]) -> Benchmark:
    """Return the benchmark of an entry that has references."""
    known = {"instances", "synonyms", "by_character", "allow_overlap", "language"}
    reading = {name: entry[name] for name in entry.keys() & known}
    return Benchmark.load(Source(entry["references"], split=entry.get("split")), **reading)
