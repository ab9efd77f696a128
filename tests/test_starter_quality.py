"""Floors under the real starter's captions, on pictures that are not COCO's."""

import json
from pathlib import Path

import pytest
import torch

from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.objects import OBJECTS, objects_in
from nes_hf.modeling.terms import words_of
from nes_hf.modeling.writer import Options

PICTURES = Path(__file__).parent / "pictures"
LABELS = json.loads((PICTURES / "labels.json").read_text())
FEWEST_NAMED, MOST_INVENTING, MOST_GARBLED = 19, 4, 2
DECODER_ALONE = Options(generation={"max_new_tokens": 20})  # with such an argument, nothing else competes


@pytest.fixture(scope="module")
def recalled(starter):
    return starter.memory.recall(starter.encode(**starter.processor([PICTURES / name for name in LABELS])))


def faults(model, recalled, options):
    """The captions that miss their subject, that name an object which is not there, and that have unknown words."""
    unnamed, inventing, garbled = {}, {}, {}
    known = {*model.memory.usual_shares, *words_of(" ".join(model.memory.names.forms))}
    for (name, label), (best, *_) in zip(LABELS.items(), model.describe(recalled, options), strict=True):
        if not ENGLISH.term_list(label["names"]).find(best.caption):
            unnamed[name] = best.caption
        if {mention.term for mention in objects_in(best.caption, OBJECTS)} - set(label["objects"]):
            inventing[name] = best.caption
        if best.truncated or not known.issuperset(words_of(best.caption)):
            garbled[name] = best.caption
    return unnamed, inventing, garbled


def passes(unnamed, inventing, garbled):
    print(unnamed, inventing, garbled)
    is_named = len(LABELS) - len(unnamed) >= FEWEST_NAMED
    return is_named and len(inventing) <= MOST_INVENTING and len(garbled) <= MOST_GARBLED


def test_it_names_the_subject_and_seldom_what_is_not_there(starter, recalled):
    assert passes(*faults(starter, recalled, Options()))


def test_the_writer_does_so_alone_and_fails_once_it_is_damaged(starter, recalled):
    """Retrieved captions and bare names are candidates too, and would hide the damage."""
    assert passes(*faults(starter, recalled, DECODER_ALONE))
    tokens = starter.decoder.transformer.wte.weight.data
    sound = tokens.clone()
    tokens.copy_(sound[torch.randperm(len(tokens), generator=torch.Generator().manual_seed(0))])
    try:
        assert not passes(*faults(starter, recalled, DECODER_ALONE))
    finally:
        tokens.copy_(sound)


def test_no_person_is_tagged_where_there_is_none(starter, recalled):
    described = starter.describe(recalled, Options(tags=8))
    tagged = {name for name, (best,) in zip(LABELS, described, strict=True) if "person" in best.tags}
    assert tagged == {"astronaut.jpg", "photographer.jpg"}
