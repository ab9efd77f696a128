import json
import random

import numpy as np
import pytest
import tiny
import torch
import transformers
from PIL import Image, ImageOps
from safetensors.torch import load_file
from test_training import as_flags

import nes_hf
from nes_hf.counterfactual.cases import Case, Intervention, phrase_span, stored_rows
from nes_hf.counterfactual.phrases import names_phrase
from nes_hf.counterfactual.regions import place_box
from nes_hf.modeling.photos import load_photo
from nes_hf.research.gender import skew
from nes_hf.research.masked_scores import ndcg
from nes_hf.training.stage_two import Regularised
from nes_hf.writers.kinds import load_captioner

EXACT = {"precision": "float32", "disable_tqdm": True, "use_cpu": True}


def rows_of(folder):
    return [row for shard in stored_rows(folder) for row in shard]


@pytest.mark.parametrize("loss", ["te", "nde"])
def test_losses_and_gradients_match_a_loop_over_the_equations(checkpoint, photos, loss):
    captioner, draw = load_captioner(checkpoint), random.Random(0)
    captioner.double()
    encodings = captioner.encode_photos(photos, [""] * 12)
    cases = []
    for encoding, spans in zip(encodings, ([slice(1, 3), slice(4, 5)], [slice(0, 3)], [slice(2, 3)]), strict=False):
        changes = [
            Intervention("", span, draw.choice(encodings), draw.sample(range(300), draw.randint(1, 6)))
            for span in spans
        ]
        cases.append(Case(encoding, draw.sample(range(300), draw.randint(5, 9)), changes))

    def log_f(token, encoding, before):
        return captioner.log_probs([encoding], [[*before, 0]])[0, -1, token]

    nll = -sum(log_f(token, case.encoding, case.tokens[:i]) for case in cases for i, token in enumerate(case.tokens))
    effect = 0
    for case in cases:
        for change in case.interventions:
            said = change.counterfactual
            for j, token in enumerate(case.tokens[change.span]):
                masked, unmasked = (
                    sum(log_f(token, encoding, said[:i]) for i in range(len(said))) / len(said)
                    for encoding in (change.masked, case.encoding)
                )
                effect += (
                    log_f(token, case.encoding, case.tokens[: change.span.start + j]) if loss == "te" else unmasked
                ) - masked
    expected, actual = 0.7 * nll - 0.3 * effect, Regularised(captioner, loss, 0.7)(cases, 1.0)
    torch.testing.assert_close(actual[f"{loss}_loss"], -effect, atol=1e-3, rtol=1e-5)
    torch.testing.assert_close(actual["loss"], expected, atol=1e-3, rtol=1e-5)
    trained = [weight for weight in captioner.parameters() if weight.requires_grad]
    torch.testing.assert_close(
        torch.autograd.grad(actual["loss"], trained), torch.autograd.grad(expected, trained), atol=1e-3, rtol=1e-4
    )


def test_a_phrase_has_the_tokens_it_has_inside_its_caption(checkpoint):
    captioner = load_captioner(checkpoint)
    tokens, span = phrase_span(captioner, "a hotdog , and a big dog .", "big dog")
    assert captioner.tokenizer.decode(tokens[span]) == " big dog"


def test_coco_instances_are_masked(counterfactuals):
    rows = rows_of(counterfactuals)
    assert len(rows) == 108 and (rows[0]["phrase"], rows[0]["boxes"], rows[0]["masked_text"]) == (
        "dog",
        [tiny.BOX],
        "on the grass.",
    )
    expected = np.array(load_photo(rows[0]["image"]))
    expected[8:28, 8:32] = 0
    assert (np.asarray(load_photo(rows[0]["masked_image"])) == expected).all()
    assert rows[0]["counterfactual_caption"] and (counterfactuals / "contact_sheet.jpg").exists()


