"""The papers' plans, and the verdicts on their claims."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
import yaml

from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.prefix import Suppression
from nes_hf.research.experiment import Experiment
from nes_hf.research.kept_results import KeptResults
from nes_hf.research.plans import read_plan
from nes_hf.research.verdicts import verdict_of


@pytest.fixture(scope="module")
def paper(world, tmp_path_factory):
    """The command of the full reproduction, on toy data in the real layouts and with tiny models."""
    data = tmp_path_factory.mktemp("paper")
    toy = json.loads((world / "captions.json").read_text())
    for name, folder in (("coco", "coco/val2014"), ("flickr30k", "flickr30k"), ("nocaps", "nocaps")):
        shutil.copytree(world / "images", data / folder)
        rows = [
            {
                "filename": f"{number}.png",
                "split": "train" if number < 4 else "test",
                "sentences": [{"raw": row["caption"]} for row in toy["annotations"] if row["image_id"] == number],
            }
            | ({"filepath": "val2014", "cocoid": number} if name == "coco" else {})
            for number in (1, 2, 3, 5, 9)
        ]
        (data / f"dataset_{name}.json").write_text(json.dumps({"images": rows}))
    shutil.copy(world / "instances.json", data / "instances_val2014.json")
    images = [image | {"domain": domain} for image, domain in zip(toy["images"][9:11], ("in", "out"), strict=True)]
    references = [row for row in toy["annotations"] if row["image_id"] in (10, 11)]
    (data / "nocaps_val_4500_captions.json").write_text(json.dumps({"images": images, "annotations": references}))
    clip = tiny.write_dual_encoder(data / "clip", "clip")
    variables = {"data": data, "encoder": clip, "retrieval_encoder": world / "encoder", "decoder": world / "gpt2"}
    variables |= {"generator": tiny.write_diffusion(data / "generator"), "size": 32, "drawing_steps": 1}
    variables |= {"training": json.dumps(tiny.MODEL | {"max_steps": 1, "score_threshold": 0})}
    return data, ["experiment", "plans/paper", *(f"--set={name}={value}" for name, value in variables.items())]


def test_the_papers_plan_runs_from_end_to_end(cli, paper, tmp_path):
    pytest.importorskip("en_core_web_sm", reason="spaCy's English model is not installed")
    status, tables, messages = cli(*paper[1], "--output", tmp_path)
    assert status == 0, messages[-2000:]
    assert all(f"## {name}" in tables for name in ("on_coco", "on_flickr", "on_nocaps", "table5"))
    assert len(json.loads((tmp_path / "table5.json").read_text())["systems"]) == 9
    assert json.loads((tmp_path / "on_nocaps.json").read_text())["systems"]["from COCO"]["domains"].keys() == {
        "in",
        "out",
    }


@pytest.mark.parametrize("missing", ["nocaps/11.png", "instances_val2014.json", "generator/model_index.json"])
def test_a_missing_input_stops_the_plan_before_it_draws(cli, paper, tmp_path, missing):
    if missing.startswith("generator"):  # the plan looks for its tagger first
        pytest.importorskip("en_core_web_sm", reason="spaCy's English model is not installed")
    (path := paper[0] / missing).rename(tmp_path / "aside")
    try:
        status, _, message = cli(*paper[1], "--output", tmp_path / "runs")
    finally:
        (tmp_path / "aside").rename(path)
    assert status == 2 and path.name in message and not (tmp_path / "runs" / "synthetic").exists()


@pytest.mark.parametrize(
    ("interval", "seeds", "expected", "margin", "verdict"),
    [
        ((0.5, 3), [1, 2], "higher", 0, "confirmed"),
        ((0.5, 3), [4, -1], "higher", 0, "not confirmed"),
        ((-1, 3), [], "higher", 0, "not confirmed"),
        ((-1, 3), [], "higher", 2, "confirmed"),
        ((0.5, 3), [1], "lower", 0, "contradicted"),
    ],
)
def test_verdicts(interval, seeds, expected, margin, verdict):
    assert verdict_of(interval, seeds, expected, margin) == verdict


def test_a_study_samples_its_corpus_pools_its_seeds_and_judges_its_claims(cli, world, flags, checkpoint, tmp_path):
    labels = {"1.png": {"names": ["hound"], "broader": ["dog"]}, "4.png": {"names": ["cat"], "broader": []}}
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    images, run = str(world / "images"), json.loads(json.dumps(flags, default=str)) | {"captions": "@nine"}
    claim = {"claim": "Training helps.", "paper": "+9", "differs": "toy"}
    tested = claim | {"table": "all", "row": "trained", "against": "untrained", "metric": "cider", "expected": "higher"}
    plan = {
        "corpora": {"nine": {"captions": str(world / "captions.json"), "count": 9}},
        "runs": {"one": run, "two": run | {"seed": 2}},
        "benchmarks": {
            "toy": {"references": str(world / "captions.json"), "images": images, "allow_overlap": True},
            "things": {"labels": str(tmp_path / "labels.json"), "images": images},
        },
        "tables": {
            "all": {
                "benchmarks": ["toy", "things"],
                "rows": {"untrained": {"seeds": ["@one", "@two"]}, "trained": str(checkpoint)},
            }
        },
        "verdicts": {"page": {"claims": [tested, tested | {"expected": "lower"}, claim]}},
    }
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    assert cli("experiment", tmp_path / "plan.yaml", "--output", tmp_path)[0] == 0
    assert json.loads((tmp_path / "corpora" / "nine" / "summary.json").read_text()) == {"captions": 9, "photos": 3}
    untrained, trained = json.loads((tmp_path / "all.json").read_text())["systems"].values()
    assert untrained["cider"] == pytest.approx(sum(seed["cider"] for seed in untrained["seeds"]) / 2)
    assert (trained["named"], trained["exact"]) == (100, 50)
    verdicts = [row["verdict"] for row in json.loads((tmp_path / "page.json").read_text())]
    assert verdicts == ["confirmed", "contradicted", "not testable here"]


def test_kept_results_stand_for_their_models_until_a_setting_or_an_input_changes(cli, world, flags, tmp_path):
    def tables(output, *variables):
        options = ["--output", tmp_path / output, "--results", tmp_path / "kept", *variables]
        status, _, message = cli("experiment", tmp_path / "plan.yaml", *options)
        assert status == 0, message
        return (tmp_path / output / "all.md").read_text(), (tmp_path / output / "runs").exists()

    run = json.loads(json.dumps(flags, default=str)) | {"captions": "${text}", "seed": "${seed}", "max_steps": 2}
    toy = {"references": str(world / "captions.json"), "images": str(world / "images"), "allow_overlap": True}
    plan = {
        "variables": {"text": str(world / "captions.json"), "seed": 1},
        "runs": {"one": run},
        "benchmarks": {"toy": toy},
        "tables": {"all": {"benchmarks": ["toy"], "rows": {"one": "@one"}}},
    }
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    moved = tmp_path / "moved.json"
    moved.write_text((world / "captions.json").read_text())
    first, trained = tables("first")
    assert trained and "bleu4" in first
    assert tables("elsewhere", f"--set=text={moved}") == (first, False)
    assert tables("reseeded", "--set=seed=2")[1]
    moved.write_text(moved.read_text().replace("dog", "cat", 1))
    assert tables("edited", f"--set=text={moved}")[1]


def test_a_folder_named_starter_does_not_hide_the_starters_kept_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan, row = {"benchmarks": {"toy": {}}}, {"model": "starter"}
    before = KeptResults(tmp_path / "kept", plan).path("toy", row)
    (tmp_path / "starter").mkdir()
    assert KeptResults(tmp_path / "kept", plan).path("toy", row) == before


@pytest.mark.parametrize(("unit", "tokens", "heads"), [("part", 1, 1), ("head", 5, 1), ("token", 1, 4)])
def test_each_reading_of_suppression_scales_its_own_unit(unit, tokens, heads):
    torch.manual_seed(0)
    config = NesConfig(feature_width=6, mapper_heads=4, suppression="top_k", suppressed_unit=unit)
    prefix = torch.randn(1, 5, 16)
    suppressed, share = Suppression(config, 16)(prefix, torch.randn(1, 1, 6), config)
    changed = ~torch.isclose(suppressed, prefix)[0].view(5, 4, 4).all(-1)
    assert (int(changed.any(1).sum()), int(changed.any(0).sum())) == (tokens, heads)
    assert float(share) == pytest.approx(tokens * heads / 20)


def test_the_page_of_claims_has_the_verdicts_that_the_kept_results_give(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(Experiment, "make", None)  # a missing row would train for hours
    root, variables = Path(__file__).parents[1], {"data": real_data, "synonyms": str(real_data / "chair_synonyms.txt")}
    experiment = Experiment(read_plan("plans/claims", variables), tmp_path, root / "results" / "claims")
    for name in experiment.plan["verdicts"]:
        assert experiment.verdicts(name) in (root / "docs" / "claims.md").read_text("utf-8")
