import json
import random
import subprocess
import sys

import pytest
import tiny
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import GPT2LMHeadModel

import nes_hf
from nes_hf.modeling.datastore import image_mark, text_mark

SHOWN = [(thing, place) for thing in tiny.THINGS for place in tiny.PLACES]


def captions(model, photos, **options):
    return [description.caption for description in model.caption(photos, **options)]


def test_a_tiny_model_learns_to_caption_photos_from_text(model, photos):
    right = [
        thing in text and place in text for text, (thing, place) in zip(captions(model, photos), SHOWN, strict=True)
    ]
    assert sum(right) >= 10


@pytest.mark.parametrize("source", ["decoder", "candidates"])
@pytest.mark.parametrize("beams", [1, 3])
def test_batched_captions_equal_single_ones(model, photos, source, beams):
    model.config.change(caption_from=source, entity_source="votes", entity_votes=3)
    described = model.caption(photos, num_beams=beams)
    assert len({len(description.entities) for description in described}) > 1, "the prompts must differ in length"
    assert [description.caption for description in described] == [
        captions(model, photo, num_beams=beams)[0] for photo in photos
    ]


def test_the_shared_prompt_cache_gives_the_beams_of_no_cache(model, photos):
    model.config.change(entity_source="votes", entity_votes=3)
    options = {
        "num_return_sequences": 3,
        "return_dict_in_generate": True,
        "output_scores": True,
        **model.processor(photos),
    }
    fast, plain = model.generate(**options), model.generate(**options, use_cache=False)
    assert torch.equal(fast.sequences, plain.sequences)
    torch.testing.assert_close(fast.sequences_scores, plain.sequences_scores)


@pytest.mark.parametrize("seed", range(8))
def test_our_beam_search_gives_the_beams_of_transformers(model, photos, seed, monkeypatch):
    draw = random.Random(seed)
    model.config.change(entity_source="votes", entity_votes=3)
    torch.manual_seed(seed)
    for weight in model.decoder.parameters():  # blurred, so that captions end at many lengths
        weight.data += 0.08 * torch.randn_like(weight)
    beams = draw.randint(2, 6)
    options = {
        "num_beams": beams,
        "num_return_sequences": draw.randint(1, beams),
        "max_new_tokens": draw.randint(5, 20),
    }
    options |= {"length_penalty": draw.choice([0.0, 1.0, 1.5]), **model.processor(photos)}
    theirs = model.generate(**options, use_cache=False)
    monkeypatch.setattr(model.decoder, "generate", None)
    assert torch.equal(model.generate(**options), theirs)


def test_the_loss_is_that_of_gpt2_on_each_unpadded_row(model, photos):
    model.config.change(entity_source="votes", entity_votes=3)
    texts = [tiny.CAPTIONS[number] + " Yes" * (number % 3) for number in range(12)]
    inputs, total = model.processor(photos, texts), 0
    for reading, tokens in zip(
        model.memory.recall(model.encode(inputs["pixel_values"])), model.processor.encode(texts), strict=True
    ):
        conditioned = model.writer.condition([reading])
        ids = torch.cat([conditioned["prompt_ids"], torch.tensor([tokens])], 1)
        embeds = torch.cat(
            [model.suppress(model.map_to_prefix(conditioned), conditioned)[0], model.decoder.transformer.wte(ids)], 1
        )
        labels = torch.tensor([[-100] * (embeds.shape[1] - len(tokens)) + tokens])
        total += model.decoder(inputs_embeds=embeds, labels=labels).loss * len(tokens)
    torch.testing.assert_close(model(**inputs).loss, total / inputs["attention_mask"].sum())


def test_generation_arguments_hold(model, photos):
    inputs = model.processor(photos[:2])
    assert model.generate(**inputs, max_new_tokens=3).shape == (2, 3)
    assert len(model.generate(**inputs, do_sample=True, num_return_sequences=7)) == 14
    assert len(model.generate(**inputs, num_return_sequences=7)) == 14


def test_rejected_entities_reach_both_the_loss_and_the_decoding(model, photos):
    inputs, results = model.processor(photos, tiny.CAPTIONS[::3]), []
    for strength in (1.0, 0.0):
        model.config.change(suppression_threshold=0.0, suppression_strength=strength)
        results.append((model(**inputs).loss, captions(model, photos)))
    (whole_loss, whole), (erased_loss, erased) = results
    assert erased_loss > whole_loss and erased != whole


def test_decap_replaces_a_photo_by_a_weighted_mean_of_captions(model, photos):
    features = model.encode(**model.processor(photos[0]))
    memory = torch.cat(list(model.datastore.all_features()))
    expected = (memory @ features[0].vector / model.memory.calibration.temperature).softmax(0) @ memory
    model.config.change(project_onto_datastore=True)
    torch.testing.assert_close(model.memory.recall(features)[0].photo.vector, expected / expected.norm())


def test_details(model, photos):
    (described,) = model.caption(photos[0])
    assert (
        described.entities
        and described.rejected_entities
        and not set(described.entities) & set(described.rejected_entities)
    )
    assert described.entity_scores.keys() == {*described.entities, *described.rejected_entities}
    assert len(described.retrieved_captions) == 9 and "dog" in described.retrieved_captions[0]