def test_bad_rows_are_reported_and_stop_nothing(world, checkpoint, tmp_path):
    phrases = [
        ("dog", [tiny.BOX, [0, 0, 4, 4]]),
        ("dog", [[60, 60, 90, 90]]),
        ("dog", [[5, 5, 5, 9]]),
        ("cat", [tiny.BOX]),
        ("a", [tiny.BOX]),
        ("dog", [[1, 2]]),
    ]
    rows = [
        {"file_name": "1.png", "caption": "A dog on a lawn.", "phrases": [{"phrase": text, "boxes": boxes}]}
        for text, boxes in phrases
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, [*rows, rows[0] | {"file_name": "gone.png"}])))
    nes_hf.build_counterfactuals(tmp_path / "rows.jsonl", tmp_path / "out", world / "images", checkpoint)
    skipped = {
        skip["row"]: skip["reason"]
        for skip in map(json.loads, (tmp_path / "out" / "skipped.jsonl").read_text().splitlines())
    }
    reasons = [
        "box outside the photo",
        "empty box",
        "phrase not in its caption",
        "phrase occurs twice",
        "malformed box",
        "photo not found",
    ]
    assert skipped == {f"line {number}": reason for number, reason in enumerate(reasons, 2)}
    (row,) = rows_of(tmp_path / "out")
    assert [load_photo(row["masked_image"]).getpixel(point) for point in ((1, 1), (20, 20))] == [(0, 0, 0)] * 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_follow_exif_rotation_and_resizing(orientation):
    stored = Image.new("L", (40, 20))
    stored.paste(255, (4, 2, 14, 8))
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    assert place_box([8, 4, 28, 16], (80, 40), orientation, upright.size) == list(upright.getbbox())


def test_flickr_entities_own_files_and_ready_made_pairs(world, checkpoint, tmp_path):
    size = "<size><width>96</width><height>80</height></size>"
    box = "<bndbox><xmin>17</xmin><ymin>17</ymin><xmax>64</xmax><ymax>56</ymax></bndbox>"
    files = {
        "Sentences/1.txt": "[/EN#7/animals A red dog] on [/EN#8/scene the grass] .\n",
        "Annotations/1.xml": f"<annotation>{size}<object><name>7</name>{box}</object></annotation>",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert nes_hf.build_counterfactuals(tmp_path, tmp_path / "a", world / "images", checkpoint)["skipped"] == {
        "no box": 1
    }
    assert [(row["phrase"], row["boxes"]) for row in rows_of(tmp_path / "a")] == [("A red dog", [tiny.BOX])]
    pair = {"image_0": "1", "image_1": "4", "caption_0": tiny.CAPTIONS[0], "caption_1": tiny.CAPTIONS[9]}
    (tmp_path / "pairs.jsonl").write_text(json.dumps(pair))
    nes_hf.build_counterfactuals(tmp_path / "pairs.jsonl", tmp_path / "b", world / "images", checkpoint)
    dog, cat = rows_of(tmp_path / "b")
    assert (dog["phrase"], cat["phrase"]) == ("dog", "cat") and load_photo(dog["masked_image"]) == load_photo(
        cat["image"]
    )


@pytest.mark.parametrize("loss", ["te", "nde", "objl", "objmlm"])
def test_stage_two_lowers_its_regulariser(checkpoint, counterfactuals, tmp_path, loss):
    run = {"loss": loss, "alpha": 0.5, "max_steps": 8, "learning_rate": 2e-3, "logging_steps": 4, "disable_tqdm": True}
    nes_hf.train(model=checkpoint, counterfactuals=counterfactuals, output_dir=tmp_path, **run)
    first, last = json.loads((tmp_path / "trainer_state.json").read_text())["log_history"][:2]
    assert last[f"{loss}_loss"] < first[f"{loss}_loss"]
    assert first["loss"] == pytest.approx((first["nll_loss"] + first[f"{loss}_loss"]) / 2, abs=1e-3)


def test_stage_two_under_accumulation_and_on_two_processes(checkpoint, counterfactuals, tmp_path, two_processes):
    run = EXACT | {
        "model": checkpoint,
        "counterfactuals": counterfactuals,
        "alpha": 0.5,
        "optim": "sgd",
        "learning_rate": 0.1,
        "warmup_steps": 0,
        "max_steps": 2,
    }
    whole = load_file(
        nes_hf.train(**run, per_device_train_batch_size=8, output_dir=tmp_path / "whole") / "model.safetensors"
    )
    two_processes(
        "train.py",
        *as_flags(
            run | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "output_dir": tmp_path / "two"}
        ),
    )
    torch.testing.assert_close(load_file(tmp_path / "two" / "model.safetensors"), whole)


