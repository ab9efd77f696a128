import json
import random

import pytest
import tiny
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

import nes_hf
from nes_hf.data.recipes import RECIPES, read_recipe
from nes_hf.modeling.features import vectors_of
from nes_hf.preparation.tagging import tag_terms
from nes_hf.training import trainer as trainer_module
from nes_hf.training.arguments import merge_settings, split_settings
from nes_hf.training.assembly import cut_tokenizer
from nes_hf.training.batches import mislead_neighbours
from nes_hf.training.stage_one import stage_one

ONE_SGD_STEP = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0.0, "max_steps": 1, "dropout": 0.0}


def weights(folder):
    return load_file(folder / "model.safetensors")


def as_flags(settings):
    return [
        part
        for name, value in settings.items()
        for part in (f"--{name}", json.dumps(value) if isinstance(value, dict) else value)
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lora_rank": 2},
        {"suppression": "top_k"},
        {"entity_source": "all"},
        {"fused_captions": 0, "entity_source": "none", "prompt_template": ""},
        {"decoder_width": 16, "vocabulary_size": 280, "noise": "corpus"},
    ],
    ids=str,
)
def test_every_trainable_weight_learns_and_no_frozen_one_moves(flags, photos, tmp_path, settings):
    trainer = stage_one(*split_settings(merge_settings(None, flags | settings | {"output_dir": tmp_path})))
    model = trainer.model
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    embedded = vectors_of(model.encode(**model.processor(photos)))
    trainer.train()  # with no weight decay, only a gradient moves a weight
    moved = {name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])}
    assert moved == {name for name, weight in model.named_parameters() if weight.requires_grad}
    assert torch.equal(vectors_of(model.encode(**model.processor(photos))), embedded)
    trainer.save_model()
    assert nes_hf.load_model(tmp_path).caption(photos[:2], max_new_tokens=9) == model.eval().caption(
        photos[:2], max_new_tokens=9
    )


@pytest.mark.parametrize("streaming", [False, True])
def test_an_interrupted_run_resumes_exactly(flags, tmp_path, monkeypatch, streaming):
    run = flags | {"max_steps": 11, "save_steps": 2, "streaming": streaming, "stream_chunk": 20}
    unbroken = nes_hf.train(**run, output_dir=tmp_path / "unbroken")

    def interrupt(self, args, state, control, **kwargs):
        if state.global_step == 9:  # in the third pass over the corpus
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer_module._Reseed, "on_step_end", interrupt)
        nes_hf.train(**run, output_dir=tmp_path / "broken")
    (tmp_path / "broken" / "checkpoint-8" / "trainer_state.json").write_text('{"glob')  # killed while saving
    steps = []
    monkeypatch.setattr(
        TrainerCallback, "on_step_end", lambda self, args, state, *_, **__: steps.append(state.global_step)
    )
    torch.testing.assert_close(
        weights(nes_hf.train(**run, output_dir=tmp_path / "broken")), weights(unbroken), rtol=0, atol=0
    )
    assert min(steps) == 7


def test_accumulation_and_two_processes_give_the_gradients_of_one_batch(flags, tmp_path, two_processes):
    run = flags | ONE_SGD_STEP
    whole = weights(nes_hf.train(**run, output_dir=tmp_path / "whole"))
    parts = run | {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 4}
    torch.testing.assert_close(weights(nes_hf.train(**parts, output_dir=tmp_path / "parts")), whole)
    # One process with these settings would see half the batch, and fail.
    two_processes("train.py", *as_flags(parts | {"gradient_accumulation_steps": 2, "output_dir": tmp_path / "two"}))
    torch.testing.assert_close(weights(tmp_path / "two"), whole)


def test_validation_and_continuing_from_a_checkpoint(world, checkpoint, tmp_path):
    validation = {"eval_captions": world / "captions.json", "eval_images": world / "images", "eval_steps": 2}
    nes_hf.train(
        "cpu",
        model=checkpoint,
        captions=world / "captions.txt",
        max_steps=2,
        learning_rate=1e-5,
        output_dir=tmp_path,
        **validation,
    )
    stages = nes_hf.load_model(tmp_path).parts.history["stages"]
    assert len(stages) == 2 and stages[1]["results"]["eval_cider"] > 100
    assert (
        "eval_cider" in (tmp_path / "README.md").read_text() and str(world) not in (tmp_path / "README.md").read_text()
    )


