"""Choosing, verifying and constraining captions, and the confidence in them."""

import json
import random
import re
import shutil

import pytest
import tiny
import torch

import nes_hf
from nes_hf.evaluation.logistic import fit_logistic
from nes_hf.hub.loading import store_settings
from nes_hf.modeling.agreement import consensus, shares_of_best
from nes_hf.modeling.constraints import Constrained, Constraints, Spellings
from nes_hf.modeling.detection import Verdicts
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.evidence import chance_of
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.terms import Rarity, words_of
from nes_hf.modeling.writer import Draft, Options


@pytest.mark.parametrize(
    "forms",
    [
        "dog dogs",
        "knife knives",
        "woman women",
        "child children",
        "puppy puppies",
        "bus buses",
        "ride rides riding",
        "stop stopped stopping",
    ],
)
def test_any_form_of_a_word_gives_the_others(forms):
    assert all(set(forms.split()) <= ENGLISH.inflections(form) for form in forms.split())
    assert not ENGLISH.inflections("car") & {"care", "caring", "card"}


def test_terms_take_the_longest_form():
    terms = ENGLISH.term_list(["dog, Puppy", "hot dog"])
    assert terms.mentions("Hot-dogs for puppies, dogged") == [("hot dog", 0, 8), ("dog", 13, 20)]


def test_agreement_prefers_the_consensus_and_ignores_a_captions_own_vote():
    scores = shares_of_best(
        consensus(
            ["a dog runs", "purple unicorn"], ["a dog runs fast", "a dog runs away", "purple unicorn"], Rarity([[], []])
        )
    )
    assert scores == pytest.approx([1, 0])


@pytest.mark.parametrize("seed", range(5))
def test_no_spelling_gets_past_a_forbidden_word(seed):
    """A writer that wants only to say the words, in whatever pieces it is allowed."""
    tokenizer, draw = tiny.gpt2_tokenizer(), random.Random(seed)
    rule = Constraints.of(None, ["Dog", "the cat"])
    processor, ids, wanted = Constrained([rule], Spellings(tokenizer), 99, 4.0), [], ""
    pieces = {token: tokenizer.decode([token]) for token in range(len(tokenizer))}
    for _ in range(150):
        wanted = wanted or draw.choice([" dog", "DOGS", "-dog", " the cat", "The, cats", " ", "."])
        scores = processor(torch.tensor([ids], dtype=torch.long), torch.zeros(1, len(tokenizer)))[0]
        allowed = [token for token, piece in pieces.items() if wanted.startswith(piece) and scores[token] == 0]
        ids += [draw.choice(allowed)] if allowed else []
        wanted = wanted[len(pieces[ids[-1]]) :] if allowed else ""
        assert not re.search(r"\b(dogs?|the\W+cats?)\b", tokenizer.decode(ids), re.IGNORECASE)
    assert len(ids) > 50 and re.search(r"\bthe\b", tokenizer.decode(ids), re.IGNORECASE), "the rest must stay allowed"


@pytest.mark.parametrize("source", ["decoder", "candidates", "nearest"])
@pytest.mark.parametrize("options", [{}, {"num_beams": 1}, {"do_sample": True}], ids=str)
def test_required_and_forbidden_words(model, photos, source, options):
    torch.manual_seed(0)
    model.config.change(caption_from=source)
    for description in model.caption(
        photos[:4], require=["horse", "zebu"], forbid=["dogs", "grass"], max_new_tokens=16, **options
    ):
        assert {"horse", "zebu"} <= set(words_of(description.caption)) and not {"dog", "grass"} & set(
            words_of(description.caption)
        )
    with pytest.raises(nes_hf.NesError, match="both required and forbidden"):
        model.caption(photos[0], require="dogs", forbid="dog")


@pytest.mark.parametrize("source", ["decoder", "candidates"])
def test_a_denied_object_is_never_returned(model, photos, tmp_path, source):
    model.config.change(detector=tiny.write_detr(tmp_path, "cat"), detector_size=32, caption_from=source)
    assert any("dog" in description.caption for description in model.caption(photos))
    described = model.caption(photos, verify=True)
    assert not any({"dog", "horse"} & set(words_of(description.caption)) for description in described)
    assert "cat" in described[0].entities and "dog" in described[0].rejected_entities
    checked = [verdict for description in described for verdict in description.verified]
    assert {verdict["noun"] for verdict in checked} == {"cat"} and len(checked[0]["boxes"][0]) == 4
    assert not Verdicts(model.detector, load_photo(photos[0]), model.memory.nouns).denies("A bus on the grass.")
    assert "dog" in model.caption(photos[0], verify=True, require="dog")[0].caption


def test_a_zero_shot_detector_judges_every_noun(model, photos, tmp_path):
    model.config.change(detector=tiny.write_owl(tmp_path), denied_threshold=0.0, found_threshold=2.0)
    assert [verdict["noun"] for verdict in model.caption(photos[0], verify=True)[0].verified] == ["dog", "grass"]
    model.config.change(denied_threshold=2.0)
    assert model.memory.nouns.find(model.caption(photos[0], verify=True)[0].caption) == []


def test_the_logistic_fit_recovers_a_known_model():
    draw = random.Random(0)
    signals = [[draw.gauss(3, 2)] for _ in range(5000)]
    assert fit_logistic(
        [(values, draw.random() < chance_of(1.5 * values[0] - 4)) for values in signals]
    ) == pytest.approx([1.5, -4], rel=0.1)


def test_calibrate_gives_a_checkpoint_confidence(cli, world, checkpoint, photos, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    # With several candidates and prompts, calibration also meets nouns that are not in the photo.
    store_settings(folder, {"caption_from": "candidates", "candidate_prompts": 9})
    assert (
        cli("calibrate", "--model", folder, "--references", world / "captions.json", "--images", world / "images")[0]
        == 0
    )
    row = json.loads(cli("caption", photos[0], "--model", folder, "--details")[1])
    assert row["noun_confidence"].keys() == {"dog", "grass"}
    model = nes_hf.load_model(folder)
    draft = Draft(*model.memory.recall(model.encode(**model.processor(photos[0]))))
    model.writer.write([draft], Options())
    model.choose([draft], Options())
    true, false = (model.judge.describe(draft, f"A {thing} on the grass.") for thing in ("dog", "bus"))
    assert true.noun_confidence["dog"] > 3 * false.noun_confidence["bus"]
    assert (row["confidence"], row["noun_confidence"]) == (true.confidence, true.noun_confidence)
