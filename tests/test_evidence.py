"""Regions of a photo, hubs among captions, and guiding the decoder by what was retrieved."""

from collections import Counter
from types import SimpleNamespace

import pytest
import tiny
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from transformers import LogitsProcessorList

import nes_hf
from nes_hf.counterfactual.main_objects import mask_main_objects
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.calibration import calibrate
from nes_hf.modeling.agreement import colour_support, repeats_noun
from nes_hf.modeling.configuration_nes import NesConfig, WritingSettings
from nes_hf.modeling.datastore import Datastore, build_index
from nes_hf.modeling.decoder import Guide
from nes_hf.modeling.dual_encoder import pool_regions, region_masks
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.evidence import Evidence
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.memory import Memory, Recollection
from nes_hf.modeling.parts import load_encoder
from nes_hf.modeling.terms import TermList, Vocabulary
from nes_hf.modeling.writer import Draft, Options
from nes_hf.research.masked_scores import tally_main_objects
from nes_hf.writers.nes import NesCaptioner


@pytest.mark.parametrize("side", [2, 7, 14, 16, 27])
def test_every_patch_is_in_one_region(side):
    whole, masks = region_masks(side).split([1, min(side, 7) ** 2])
    assert whole.all() and masks.sum(0).eq(1).all() and masks.any(1).all()


@pytest.mark.parametrize("kind", ["siglip", "siglip2"])
def test_a_region_is_what_the_towers_head_makes_of_its_patches_alone(tmp_path, kind):
    encoder = load_encoder(tiny.write_dual_encoder(tmp_path, kind))
    head = getattr(encoder.tower("photo"), "vision_model", encoder.tower("photo")).head
    patches = torch.randn(2, 196, 32)
    assert_close(pool_regions(head, patches)[:, 8], head(patches[:, region_masks(14)[8]]))
    pixels = encoder.view([tiny.photo("dog", "grass")])
    whole = encoder.encode_pixels(pixels)
    assert encoder.encode_regions(pixels).shape == (1, 17, 32)
    assert_close(encoder.encode_regions(pixels)[:, 0], whole, atol=1e-4, rtol=0)
    rounded = encoder.place(torch.device("cpu"), "int8").encode_regions(pixels)[:, 0]
    assert 0 < (rounded - whole).norm() < 0.05 * whole.norm()


def test_a_small_object_shows_in_its_region():
    axes = torch.eye(3)
    vocabulary = Vocabulary(TermList({name: [name] for name in ("beach", "kite", "dog")}), ["{}"], None, axes)
    memory = Memory(NesConfig(), SimpleNamespace(calibration=SimpleNamespace(temperature=0.1)), vocabulary)
    evidence = Evidence(Recollection(PhotoFeatures(axes[0], regions=axes[:2].half())), memory)
    kite, dog = evidence.noun_signals("kite"), evidence.noun_signals("dog")
    assert kite["region_log_share"] > -0.01 and max(kite["whole_log_share"], dog["region_log_share"]) < -9


def test_hubness_is_stored_and_taken_off_for_photos_alone(world, checkpoint, tmp_path):
    nes_hf.index(world / "captions.txt", tmp_path / "store", checkpoint, photos=world / "images")
    store = Datastore.load(tmp_path / "store")
    assert store.hubness.shape == (36,) and store.hubness.std() > 0
    queries = store.features_of(torch.arange(3))
    store.hubness = torch.zeros(36).index_fill(0, torch.arange(3), 2)
    cosines, rows = store.search_for_photos(queries, 40, depth=32)
    assert (rows[:, :33] >= 3).all() and (rows[:, 36:] == -1).all() and store.search(queries, 1)[1].max() < 3
    assert_close(cosines[:, 0], (store.features_of(rows[:, 0]) * queries).sum(1))


