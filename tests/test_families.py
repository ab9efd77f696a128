"""Each family of image-text-to-text models gives, through us, what its own classes give."""

import pytest
import tiny
import torch
import transformers
from tiny_families import BUILDERS, END_OF_TURN, write_family

import nes_hf
from nes_hf.modeling.terms import words_of
from nes_hf.writers.families import FAMILIES

PHOTOS = [tiny.photo("dog", "grass"), tiny.photo("cat", "beach").resize((40, 120))]
PROMPTS = {"florence2": "<CAPTION>", "paligemma": "<image>caption en"}
UNSPLIT = {"do_image_splitting": False}
WHOLE = {"internvl": {"crop_to_patches": False}, "idefics3": UNSPLIT, "smolvlm": UNSPLIT}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {family: write_family(tmp_path_factory.mktemp(family), family) for family in BUILDERS}


def load(folder):
    return nes_hf.load_captioner(folder, precision="float32", checker="none")


def stock_generation(folder, family, photo, **options):
    """The usual calls of transformers, for one photo. Returns the new tokens, their text and their logits."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    content = [{"type": "image"}, {"type": "text", "text": "Describe this photo in one sentence."}]
    text = PROMPTS.get(family) or processor.apply_chat_template([{"role": "user", "content": content}])
    inputs = processor(images=[photo], text=[text], return_tensors="pt", **WHOLE.get(family, {}))
    forced = int(family == "florence2")  # its first token is always the start of text
    options |= {"max_new_tokens": 5 + forced, "min_new_tokens": 5 + forced, "forced_eos_token_id": None}
    generated = model.generate(**inputs, **options, return_dict_in_generate=True, output_logits=True)
    tokens = generated.sequences[0, -5:].tolist()
    return tokens, " ".join(processor.decode(tokens, skip_special_tokens=True).split()), generated.logits[-5:]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_has_the_text_and_logits_of_the_stock_call(folders, family):
    captioner = load(folders[family])
    tokens, texts, logits = zip(*(stock_generation(folders[family], family, photo) for photo in PHOTOS), strict=True)
    expected = torch.stack([torch.cat(steps) for steps in logits]).log_softmax(-1)
    assert not torch.allclose(expected[0, 0], expected[1, 0], atol=1e-3), "the photo must matter"
    beams = [[stock_generation(folders[family], family, photo, num_beams=2)[1]] for photo in PHOTOS]

    length = {"max_new_tokens": 5, "min_new_tokens": 5}
    for encodings in (
        captioner.encode_photos(PHOTOS, []),
        captioner.encode_prepared([*map(captioner.prepare, PHOTOS)]),
    ):
        assert captioner.captions(encodings, **length, num_beams=2) == beams
        assert captioner.captions(encodings, **length) == [[text] for text in texts]
        torch.testing.assert_close(captioner.log_probs(encodings, tokens), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_users_words_are_obeyed_and_a_cut_caption_is_marked(folders, family):
    captioner = load(folders[family])
    prepared = [*map(captioner.prepare, PHOTOS)]
    for described in captioner.describe_prepared(prepared, prompt="One", require="dog", max_new_tokens=10):
        assert described.caption.startswith("One") and "dog" in words_of(described.caption)
    assert captioner.describe_prepared(prepared, max_new_tokens=2, min_new_tokens=2)[0].truncated


def test_a_large_photo_costs_qwen_a_few_hundred_tokens(folders):
    captioner, lengths = load(folders["qwen2_5_vl"]), []
    captioner.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: lengths.append(ids[0].shape[1]))
    captioner.describe_prepared([captioner.prepare(PHOTOS[0].resize((2000, 1500)))], max_new_tokens=1)
    assert 300 < max(lengths) < 500


def test_a_reply_ends_with_the_turn_but_not_before_a_required_word(folders):
    captioner = load(folders["gemma3"])
    end = captioner.tokenizer.convert_tokens_to_ids(END_OF_TURN)
    assert captioner.tokenize("A dog.")[0][-1] == end
    eager = {"sequence_bias": [[[end], 100.0]], "max_new_tokens": 8}
    (described,) = captioner.describe_prepared([captioner.prepare(PHOTOS[0])], require="dog", **eager)
    assert "dog" in words_of(described.caption)
