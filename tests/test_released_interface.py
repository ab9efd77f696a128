"""A program written against an earlier release keeps working. `interface.json` lists what that release had."""

import functools
import importlib
import inspect
import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import nes_hf
from nes_hf import cli
from nes_hf.compat.moves import ARGUMENTS
from nes_hf.training.arguments import NesArguments

RELEASED = json.loads((Path(__file__).parent / "stored" / "v1" / "interface.json").read_text())
OLD_ARGUMENTS = {new: old for renamed in ARGUMENTS.values() for new, old in renamed.items()}


@pytest.mark.parametrize("module", RELEASED["definitions"])
def test_every_definition_is_there_with_its_arguments(module):
    if ".modules." in module:
        pytest.importorskip("evaluate")
    for name, arguments in RELEASED["definitions"][module].items():
        found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if arguments and not isinstance(found, property):
            now = [argument for argument in inspect.signature(found).parameters if argument not in ("self", "cls")]
            positional, _, keywords = (part.split() for part in arguments.partition("*"))
            assert all(
                old in (new, OLD_ARGUMENTS.get(new))
                for old, new in zip(positional, now[: len(positional)], strict=True)
            ), name
            assert set(keywords) <= set(now), name


def test_every_flag_and_setting_is_there_with_its_default():
    commands = cli._parser()._subparsers._group_actions[0].choices
    for name, flags in RELEASED["flags"].items():
        assert set(flags.split()) <= {flag for action in commands[name]._actions for flag in action.option_strings}
    defaults = {name: getattr(nes_hf.NesConfig(), name) for name in nes_hf.NesConfig.setting_names()}
    assert RELEASED["model_settings"].items() <= json.loads(json.dumps(defaults)).items()
    assert set(RELEASED["run_settings"]) <= NesArguments.__annotations__.keys()


def test_old_functions_give_the_results_of_the_new_ones(model, photos):
    from nes_hf.captioning import caption_batches
    from nes_hf.data.inputs import Input
    from nes_hf.demo import respond
    from nes_hf.evaluation.running import predict_readings, read_photos
    from nes_hf.modeling.constraints import Constraints
    from nes_hf.modeling.describing import account, draft_captions, evidence_of, rank

    model.config.change(caption_from="candidates")
    (expected,), readings = model.caption(photos[0], forbid="near"), read_photos(model, photos[:1])
    (draft,) = draft_captions(model, readings, Constraints.of(None, "near"), None, {})
    rank(model, draft)
    evidence = evidence_of(model, draft)
    assert account(model, draft, 1) == [expected]
    assert (
        evidence.signals(noun="dog")[0] == evidence.noun("dog") > 0
        and evidence.familiarity() == evidence.signals("dog")[6:]
    )
    assert predict_readings(model, readings, photos, forbid="near")[0]["caption"] == expected.caption
    assert (
        next(caption_batches(model, [Input("a", photos[0])], 1, print, forbid="near"))[0]["caption"] == expected.caption
    )
    assert "dog" in respond(model, {"background": Image.open(photos[0]), "layers": []}, False)[0]
    pixels = model.processor(photos[0])["pixel_values"]
    assert torch.equal(model.encoder.project(looks=model.encoder.look(pixels)), model.embed(pixels)[0])


def test_a_captioner_written_with_the_old_names_is_used_by_the_new_code(model, counterfactuals):
    from nes_hf.counterfactual.captioners import Captioner, NesCaptioner
    from nes_hf.counterfactual.cases import Case, caption_rows, stored_rows

    class Parrot(Captioner):
        logits = save_pretrained = None

        def see(self, photos, images):
            return list(images)

        def captions(self, sights, **generation):
            return [[f"Photo {sight}."] for sight in sights]

    class Counting(NesCaptioner):
        def see(self, photos, images):
            self.seen = len(photos)
            return super().see(photos, images)

    rows, counting = next(stored_rows(counterfactuals))[:1], Counting(model)
    assert caption_rows(Parrot(), rows, masked=False) == [["Photo 1."]]
    assert "dog" in caption_rows(counting, rows, masked=False)[0][0] and counting.seen == 1
    assert "dog" in counting.captions(sights=counting.see([rows[0]["image"]], ["0"]))[0][0]
    assert Case(sight="photo", tokens=[]).sight == "photo"