def test_a_reduced_index_keeps_the_directions_in_which_captions_differ():
    generator = torch.Generator().manual_seed(0)
    keys = normalize(torch.randn(10_000, 8, generator=generator) @ torch.randn(8, 30, generator=generator) + 1, dim=-1)
    index = build_index(keys, "reduced")
    assert index.sa_code_size() == 10
    assert_close(torch.from_numpy(index.reconstruct_n(0, 100)), keys[:100], atol=0.02, rtol=0)


def test_guidance_counts_the_ngrams_that_a_token_completes():
    generator, end = torch.Generator().manual_seed(0), 5
    for length in range(6):
        retrieved = [
            [[*torch.randint(5, [size], generator=generator).tolist(), end] for size in (3, count)] for count in (2, 9)
        ]
        tokens = torch.randint(5, (2, 3, length), generator=generator)
        rewards = Guide(
            retrieved, torch.full([6], 3.0), end, WritingSettings(guidance_weight=2.0, repeat_penalty=7.0)
        ).steer(torch.zeros(2, 3, 6), tokens, torch.arange(2))
        for texts, beams, rewarded in zip(retrieved, tokens.tolist(), rewards.tolist(), strict=True):
            runs = [[end, *text] for text in texts]
            grams = Counter(
                tuple(run[stop - n : stop])
                for run in runs
                for n in range(1, 5)
                for stop in range(max(n, 2), len(run) + 1)
            )
            for beam, row in zip(beams, rewarded, strict=True):
                matches = [
                    sum(grams[tuple([end, *beam, token][-n:])] for n in range(1, min(4, length + 2) + 1))
                    for token in range(6)
                ]
                assert row == [-7 if token in beam else 3 * count for token, count in enumerate(matches)]


def test_guided_beams_are_transformers_beams_and_follow_the_retrieved(model, photos):
    readings = model.memory.recall(model.encode(**model.processor(photos[:4])))
    for reading in readings:
        reading.retrieved = [model.datastore[35]] * 9
    plain = model.tokenizer.batch_decode(model.writer.decode(readings, Options()), skip_special_tokens=True)
    model.config.change(guidance_weight=3.0)
    ours, theirs = (
        model.tokenizer.batch_decode(model.writer.decode(readings, Options.of(**more)), skip_special_tokens=True)
        for more in ({}, {"logits_processor": LogitsProcessorList()})
    )
    assert ours == theirs and all("bus" in text for text in ours) and not any("bus" in text for text in plain)


def test_repeats_and_colours():
    nouns = ENGLISH.term_list(["cat", "tennis", "court", "ball"])
    assert repeats_noun("A cat and two cats.", nouns, ENGLISH) and not repeats_noun(
        "A tennis ball on a tennis court.", nouns, ENGLISH
    )
    retrieved = [{"red", "white"}, {"red"}, set(), set()]
    assert [colour_support(text, retrieved, ENGLISH) for text in ("A red bus", "Red and white", "A bus")] == [
        0.5,
        0.25,
        0,
    ]


def test_masked_photos_make_the_choice_doubt_the_context(model, world):
    sources = world / "captions.json", world / "images", world / "instances.json"
    masked = mask_main_objects(*sources)
    assert Counter(case.label for case in masked) == dict.fromkeys(tiny.THINGS, 9)
    model.config.change(caption_from="candidates")
    calibrate(model, Benchmark.load(sources[0], sources[2]), sources[1], masked)
    captioner = NesCaptioner(model)
    drafts = list(map(Draft, captioner.encode_photos([case.photo for case in masked], [])))
    model.writer.write(drafts, Options())
    cases = [(model.judge.evidence(draft), case.label) for draft, case in zip(drafts, masked, strict=True)]
    assert sum(model.judge.noun_chance(*case, "visible") - model.judge.noun_chance(*case) for case in cases) < 0
    assert tally_main_objects(captioner, masked, require=list(tiny.THINGS), max_new_tokens=30).scores() == {
        "masked_object": 100
    }
