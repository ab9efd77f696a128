"""Names from the lexicon, and a confidence that is fitted to labels. Photos 0, 3 and 6 are a dog, a cat and a horse."""

import json
import random
import shutil

import pytest
import tiny
import torch
from torch.nn.functional import normalize

import nes_hf
from nes_hf.evaluation.logistic import fit_logistic
from nes_hf.modeling.lexicon import Lexeme, NameTree


def tree_of(parents, vectors):
    lexemes = {name: Lexeme(name, parent, name) for name, parent in parents.items()}
    return NameTree(lexemes, vectors)


@pytest.mark.parametrize("seed", range(5))
def test_a_parent_has_its_own_share_and_its_childrens(seed):
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    parents = {str(row): str(draw.randrange(row)) if row > 1 else "" for row in range(30)}
    tree = tree_of(parents, normalize(torch.randn(30, 8, generator=generator), dim=-1))
    shares = tree.shares(normalize(torch.randn(4, 8, generator=generator), dim=-1), 0.3)
    own = shares.logits.softmax(0)
    for name, row in tree.rows.items():
        below = sum(shares.whole[tree.rows[child]] for child in parents if parents[child] == name)
        assert float(shares.whole[row]) == pytest.approx(float(own[row] + below), abs=1e-4)
    assert bool((shares.best_region >= shares.mean_region - 1e-6).all())


def test_climbing_gives_the_narrowest_name_that_has_each_share():
    tree = tree_of({"animal": "", "bird": "animal", "jay": "bird", "crow": "bird", "fox": "animal"}, torch.eye(5))
    whole = tree.shares(torch.tensor([[0.01, 0.04, 0.45, 0.3, 0.2]]).log(), 1.0).whole
    assert [one.name for one in tree.climb(whole, [0.2, 0.4, 0.6, 0.9])] == ["jay", "bird", "animal"]


def test_a_name_that_the_decoder_never_saw_is_said_and_an_unsure_one_gives_way_to_its_parent(with_lexicon, photos):
    model = nes_hf.load_model(with_lexicon)
    dog, cat = model.describe_photos([photos[0], photos[3]], num_return_sequences=30)
    assert any(one.caption.startswith("A wolfhound") and one.entities[0] == "wolfhound" for one in dog)
    assert any(one.caption.startswith("A cat") for one in cat) and not any("tabby" in one.caption for one in cat)
    (forbidden,) = model.describe_photos([photos[0]], num_return_sequences=30, forbid="wolfhound")
    assert not any("wolfhound" in one.caption for one in forbidden)


def labelled():
    """For each photo its own thing, the next kind, and a caption that only has its place."""
    things, rows = list(tiny.THINGS), []
    for number, (thing, place) in enumerate([(thing, place) for thing in things for place in tiny.PLACES] * 3, 1):
        other = things[things.index(thing) - 1]
        captions = {
            f"A {thing} on the {place}.": "right",
            f"A {other} on the {place}.": "false",
            f"The {place}.": "vague",
        }
        rows += [{"file_name": f"{number}.png", "caption": text, "label": own} for text, own in captions.items()]
        rows += [{"file_name": f"{number}.png", "name": thing, "label": "right"}]
        rows += [{"file_name": f"{number}.png", "name": other, "label": "false"}]
    return rows


@pytest.mark.parametrize("kind", ["with_lexicon", "checkpoint", "calibrated"])
def test_labels_fit_the_confidence_and_the_choice(cli, world, photos, tmp_path, kind, request):
    folder = shutil.copytree(request.getfixturevalue(kind), tmp_path / "model")
    (tmp_path / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in labelled()))
    arguments = ["--model", folder, "--labels", tmp_path / "labels.jsonl", "--images", world / "images"]
    status, output, messages = cli("calibrate", *arguments)
    assert status == 0 and json.loads(output)["held_out_auc"] > (0.9 if kind == "with_lexicon" else 0.7), messages
    model = nes_hf.load_model(folder, settings={"caption_from": "candidates"})
    ((true,), (false,)) = model.caption(photos[6], tags=3), model.caption(photos[6], prompt="A bus on")
    assert "horse" in true.caption and true.confidence > false.confidence + 0.25 and "bus" not in true.tags
    assert kind != "with_lexicon" or true.confidence <= true.noun_confidence["horse"]


def test_a_spreadsheet_of_labels_reads_as_the_clean_file(tmp_path):
    (tmp_path / "labels.csv").write_text(
        "My labels\n\nFile Name;Caption;Confidence;Label\n"
        "a.jpg;A dog.;0,9; Right\n;;;\nb.jpg;A cat.;0,8;FALSE\nc.jpg;A bus.;;\n",
        encoding="utf-8-sig",
    )
    assert [row[:3] for row in nes_hf.read_labels(tmp_path / "labels.csv")] == [
        ("a.jpg", "right", "A dog."),
        ("b.jpg", "false", "A cat."),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1.png,A dog.,maybe", "'maybe'"), ("1.png,A dog.,", "no labels"), ("1.png,A dog.,right\n" * 20, "5 false")],
)
def test_labels_that_cannot_be_used_are_refused_and_change_nothing(cli, world, checkpoint, tmp_path, rows, message):
    (tmp_path / "labels.csv").write_text(f"file_name,caption,label\n{rows}")
    before = (checkpoint / "config.json").read_bytes()
    arguments = ["--model", checkpoint, "--labels", tmp_path / "labels.csv", "--images", world / "images"]
    status, _, messages = cli("calibrate", *arguments)
    assert status == 2 and message in messages and (checkpoint / "config.json").read_bytes() == before


def test_a_few_labels_move_the_bias_and_leave_the_weights_near_their_prior():
    slope, bias = fit_logistic([([value], label) for value in (-1, 1) for label in (True, True, False)], 1e3, [2, -3])
    assert slope == pytest.approx(2, abs=0.05) and bias > 0