def test_text_only_counterfactuals_and_stopping_on_convergence(world, checkpoint, tmp_path):
    nes_hf.build_counterfactuals(world / "captions.txt", tmp_path / "text", model=checkpoint, text_only=True)
    assert rows_of(tmp_path / "text")[1]["masked_text"] == "is near the grass."
    run = {
        "eval_counterfactuals": tmp_path / "text",
        "eval_steps": 1,
        "patience": 2,
        "learning_rate": 0.0,
        "max_steps": 50,
    }
    nes_hf.train(model=checkpoint, counterfactuals=tmp_path / "text", output_dir=tmp_path / "out", **run | EXACT)
    assert nes_hf.load_model(tmp_path / "out").parts.history["stages"][1]["steps"] == 3


@pytest.mark.parametrize(("kind", "rank"), [("blip", 0), ("blip-2", 0), ("blip-2", 2), ("vision-encoder-decoder", 0)])
def test_transformers_captioners(cli, world, photos, tmp_path, kind, rank):
    source = tiny.write_captioner(tmp_path / "model", kind)
    captioner = load_captioner(source)
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    generated = captioner.model.generate(pixel_values=captioner._pixels(photos[:1]), **options)
    ours = captioner.log_probs(photos[:1], generated.sequences[:, -3:].tolist())
    torch.testing.assert_close(ours, torch.stack(generated.logits, 1).log_softmax(-1))

    data = tmp_path / "data"
    nes_hf.build_counterfactuals(
        world / "captions.json", data, world / "images", source, instances=world / "instances.json", limit=2
    )
    trained = nes_hf.train(
        model=source, counterfactuals=data, peft_rank=rank, max_steps=3, output_dir=tmp_path / "out", **EXACT
    )
    before, after = (
        transformers.AutoModelForImageTextToText.from_pretrained(folder).state_dict() for folder in (source, trained)
    )
    moved = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert moved and (kind != "blip-2" or ("vision_model" not in moved and ("language_model" in moved) == bool(rank)))
    assert "masked_chair_s" in json.loads(
        cli("evaluate", "--model", trained, "--counterfactuals", data, "--decoding", "greedy")[1]
    )
    assert (
        json.loads(
            cli(
                "evaluate",
                "--model",
                trained,
                "--checker",
                "none",
                "--references",
                world / "captions.json",
                "--images",
                world / "images",
            )[1]
        )["images"]
        == 36
    )


def test_masked_measures(cli, checkpoint, counterfactuals):
    assert ndcg([True] * 5) == 1 and ndcg([False, True]) == pytest.approx(1 / (1 + np.log2(3)))
    assert names_phrase("Two women walk.", "a young woman in a red hat") and not names_phrase(
        "A red hat.", "a woman in a red hat"
    )
    decodings = ["beam", "greedy", "top_k", "nucleus"]
    scores = json.loads(
        cli(
            "evaluate",
            "--model",
            checkpoint,
            "--counterfactuals",
            counterfactuals,
            "--attribution",
            "--decoding",
            *decodings,
        )[1]
    )
    assert list(scores) == decodings and "p_at_5" not in scores["greedy"]
    assert scores["beam"]["sample_sizes"]["masked_object"] == 36 and scores["beam"]["attribution"] > 20


def test_explain(cli, checkpoint, photos, tmp_path):
    status, output, _ = cli("explain", photos[0], "--model", checkpoint, "--grid", 3, "--output", tmp_path / "out.png")
    assert status == 0 and [noun["noun"] for noun in json.loads(output)["nouns"]] == ["dog", "grass"]
    assert Image.open(tmp_path / "out.png").width > 1000


def test_the_skewed_split(tmp_path):
    (tmp_path / "in.txt").write_text("A man.\nTwo boys.\nA woman.\nThe girls.\nA man and a woman.\n" * 5)
    assert skew(tmp_path / "in.txt", tmp_path / "a.jsonl") == {"male": 10, "female": 2, "other": 5}
    assert skew(tmp_path / "in.txt", tmp_path / "b.jsonl", reverse=True) == {"male": 2, "female": 10, "other": 5}
