import gzip
import json
import random
import shutil

import evaluate
import pytest
import tiny
import yaml
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import nes_hf
from nes_hf.data.captions import Caption
from nes_hf.data.recipes import RECIPES
from nes_hf.evaluation.benchmark import Benchmark, Item
from nes_hf.evaluation.comparison import compare
from nes_hf.evaluation.modules import module_path
from nes_hf.evaluation.scoring import tally_captions
from nes_hf.evaluation.tally import Tally, auc
from nes_hf.evaluation.tokenizer import tokenize
from nes_hf.modeling.objects import OBJECTS
from nes_hf.research.analyses import retrieval_figures
from nes_hf.research.misleading import predict_misled, tally_misled
from nes_hf.research.plan_checks import needed_entries
from nes_hf.research.plans import read_plan
from nes_hf.writers.nes import NesCaptioner

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="there is no Java")
REFERENCES = {1: ["A man walks two dogs.", "A guy in a park."], 2: ["A baby elephant eats a hot dog."]}


@pytest.fixture
def files(tmp_path):
    def write(predictions, name="predictions.json"):
        images = [{"id": key, "file_name": f"photo-{key}.jpg", "domain": f"domain {key}"} for key in REFERENCES]
        rows = [{"image_id": key, "caption": text} for key, texts in REFERENCES.items() for text in texts]
        (tmp_path / "references.json").write_text(json.dumps({"images": images, "annotations": rows}))
        (tmp_path / name).write_text(json.dumps([{"image_id": key, "caption": text} for key, text in predictions]))
        return tmp_path / name, tmp_path / "references.json"

    return write


@pytest.mark.parametrize("seed", range(5))
def test_metrics_equal_the_official_scorers(seed):
    draw = random.Random(seed)

    def sentence(least):
        return " ".join(draw.choices(["a", "dog", "cat", "on", "the", "red", "bus"], k=draw.randint(least, 12)))

    references, said = (
        [[sentence(1) for _ in range(draw.randint(1, 5))] for _ in range(30)],
        [sentence(0) for _ in range(30)],
    )
    ours = tally_captions(said, Benchmark([Item(Caption(""), texts) for texts in references], OBJECTS, False)).scores()
    theirs = (dict(enumerate(references)), {row: [text] for row, text in enumerate(said)})
    expected = [
        *Bleu(4).compute_score(*theirs, verbose=0)[0],
        Rouge().compute_score(*theirs)[0],
        Cider().compute_score(*theirs)[0],
    ]
    assert [ours[name] / 100 for name in ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider")] == pytest.approx(
        expected
    )


