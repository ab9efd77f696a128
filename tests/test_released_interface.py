"""The flags and settings of an earlier release stay. `interface.json` lists what that release had."""

import json
from pathlib import Path

import nes_hf
from nes_hf import cli
from nes_hf.training.arguments import NesArguments

RELEASED = json.loads((Path(__file__).parent / "stored" / "v1" / "interface.json").read_text())


def test_every_flag_and_setting_is_there_with_its_default():
    commands = cli._parser()._subparsers._group_actions[0].choices
    for name, flags in RELEASED["flags"].items():
        assert set(flags.split()) <= {flag for action in commands[name]._actions for flag in action.option_strings}
    defaults = {name: getattr(nes_hf.NesConfig(), name) for name in nes_hf.NesConfig.setting_names()}
    assert RELEASED["model_settings"].items() <= json.loads(json.dumps(defaults)).items()
    assert set(RELEASED["run_settings"]) <= NesArguments.__annotations__.keys()