def test_saving_and_loading_changes_nothing(model, photos, tmp_path):
    model.save_pretrained(tmp_path)
    again = nes_hf.load_model(tmp_path)
    again.save_pretrained(tmp_path)  # over the files that it was loaded from
    assert nes_hf.load_model(tmp_path).caption(photos) == again.caption(photos) == model.caption(photos)
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".bin", ".pt", ".pkl")]


def test_an_adapter_checkpoint_holds_no_frozen_weight(flags, photos, tmp_path):
    try:
        base = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("distilgpt2 cannot be downloaded")
    options = {"decoder": "distilbert/distilgpt2", "lora_rank": 2, "max_steps": 1, "output_dir": tmp_path}
    loaded = nes_hf.load_model(nes_hf.train(**flags | options))
    assert all("adapter_" in name for name in load_file(tmp_path / "model.safetensors") if name.startswith("decoder"))
    assert all(torch.equal(loaded.decoder.state_dict()[name], value) for name, value in base.state_dict().items())
    assert loaded.decoder.transformer.h[0].mlp.c_fc.adapter_up.any()


def test_a_caption_retrieves_neither_itself_nor_its_image(world, checkpoint, tmp_path):
    store = nes_hf.index(world / "captions.json", tmp_path / "store", checkpoint)
    query = store.features_of(torch.tensor([0]))
    found = [
        store[row]
        for row in store.search(query, 200, [[text_mark(tiny.CAPTIONS[0].upper()), image_mark("1")]])[1][0]
        if row >= 0
    ]
    assert len(found) == len(store) - 5
    assert all(entry.caption != tiny.CAPTIONS[0] and entry.image_id != "1" for entry in found)


def test_a_datastore_changes_what_is_retrieved_and_may_be_tiny(cli, checkpoint, photos, tmp_path):
    (tmp_path / "new.txt").write_text("A dog with a kite.\n")
    (tmp_path / "terms.txt").write_text("kite\n")
    cli(
        "index",
        "--captions",
        tmp_path / "new.txt",
        "--terms",
        tmp_path / "terms.txt",
        "--model",
        checkpoint,
        "--output",
        tmp_path / "store",
    )
    row = json.loads(
        cli("caption", photos[0], "--model", checkpoint, "--datastore", tmp_path / "store", "--details")[1]
    )
    assert row["retrieved_captions"] == ["A dog with a kite."] and "kite" in row["entity_scores"]


def test_indexing_again_is_harmless_and_replaces_nothing(world, checkpoint, tmp_path):
    for _ in range(2):
        assert len(nes_hf.index(world / "captions.txt", tmp_path, checkpoint)) == 36
    with pytest.raises(nes_hf.NesError, match="another datastore"):
        nes_hf.index(world / "captions.json", tmp_path, checkpoint)


def test_a_datastore_of_another_encoder_is_refused(world, model, flags, tmp_path):
    towers = {"vision": str(world / "vision"), "text": str(world / "text")}
    nes_hf.align(
        [(world / "captions.json", world / "images")], tmp_path / "other", size=24, hidden=8, epochs=1, **towers
    )
    trained = nes_hf.train(**flags | {"retrieval_encoder": tmp_path / "other", "output_dir": tmp_path / "two"})
    two = nes_hf.load_model(trained)
    assert two.processor(Image.new("RGB", (9, 9))).keys() == {"pixel_values", "retrieval_pixel_values"}
    assert two.caption(Image.new("RGB", (9, 9)))[0].retrieved_captions
    with pytest.raises(nes_hf.NesError, match="another retrieval encoder"):
        model.use_datastore(trained / "datastore")


REMOTE = """
import json, sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["nes_hf", "spacy"]))
from PIL import Image
from transformers import AutoModel, AutoProcessor, pipeline

folder, *paths = sys.argv[1:]
model, processor = (auto.from_pretrained(folder, trust_remote_code=True) for auto in (AutoModel, AutoProcessor))
pipe = pipeline("image-to-text", model=folder, trust_remote_code=True)
text = lambda results: [own[0]["generated_text"] for own in results]
pipe.save_pretrained(folder + "-again")
again = pipeline(model=folder + "-again", trust_remote_code=True)
assert pipe([]) == [] and [len(own) for own in pipe(paths, batch_size=2, num_return_sequences=3)] == [3] * len(paths)
assert pipe(paths[0], return_details=True)[0]["retrieved_captions"]
print(json.dumps([
    processor.batch_decode(model.generate(**processor(images=paths)), skip_special_tokens=True),
    text(pipe(path) for path in paths), text(pipe(images=Image.open(path)) for path in paths),
    text(pipe(paths)), text(pipe(tuple(map(Path, paths)), batch_size=2)), text(again(paths)),
]))
"""


def test_the_standard_calls_work_without_the_package(model, checkpoint, photos, tmp_path):
    nes_hf.export(tmp_path / "repository", checkpoint)
    done = subprocess.run(
        [sys.executable, "-c", REMOTE, tmp_path / "repository", *photos[:5]], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout) == [captions(model, photos[:5])] * 6
