"""What the manual shows is there: today's manual, and that of each release, as listed in `stored/*/documented.json`."""

import dataclasses
import json
import pkgutil
import re
from pathlib import Path

import pytest
from documented import shown_in, user_pages

import nes_hf
from nes_hf import cli
from nes_hf.cli.training import _train_parser
from nes_hf.modeling.claims import Check, Reading
from nes_hf.modeling.judge import Description
from nes_hf.training.arguments import NesArguments

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"
RELEASES = {path.parent.name: json.loads(path.read_text()) for path in STORED.glob("*/documented.json")}
MANUALS = RELEASES | {"today": shown_in(user_pages(ROOT))}
SETTINGS = {*nes_hf.NesConfig.setting_names(), *(field.name for field in dataclasses.fields(NesArguments))}
LIBRARIES_KEYS = {"data_dir", "weights_only"}  # of datasets and of torch
ROW_KEYS = {
    *(field.name for field in dataclasses.fields(Description)),
    *Check(Reading("", "", [], []), {}, [], {}).row(),
    "mended",
}


def flags_of(parser):
    below = (one for action in parser._actions if isinstance(action.choices, dict) for one in action.choices.values())
    return {flag for action in parser._actions for flag in action.option_strings}.union(*map(flags_of, below))


def flags_by_command():
    flags = {name: flags_of(parser) for name, parser in cli._parser()._subparsers._group_actions[0].choices.items()}
    return flags | {"train": flags["train"] | flags_of(_train_parser())}


def exists(name):
    owner, _, attribute = name.partition(".")
    classes = {"model": "nes_hf.NesModel", "processor": "nes_hf.NesProcessor", "nes_hf": "nes_hf"}
    try:
        return pkgutil.resolve_name(f"{classes[owner]}.{attribute}") is not None
    except (AttributeError, ImportError):
        return False


@pytest.mark.parametrize("manual", MANUALS)
def test_every_command_and_flag_is_there(manual):
    flags = flags_by_command()
    calls = {f"{command} {flag}".strip() for command, own in flags.items() for flag in ["", *own]}
    assert set(MANUALS[manual]["commands"]) - calls == set()
    scripts = "".join(path.read_text() for folder in ("scripts", "benchmarks") for path in ROOT.glob(f"{folder}/*.py"))
    assert set(MANUALS[manual]["flags"]).difference(*flags.values(), re.findall(r'"(--[\w-]+)"', scripts)) == set()


@pytest.mark.parametrize("manual", MANUALS)
def test_every_python_name_is_there(manual):
    assert [name for name in MANUALS[manual]["python"] if not exists(name)] == []


@pytest.mark.parametrize("manual", MANUALS)
def test_every_key_is_known_to_the_code_or_a_recipe(manual):
    folders = ("src", "modeling", "recipes", "benchmarks", "scripts")
    files = [path for folder in folders for kind in ("py", "yaml") for path in (ROOT / folder).rglob(f"*.{kind}")]
    known = {word for path in files for word in [path.stem, *re.findall(r"\w+", path.read_text("utf-8"))]}
    keys = {key for key in MANUALS[manual]["keys"] if "_" in key and not key[-1].isdigit()}
    assert keys - known - SETTINGS - LIBRARIES_KEYS == set()


@pytest.mark.parametrize("release", RELEASES)
def test_the_settings_and_the_keys_of_rows_that_a_release_showed_are_still_such(release):
    assert set(RELEASES[release]["settings"]) - SETTINGS == set()
    assert set(RELEASES[release]["row_keys"]) - ROW_KEYS == set()


def test_the_defaults_of_the_first_release_stand():
    released = json.loads((STORED / "v1" / "interface.json").read_text())["model_settings"]
    defaults = {name: getattr(nes_hf.NesConfig(), name) for name in nes_hf.NesConfig.setting_names()}
    assert released.items() <= json.loads(json.dumps(defaults)).items()
