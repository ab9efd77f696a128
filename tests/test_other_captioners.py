"""Any transformers captioner: its rows, its constraints, its verification, and See or Guess on it."""

import json

import peft
import pytest
import tiny
import torch
import transformers

import nes_hf
from nes_hf.demo.page import EXAMPLE
from nes_hf.modeling.claims import Check, Claim, Reading
from nes_hf.modeling.terms import words_of

WRITERS = {
    "chat": tiny.write_chat_captioner,
    "git": tiny.write_git,
    "blip": lambda folder: tiny.write_captioner(folder, "blip"),
}


@pytest.fixture(scope="module", params=WRITERS)
def source(request, tmp_path_factory):
    return WRITERS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return tiny.write_chat_captioner(tmp_path_factory.mktemp("chat"))


def test_rows_have_the_same_keys_and_obey_the_users_words(cli, source, calibrated, photos):
    def caption(*flags):
        status, output, messages = cli("caption", photos[0], "--model", source, "--checker", calibrated, *flags)
        assert status == 0, messages
        return json.loads(output)

    ours, plain = json.loads(cli("caption", photos[0], "--model", calibrated)[1]), caption("--max-new-tokens", 8)
    assert plain.keys() - {"truncated"} == ours.keys()
    word = max(words_of(plain["caption"]), key=len)
    said = caption("--forbid", word, "--require", "photo", "--prompt", "one of", "--max-new-tokens", 16)["caption"]
    assert said.startswith("one of") and "photo" in words_of(said) and word not in words_of(said)
    assert "takes no --datastore" in cli("caption", photos[0], "--model", source, "--datastore", "any")[2]


def test_a_taught_name_opens_its_caption(source, checkpoint, photos, tmp_path):
    (tmp_path / "names.txt").write_text("horse photo,dog,dog")
    nes_hf.teach(tmp_path / "taught", checkpoint, terms=tmp_path / "names.txt", domain_only=True)
    captioner = nes_hf.load_captioner(source, checker=tmp_path / "taught")
    (described,) = captioner.describe_prepared([captioner.prepare(photos[0])], max_new_tokens=24)
    assert described.caption.startswith("A horse photo")


def test_a_chat_model_is_told_each_photos_own_name_unless_it_is_forbidden(chat, with_lexicon, photos, monkeypatch):
    captioner = nes_hf.load_captioner(chat, checker=with_lexicon, settings={"least_told_chance": 0.1})
    captioner.checker.config.change(least_kept_chance=0.1)  # it has seen no labels, and so is sure of nothing
    asked, inputs = [], captioner._inputs
    monkeypatch.setattr(captioner, "_inputs", lambda photos, texts: asked.extend(texts) or inputs(photos, texts))
    captioner.describe_prepared(list(map(captioner.prepare, photos[6::3])), max_new_tokens=2)
    captioner.describe_prepared([captioner.prepare(photos[6])], max_new_tokens=2, forbid="horse")
    horse, bus, forbidden = asked
    assert "a horse" in horse and "a bus" in bus and "horse" not in forbidden


def test_verifying_writes_again_without_encoding_again(source, calibrated, photos, tmp_path, monkeypatch):
    settings = {"detector": tiny.write_detr(tmp_path, "dog")}
    captioner, passes, rules = nes_hf.load_captioner(source, checker=calibrated, settings=settings), [], []
    patches = next(part for part in captioner.model.modules() if isinstance(part, torch.nn.Conv2d))
    patches.register_forward_hook(lambda *_: passes.append(1))
    write = captioner.write

    def inventing(drafts, options):
        write(drafts, options.generating(max_new_tokens=2))
        rules.append(drafts[0].constraints)
        for draft in drafts:
            draft.candidates = ["A dog." if draft.constraints.forbids("pony") else "A dog and a horse."]

    monkeypatch.setattr(captioner, "write", inventing)
    (described,) = captioner.describe_prepared([captioner.prepare(photos[0])], verify=True)
    assert (described.caption, described.rejected_entities, described.entities) == ("A dog.", ["horse"], ["dog"])
    assert len(rules) == 2 and len(passes) == 1


