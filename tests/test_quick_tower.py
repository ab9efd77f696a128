"""The cheaper ways through SigLIP's towers."""

import pytest
import tiny
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import nes_hf
from nes_hf.features.photos import photo_vectors
from nes_hf.modeling.dual_encoder import merge, merge_targets, run_photo_tower
from nes_hf.modeling.parts import load_encoder


@pytest.fixture
def encoder(tmp_path):
    return load_encoder(tiny.write_dual_encoder(tmp_path, "siglip"))


@pytest.mark.parametrize("seed", range(5))
def test_merging_keeps_the_weighted_sum_and_fills_every_place(seed):
    torch.manual_seed(seed)
    length, count = 9 + 4 * seed, 1 + seed
    tokens, sizes = torch.randn(3, length, 8), torch.randint(1, 4, (3, length)).float()
    merged, merged_sizes = merge(tokens, sizes, merge_targets(tokens, count), length - count)
    assert merged_sizes.gt(0).all()
    assert_close(merged_sizes[:, None] @ merged, sizes[:, None] @ tokens)


def test_merging_equal_patches_changes_nothing(encoder):
    tower = getattr(encoder.tower("photo"), "vision_model", encoder.tower("photo"))
    tower.embeddings.position_embedding.weight.zero_()
    pixels = torch.randn(2, 3, 1, 1).repeat(1, 1, encoder.view.size, encoder.view.size)
    pixels[:, :, :3, :3] = 5
    assert_close(run_photo_tower(tower, pixels, 3), tower(pixel_values=pixels).last_hidden_state, atol=1e-4, rtol=0)


def test_merged_photos_have_a_cache_of_their_own_and_do_not_depend_on_their_batch(encoder, photos):
    exact = photo_vectors(encoder, photos[:3])
    merged = photo_vectors(encoder.merging(4), photos[:3])
    assert 0 < (merged - exact).norm() < 0.3 * exact.norm()
    alone = encoder.embed_photos(encoder.view([nes_hf.modeling.photos.load_photo(photos[1])]))
    assert_close(alone[0], merged[1], atol=1e-4, rtol=0)


def test_another_encoder_refuses_to_merge(checkpoint, photos):
    with pytest.raises(nes_hf.NesError, match="merged_tokens is for SigLIP"):
        nes_hf.load_model(checkpoint, settings={"merged_tokens": 4}).caption(photos[0])


@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-5), ("bfloat16", 0.03)])
def test_both_towers_give_what_transformers_gives(encoder, precision, tolerance):
    torch.manual_seed(0)
    pixels, texts = torch.randn(3, 3, encoder.view.size, encoder.view.size), ["a dog", "a cat on the grass"] * 9
    padded = encoder._tokenizer(texts, padding="max_length", max_length=encoder.max_tokens, return_tensors="pt")
    photos = normalize(encoder.tower("photo")(pixel_values=pixels).pooler_output)
    sentences = normalize(encoder.tower("text")(input_ids=padded["input_ids"]).pooler_output)
    encoder.place(torch.device("cpu"), precision)
    assert_close(encoder.embed_photos(pixels), photos, atol=tolerance, rtol=0)
    assert_close(encoder.embed_texts(texts), sentences, atol=tolerance, rtol=0)


def test_rough_text_vectors_stay_near_the_true_ones(starter):
    texts = ["A man rides a brown horse on the beach.", "Two cats.", "A plate of eggs and toast, " * 12]
    cosines = starter.encoder.embed_texts(texts, rough=True) @ starter.encoder.embed_texts(texts).T
    assert cosines.argmax(1).tolist() == [0, 1, 2] and 0.95 < cosines[0, 0] < 0.9999