@pytest.mark.parametrize(
    ("content", "change", "message"),
    [
        ("", {}, "no captions"),
        ("id,words\n1,A dog.\n", {}, "'id', 'words'.*--column"),
        ("caption\nA dog.\n", {"decoder": "./no/such/model"}, "Cannot load the decoder"),
        ("caption\nA dog.\n", {"encoder": "nonsense"}, "Unknown encoder"),
        ("caption\nA dog.\n", {"terms": None, "spacy_model": "xx_none"}, "python -m spacy download xx_none"),
        ("caption\nA dog.\n", {"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ("caption\nA dog.\n", {"suppression": "strong"}, "Choose from"),
        ("caption\nA dog.\n", {"streaming": True, "max_steps": -1}, "needs --max-steps"),
    ],
)
def test_mistakes_are_named_before_any_work(flags, tmp_path, monkeypatch, content, change, message):
    monkeypatch.setattr("nes_hf.training.stage_one.build_datastore", None)
    (tmp_path / "corpus.csv").write_text(content)
    with pytest.raises(nes_hf.NesError, match=message):
        nes_hf.train(**flags | {"captions": tmp_path / "corpus.csv", "output_dir": tmp_path / "out"} | change)
    assert not (tmp_path / "out").exists()


def test_another_run_is_not_overwritten(flags, checkpoint):
    with pytest.raises(nes_hf.NesError, match=r"differs in .*max_steps"):
        nes_hf.train(**flags, output_dir=checkpoint)


def test_overlong_captions_are_counted(flags, tmp_path, caplog):
    (tmp_path / "corpus.txt").write_text("A dog.\n" + "A cat on the grass. " * 40)
    nes_hf.train(**flags | {"captions": tmp_path / "corpus.txt", "output_dir": tmp_path / "out"}, overlong_share=0.5)
    assert "1 captions are over 96 tokens" in caplog.text


@pytest.mark.parametrize(
    "name",
    [path for path in sorted(RECIPES.rglob("*.yaml")) if path.parent.name not in ("plans", "accelerate")],
    ids=lambda path: path.stem,
)
def test_shipped_recipes_hold_valid_settings(name, tmp_path):
    settings, arguments = split_settings(read_recipe(name) | {"captions": "x", "output_dir": str(tmp_path)})
    nes_hf.NesConfig(**settings).check()
    assert 0 < arguments.learning_rate < 0.01


def test_a_cut_tokenizer_keeps_common_words_and_writes_any_text():
    whole = tiny.gpt2_tokenizer()
    cut, rows = cut_tokenizer(whole, ["A horse on the street."], 272)
    assert len(cut) < len(whole)
    assert [rows[token] for token in cut.encode("A horse on the street.")] == whole.encode("A horse on the street.")
    draw = random.Random(0)
    for text in ("".join(draw.choices("dog cat grass é漢🙂", k=30)) for _ in range(50)):
        assert cut.decode(cut.encode(text)) == text


def test_spacy_builds_a_term_list():
    pytest.importorskip("en_core_web_sm", reason="spaCy's English model is not installed")
    terms = tag_terms(["Two men ride horses in front of a television.", "A man is holding a fire hydrant."] * 4)
    assert terms.find("The guy's horse, a TV, two fire hydrants at the front") == ["man", "horse", "tv", "fire hydrant"]


def test_misleading_retrieval_swaps_a_third_of_the_neighbours():
    neighbours = torch.arange(400)[:, None].repeat(1, 9)
    swapped = mislead_neighbours(neighbours, 0.25, torch.Generator().manual_seed(0))
    counts = (swapped != neighbours).sum(1)
    assert set(counts.tolist()) == {0, 3} and (counts > 0).float().mean() == pytest.approx(0.25, abs=0.06)
    assert ((swapped == neighbours) | (swapped == (neighbours - 1) % 400)).all()