def test_logits_are_those_of_generation(source, photos):
    captioner = nes_hf.load_captioner(source, precision="float32")
    encodings = captioner.encode_photos(photos[:2], [])
    is_chat = hasattr(captioner, "is_chat")
    inputs = (
        captioner._process(photos[:2], [captioner._instruction(None)] * 2)
        if is_chat
        else {"pixel_values": captioner._pixels(photos[:2])}
    )
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    generated = captioner.model.generate(**inputs, **options)
    ours = captioner.log_probs(encodings, generated.sequences[:, -3:].tolist())
    torch.testing.assert_close(ours, torch.stack(generated.logits, 1).log_softmax(-1), atol=1e-4, rtol=1e-4)


def test_kept_features_give_each_photo_its_own_caption_every_time(chat, photos):
    captioner, options = nes_hf.load_captioner(chat, precision="float32"), {"num_beams": 2, "max_new_tokens": 6}
    encodings = captioner.encode_photos(photos[:6:5], [])
    first = captioner.captions(encodings, **options)
    assert captioner.captions(encodings, **options) == first
    captioner.redoes_whole_batch = True
    assert captioner.captions(encodings, **options) == first
    captioner.instruction = "A dog on the"
    assert captioner.captions(encodings, **options) != first


def test_flags_of_the_other_kind_get_a_message(cli, checkpoint, photos, tmp_path):
    for model in (checkpoint, tiny.write_git(tmp_path)):
        assert "takes no instruction" in cli("caption", photos[0], "--model", model, "--instruction", "Be brief.")[2]


@pytest.mark.parametrize("recipe, precision", [("smolvlm", "float32"), ("smolvlm_gpu_16gb", "bfloat16")])
def test_an_adapter_trains_and_loads_with_the_standard_calls(cli, chat, world, photos, tmp_path, recipe, precision):
    data, instances = tmp_path / "data", world / "instances.json"
    nes_hf.build_counterfactuals(world / "captions.json", data, world / "images", chat, instances=instances, limit=2)
    run = {"max_steps": 6, "logging_steps": 3, "learning_rate": 1e-2, "precision": precision, "disable_tqdm": True}
    out = nes_hf.train(recipe, model=chat, counterfactuals=data, output_dir=tmp_path / "out", **run)
    first, last = json.loads((out / "trainer_state.json").read_text())["log_history"][:2]
    assert last["loss"] < first["loss"] and "nde_loss" in last

    load, ours = (
        transformers.AutoModelForImageTextToText.from_pretrained,
        nes_hf.load_captioner(out, precision="float32"),
    )
    inputs, adapted = ours._process(photos[:1], ["A"]), peft.PeftModel.from_pretrained(load(chat), out)
    assert all("text_model" in name for name, _ in adapted.named_parameters() if "lora_" in name)
    for model in (adapted, load(out)):
        torch.testing.assert_close(model(**inputs).logits, ours.model(**inputs).logits)
    assert not torch.allclose(load(chat)(**inputs).logits, ours.model(**inputs).logits)
    explained = cli("explain", photos[0], "--model", out, "--caption", "A dog.", "--grid", 1, "--output", out / "a.png")
    assert json.loads(explained[1])["nouns"][0]["noun"] == "dog"


def test_smolvlm_with_its_real_weights(starter):
    try:
        captioner = nes_hf.load_captioner("HuggingFaceTB/SmolVLM-256M-Instruct")
    except nes_hf.NesError as error:
        pytest.skip(f"SmolVLM cannot be downloaded: {error}")
    encodings = captioner.encode_prepared([captioner.prepare(EXAMPLE)])
    ((described,),) = captioner.describe(encodings, length="short")
    assert "cat" in described.entities and described.confidence > 0.1
    assert "cat" not in words_of(captioner.describe(encodings, forbid="cat", length="short")[0][0].caption)


def test_verifying_spares_other_nouns_in_mild_doubt_and_sees_through_a_misspelling(model):
    text, kinds = "bench sky lemur sofap tapir red", "object noun noun rare_noun rare_noun attribute"
    words = zip(text.split(), kinds.split(), (0.4, 0.4, 0.1, 0.9, 0.9, 0.0), strict=True)
    chances = {
        Claim(text.index(word), text.index(word) + len(word), (0, len(text)), kind, word, word): chance
        for word, kind, chance in words
    }
    check = Check(Reading(text, text, [], []), chances, [claim for claim in chances if chances[claim] < 0.6], {})
    rejected = model.judge.rejected_forms(check, frozenset({"sofa"}))
    assert (
        list(rejected) == ["bench", "lemur", "sofap"] and "sof" in rejected["sofap"] and "lem" not in rejected["lemur"]
    )