def test_chair_by_hand(files, tmp_path):
    paths = files([(1, "A woman with a puppy, a cat and a bench."), (2, "A baby elephant.")])
    scores = nes_hf.evaluate_predictions(*paths)
    assert (scores["chair_s"], scores["chair_i"], scores["recall"], scores["chair_truth"]) == (
        50,
        40,
        75,
        "captions alone",
    )
    assert scores["domains"]["domain 2"]["chair_s"] == 0
    instances = {
        "images": [{"id": 1}, {"id": 2}],
        "categories": [{"id": 5, "name": "bench"}],
        "annotations": [{"image_id": 1, "category_id": 5}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    assert nes_hf.evaluate_predictions(*paths, tmp_path / "instances.json")["chair_i"] == 20
    (tmp_path / "own.txt").write_text("park, bench\n")
    assert nes_hf.evaluate_predictions(*paths, synonyms=tmp_path / "own.txt")["recall"] == 100


def test_ids_and_line_breaks_change_nothing_and_empty_captions_count(files):
    clean = nes_hf.evaluate_predictions(*files([(1, "A man walks"), (2, "")]))
    assert clean["images"] == 2
    assert nes_hf.evaluate_predictions(*files([("x/photo-2.jpg", None), ("001", "A man\r\nwalks")])) == clean


@pytest.mark.parametrize(
    ("ids", "message"), [([1], "missing a prediction: 2"), ([1, 2, "2"], "repeated"), ([1, 2, 3], "no references: 3")]
)
def test_no_row_is_dropped_silently(files, ids, message):
    with pytest.raises(nes_hf.NesError, match=message):
        nes_hf.evaluate_predictions(*files([(key, "A dog.") for key in ids]))


def test_java_metrics_say_what_they_need(files, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(nes_hf.NesError, match="SPICE needs Java"):
        nes_hf.evaluate_predictions(*files([(1, "a"), (2, "b")]), java=["spice"])


def test_the_bootstrap_is_paired():
    values, first, second = [random.Random(seed).random() for seed in range(50)], Tally(), Tally()
    first.add_ratio("cider", values)
    second.add_ratio("cider", [value + 0.01 for value in values])
    cell = compare({"first": first, "second": second})["second"]["cider"]
    assert cell["difference_interval"] == pytest.approx((1, 1)) and cell["interval"][1] - cell["interval"][0] > 10
    assert auc([3, 2], [2, 1]) == 0.875


def test_a_damaged_photo_costs_only_itself(cli, world, checkpoint, tmp_path):
    images = shutil.copytree(world / "images", tmp_path / "images")
    (images / "2.png").write_text("no photo")
    files = ["--references", world / "captions.json", "--images", images, "--report", tmp_path / "report.html"]
    status, output, messages = cli("evaluate", "--model", checkpoint, *files)
    assert (status, json.loads(output)["images"], json.loads(output)["skipped_photos"]) == (1, 35, 1)
    assert "Skipped 2.png" in messages and "chair_s" not in (tmp_path / "report.html").read_text()


def test_comparison_report_and_overlap(cli, files, tmp_path):
    first, references = files([(1, "A man."), (2, "<script>alert(1)</script> a cat")])
    second, _ = files([(1, "A dog."), (2, "An elephant.")], "second.json")
    outputs = [
        "--report",
        tmp_path / "report.html",
        "--coco-results",
        tmp_path / "results.json",
        "--training-captions",
        references,
    ]
    command = ["evaluate", "--predictions", first, second, "--references", references, *outputs]
    status, table, messages = cli(*command)
    assert (status, table) == (2, "") and "would be inflated" in messages and not (tmp_path / "report.html").exists()
    status, table, messages = cli(*command, "--allow-overlap")
    page = (tmp_path / "report.html").read_text()
    assert status == 0 and "| second |" in table and "captions of 2 evaluation images" in messages
    assert "<script>" not in page and "<mark>cat</mark>" in page and page.index("photo-2") < page.index("photo-1")
    assert json.loads((tmp_path / "results.json").read_text()) == json.loads(first.read_text())


def test_evaluate_modules(files, world, photos):
    said = ["A man walks a cat.", "An elephant eats."]
    expected = nes_hf.evaluate_predictions(*files(zip(REFERENCES, said, strict=True)))
    for name in ("bleu", "rouge_l", "cider", "chair"):
        scores = evaluate.load(module_path(name)).compute(predictions=said, references=list(REFERENCES.values()))
        assert scores and scores == pytest.approx({key: expected[key] / 100 for key in scores})
    clip = evaluate.load(module_path("clip_score"))
    right, wrong = (
        clip.compute(predictions=[text], references=[[str(photos[0])]], encoder=str(world / "encoder"))
        for text in (tiny.CAPTIONS[0], tiny.CAPTIONS[-3])
    )
    assert right["clip_score"] > wrong["clip_score"]


def test_analyses(cli, world, checkpoint):
    figures = retrieval_figures([["A dog and a cat.", "A cat."]], [Item(Caption(""), [], {"dog", "bus"})], OBJECTS)
    assert figures == pytest.approx(
        {"accuracy": 100 / 3, "recall": 50, "hallucinations": 2, "distinct_hallucinations": 1}
    )
    benchmark = ["--references", world / "captions.json", "--images", world / "images"]
    filtering = json.loads(cli("analyse", "filtering", "--model", checkpoint, *benchmark)[1])
    assert list(filtering) == ["ground truth", "NEF", "classifier"] and filtering["ground truth"]["invented"] == 0
    nearest = ["--model", checkpoint, "--set", "caption_from=nearest"]
    assert json.loads(cli("analyse", "filtering", *nearest, *benchmark)[1]) == filtering
    corpus = ["--encoders", world / "encoder", "--captions", world / "captions.txt"]
    retrieval = json.loads(cli("analyse", "retrieval", *corpus, *benchmark)[1])
    assert retrieval["encoder, photo"]["recall"] == retrieval["encoder, text"]["recall"] == 100


def test_the_nearest_caption_is_given_even_where_retrieved_ones_are_no_candidates(world, model):
    model.config.change(caption_from="nearest", retrieved_candidates=0)
    (described,) = model.caption(min((world / "images").iterdir()))
    assert described.caption.lower().rstrip(".") == described.retrieved_captions[0].lower().rstrip(".")


def test_misleading_retrieval_reaches_the_caption_of_a_model_that_trusts_it(world, model):
    benchmark, captioner = Benchmark.load(world / "captions.json"), NesCaptioner(model)
    shares = []
    for source in ("nearest", "decoder"):
        model.config.change(caption_from=source)
        predictions = predict_misled(captioner, benchmark, world / "images", 3)
        shares.append(tally_misled(predictions, OBJECTS).scores()["misled"])
    for row, item in zip(predictions, benchmark.items, strict=True):
        assert row["absent_object"] not in item.truth
        assert sum(row["absent_object"] in text for text in row["retrieved_captions"]) >= 3
    assert 15 < shares[0] < 55 and shares[1] < shares[0]  # the nearest caption is one of the three a third of the time


def test_an_experiment_runs_every_baseline_sweeps_and_resumes(cli, world, flags, tmp_path, monkeypatch):
    runs = {path.stem: {"recipe": f"baselines/{path.stem}"} for path in sorted((RECIPES / "baselines").glob("*.yaml"))}
    del runs["syntic"], runs["icsd"]  # test_synthesis.py has them
    runs["clipcap"] |= {"captions": "${world}/captions.json", "images": "${world}/images"}
    plan = {
        "defaults": json.loads(
            json.dumps({key: value for key, value in flags.items() if key != "prompt_template"}, default=str)
        ),
        "runs": runs,
        "benchmarks": {
            "toy": {"references": "${world}/captions.json", "images": "${world}/images", "allow_overlap": True}
        },
        "sweeps": {
            "sweep": {
                "model": "@ifcap",
                "benchmarks": ["toy"],
                "grid": {"caption_from": ["decoder", "nearest"]},
                "store": True,
            }
        },
        "tables": {"table": {"benchmarks": ["toy"], "rows": {name: f"@{name}" for name in runs}}},
    }
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    command = ["experiment", tmp_path / "plan.yaml", "--output", tmp_path, "--set", f"world={world}"]
    assert cli(*command)[0] == 0
    scores = json.loads((tmp_path / "table.json").read_text())["systems"]
    assert len(scores) == 8 and scores["nearest"]["cider"] > scores["capdec"]["cider"]
    assert nes_hf.load_model(tmp_path / "runs" / "ifcap").config.caption_from == "nearest"
    monkeypatch.setattr("nes_hf.research.experiment.predict", None)
    monkeypatch.setattr("nes_hf.training.run.stage_one", None)
    assert (tmp_path / "table.md").read_text() in cli(*command)[1]


@pytest.mark.parametrize("path", sorted((RECIPES / "plans").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_plans_make_what_they_refer_to_and_nothing_else(path):
    plan = read_plan(path, dict.fromkeys(["data", "encoder", "model", "skewed", "work", "references", "images"], "x"))
    wanted = [*plan["tables"], *plan["sweeps"], *plan["plots"], *plan["verdicts"]]
    assert {name for section, name in needed_entries(plan, wanted) if section == "runs"} == plan["runs"].keys()
    for claim in (claim for page in plan["verdicts"].values() for claim in page["claims"] if "table" in claim):
        assert {claim["row"], claim["against"]} <= plan["tables"][claim["table"]]["rows"].keys()


@needs_java
def test_published_scores(real_data):
    scores = nes_hf.evaluate_predictions(
        real_data / "scorer_check/predictions.json", real_data / "scorer_check/captions.json", java=["meteor"]
    )
    assert [round(scores[name], 1) for name in ("bleu4", "rouge_l", "cider", "meteor")] == [19.1, 39.6, 60.0, 19.5]


@pytest.mark.parametrize("official", [False, True])
@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        ("vinyals-et-al-2017", (29.5, 90.3, 16.6)),
        ("shetty-et-al-2016", (32.6, 99.0, 11.2)),
        ("zhou-et-al-2017", (36.5, 109.2, 16.0)),
    ],
)
def test_peers_score_as_with_the_official_tools(real_data, peer, expected, official):
    dev, synonyms = real_data / "coco/dev", real_data / "chair_synonyms.txt" if official else None
    scores = nes_hf.evaluate_predictions(
        real_data / f"peers/{peer}.json", dev / "captions.json", dev / "instances.json", synonyms
    )
    assert (scores["bleu4"], scores["cider"]) == pytest.approx(expected[:2], abs=0.1)
    assert scores["chair_s"] == pytest.approx(expected[2], abs=1)


@needs_java
def test_tokens_equal_the_ptb_tokenizers(real_data):
    with gzip.open(real_data / "coco/train_captions.jsonl.gz") as file:
        captions = [" ".join(json.loads(line)["caption"].split()) for line in file]
    theirs = PTBTokenizer().tokenize({0: [{"caption": text} for text in captions]})[0]
    assert sum(
        " ".join(tokenize(text)) == official for text, official in zip(captions, theirs, strict=True)
    ) >= 0.999 * len(captions)
