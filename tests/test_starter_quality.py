"""Floors under the real starter's captions, on pictures that are not COCO's."""

import copy
import json
from pathlib import Path

import pytest
import torch

from nes_hf.modeling.language import ENGLISH
from nes_hf.modeling.objects import OBJECTS, objects_in
from nes_hf.modeling.writer import Options

PICTURES = Path(__file__).parent / "pictures"
LABELS = json.loads((PICTURES / "labels.json").read_text())
FEWEST_NAMED, MOST_INVENTING = 12, 5


@pytest.fixture(scope="module")
def recalled(starter):
    return starter.memory.recall(starter.encode(**starter.processor([PICTURES / name for name in LABELS])))


def faults(model, recalled):
    """The captions that miss their subject, and those that name an object which is not there."""
    unnamed, inventing = {}, {}
    for (name, label), (best, *_) in zip(LABELS.items(), model.describe(recalled, Options()), strict=True):
        if not ENGLISH.term_list(label["names"]).find(best.caption):
            unnamed[name] = best.caption
        if {mention.term for mention in objects_in(best.caption, OBJECTS)} - set(label["objects"]):
            inventing[name] = best.caption
    return unnamed, inventing


def passes(unnamed, inventing):
    return len(LABELS) - len(unnamed) >= FEWEST_NAMED and len(inventing) <= MOST_INVENTING


def test_it_names_the_subject_and_seldom_what_is_not_there(starter, recalled):
    assert passes(*(found := faults(starter, recalled))), found


def test_the_writer_does_so_alone_and_fails_once_it_is_damaged(starter, recalled, monkeypatch):
    """Retrieved captions are candidates too, and would hide the damage."""
    with starter.config.changed(retrieved_candidates=0):
        assert passes(*(found := faults(starter, recalled))), found
        damaged = copy.deepcopy(starter.decoder)
        tokens = damaged.transformer.wte.weight.data
        tokens.copy_(tokens[torch.randperm(len(tokens), generator=torch.Generator().manual_seed(0))])
        monkeypatch.setattr(starter, "decoder", damaged)
        assert not passes(*faults(starter, recalled))
