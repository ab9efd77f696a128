"""Teaching names and sentences: finding names, wording, and the whole command on a toy world."""

import json
import logging
import random
import shutil
from collections import Counter

import pytest
import tiny
import torch
from torch.nn.functional import normalize

import nes_hf
from nes_hf.demo.describing import knowing
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.lessons import TaughtSentences
from nes_hf.modeling.taught_names import Name, TaughtNames, singled_out
from nes_hf.modeling.terms import TermList, Vocabulary
from nes_hf.teaching.finding import find_names
from nes_hf.writers.nes import NesCaptioner

# The toy encoder knows no breeds, so each is described by a word that it does know.
PETS = "Boston terrier,dog,dog\nÉgyptien <b>,cat,cat\n"
NOUNS = ENGLISH.term_list(["dog", "puppy", "cat", "bed", "couch", "man", "bird", "plate", "hot dog", "sofa"])
SETTINGS = nes_hf.NesConfig()


@pytest.fixture
def teach(checkpoint, tmp_path):
    def run(names, output="taught", file="names.txt", model=checkpoint, **options):
        (tmp_path / file).write_text(names, encoding="utf-8")
        return nes_hf.teach(tmp_path / output, model, terms=tmp_path / file, device="cpu", **options)

    return run


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("Afghan hound", "An Afghan hound"),
        ("husky", "A husky"),
        ("maracas", "Maracas"),
        ("iPod touch", "An iPod touch"),
    ],
)
def test_a_caption_opens_with_a_name_as_it_was_typed(name, opening):
    assert ENGLISH.opening_with(ENGLISH.phrase_of(name)) == opening


def test_names_are_found_whatever_is_said_of_them():
    names = ["beagle", "Boston terrier", "terrier", "golden retriever", "Shih Tzu", "black-and-tan coonhound"]
    forms = ["A {}.", "A picture of a {}.", "A happy {} naps on a sofa.", "A man walks the {}.", "Our {} sitting down."]
    for seed in range(20):
        draw = random.Random(seed)
        sentences = Counter(form.format(name) for name in names for form in draw.sample(forms, 3))
        assert set(find_names(sentences, NOUNS)) == set(names)


def test_descriptions_of_one_everyday_thing_name_nothing():
    sentences = {f"this {size} bird has a {part}.": 5 for size in ("small", "large") for part in "abcdefgh"}
    assert find_names(sentences | {"the crown is red.": 5}, NOUNS) == []


def test_a_name_has_to_beat_its_parent_everyday_nouns_and_other_names():
    axes = torch.eye(5)
    vocabulary = Vocabulary(TermList({"bus": ["bus"]}), ["{}"], None, axes[3:4])
    listed = [Name("terrier", "dog"), Name("Boston terrier", "dog")]
    names = TaughtNames(listed, axes[:2], axes[2:3], torch.zeros(2), vocabulary)
    photos = normalize(torch.tensor([[0, 3, 2, 0, 9.0], [3, 3, 2, 0, 9], [1, 0, 3, 0, 9], [1, 0, 0, 3, 9]]), dim=-1)
    sure, tied, other_dog, bus = names.recognise(photos, SETTINGS, 0.02)
    assert sure[0].row == 1 and sure[0].chance > 0.95 and singled_out(sure, SETTINGS)
    assert sum(match.chance for match in tied) > 0.95 and not singled_out(tied, SETTINGS)
    assert other_dog == bus == []
    assert singled_out(names.recognise(photos, SETTINGS, 0.02, domain_only=True)[3], SETTINGS)
    assert names.terms.find("Two Boston terriers") == ["Boston terrier"]


SHARES_DIFFER = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="A sentence's own weight is taken off its share among the neighbours (0.63), which is not rescaled, "
    "but stays in the usual share (0.6) that this must beat by 0.05",
)


@pytest.mark.parametrize("others", [pytest.param([], marks=SHARES_DIFFER), ["at home", "by day"]])
def test_a_sentence_is_supported_only_by_others_that_say_the_same(others):
    details = ["in the snow", "on snow", "with snow", "wearing hats", "on skateboards", *others]
    texts = [f"A {name} {detail}." for name in ("pug", "beagle") for detail in details]
    vectors = torch.tensor([["pug" in text, "beagle" in text, "snow" in text, "hats" in text] for text in texts])
    sentences = TaughtSentences(dict.fromkeys(texts, 1), vectors.float(), torch.zeros(len(texts)))

    def supported(photo):
        near = sentences.retrieve(torch.tensor(photo), SETTINGS, 0.02)
        return sentences.support(texts[: len(details)], near, ENGLISH.term_list(["pug"]), SETTINGS, ENGLISH)

    assert "A pug in the snow." in supported([0.2, 0, 0.1, 0]) and "A pug wearing hats." not in supported(
        [0.2, 0, 0.1, 0]
    )
    assert supported([0.2, 0, -0.1, 0]) == {}


def test_a_taught_checkpoint_says_its_names_everywhere(teach, world, photos, tmp_path, cli):
    taught = teach(PETS, domain_only=True, photos=world / "images")
    assert "Boston terrier" in (page := taught.page.read_text()) and "<b>" not in page
    status, output, _ = cli("caption", photos[0], photos[3], "--model", tmp_path / "taught", "--details")
    dog, cat = map(json.loads, output.splitlines())
    assert status == 0 and "Boston terrier" in dog["caption"] and "grass" in dog["caption"]
    assert "Égyptien <b>" in cat["caption"] and cat["taught_names"][0]["parent"] == "cat"
    assert dog["noun_confidence"]["Boston terrier"] == dog["taught_names"][0]["confidence"] >= dog["confidence"]

    nes_hf.export(tmp_path / "exported", tmp_path / "taught")
    model = nes_hf.load_model(tmp_path / "exported")
    assert model.processor.batch_decode(model.generate(**model.processor(photos[0])), skip_special_tokens=True) == [
        dog["caption"]
    ]
    assert "terrier" not in model.caption(photos[0], forbid="terrier")[0].caption


def test_names_that_cannot_be_told_apart_give_their_parent_and_a_warning(teach, photos, tmp_path, caplog):
    taught = teach("pug,hound,dog\nbeagle,hound,dog\nXK-77,part\n", domain_only=True)
    assert taught.findings.alike == [("pug", "beagle")] and "XK-77" in taught.findings.unknown
    assert "pug / beagle" in caplog.text and "third column" in caplog.text
    (described,) = nes_hf.load_model(tmp_path / "taught").caption(photos[0])
    assert "hound" in described.caption and {row["name"] for row in described.taught_names} >= {"pug", "beagle"}


def test_another_list_is_added_and_an_edited_one_replaces(teach, tmp_path):
    def known(*arguments, **options):
        return {name.name for name in teach(*arguments, model=tmp_path / "taught", **options).names}

    teach("pug\nbeagle\nboxer")
    assert known("tabby", file="cats.txt") == {"pug", "beagle", "boxer", "tabby"}
    assert known("collie") == {"collie", "tabby"}
    assert known("tabby\nManx", file="cats-2.txt") == {"collie", "tabby", "Manx"}


def test_teaching_replaces_nothing_that_it_did_not_write(teach, checkpoint, world, tmp_path):
    shutil.copytree(checkpoint, tmp_path / "trained")
    with pytest.raises(nes_hf.NesError, match="--overwrite"):
        teach(PETS, "trained")
    (tmp_path / "taught-matches.html").write_text("mine")
    with pytest.raises(nes_hf.NesError, match=r"matches\.html"):
        teach(PETS, photos=world / "images")
    assert (tmp_path / "taught-matches.html").read_text() == "mine" and not (tmp_path / "taught").exists()


PROMPTS_DIFFER = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason='A taught name is embedded as "a photo of a bus." and its everyday rivals as "A photo of dog". The toy '
    "tower scores the first wording higher whatever the noun, so the dog is called a bus",
)


@pytest.mark.parametrize("subject", ["bus", pytest.param("dog", marks=PROMPTS_DIFFER)])
def test_taught_sentences_are_used_in_their_domain_alone(model, checkpoint, photos, tmp_path, cli, subject):
    sentences = [f"{opening} bus near the beach." for opening in ("One", "The", "A", "This", "That")] + [
        f"{opening} horse on the street." for opening in ("One", "The", "A")
    ]
    (tmp_path / "sentences.txt").write_text("\n".join(sentences))
    arguments = ["--captions", tmp_path / "sentences.txt", "--model", checkpoint, "--output", tmp_path / "taught"]
    status, _, messages = cli("teach", *arguments)
    assert status == 0 and "not calibrated" in messages
    dog, bus = nes_hf.load_model(tmp_path / "taught").caption([photos[0], photos[11]])
    if subject == "bus":
        assert bus.caption in sentences and dog.caption not in sentences
    else:
        assert dog.caption == model.caption(photos[0])[0].caption


def test_training_a_general_model_keeps_its_datastore_and_teaches_it(teach, photos, tmp_path):
    teach(PETS)
    (tmp_path / "more.txt").write_text("\n".join(f"{opening} bus near the beach." for opening in ("One", "The", "A")))
    flags = {"model": tmp_path / "taught", "captions": tmp_path / "more.txt", "max_steps": 2, "disable_tqdm": True}
    general = nes_hf.load_model(nes_hf.train(**flags, output_dir=tmp_path / "general"))
    assert len(general.datastore) == len(tiny.CAPTIONS) and len(general.memory.lessons.sentences.texts) == 3
    dog, bus = general.caption([photos[0], photos[11]])
    assert general.memory.lessons.trained_decoder and "bus" in bus.caption and "bus" not in dog.caption
    narrow = nes_hf.load_model(nes_hf.train(**flags, output_dir=tmp_path / "narrow", domain_only=True))
    assert len(narrow.datastore) == 3 and narrow.memory.lessons is None


def test_a_model_says_once_that_its_calibration_no_longer_holds(model, checkpoint, photos, tmp_path, caplog):
    model.config.confidence = {"object": [0] * 8, "other": [0] * 8, "caption": [0, 0], "familiar": [0, 0]}
    (tmp_path / "few.txt").write_text("\n".join(tiny.CAPTIONS[:9]))
    store = nes_hf.index(tmp_path / "few.txt", tmp_path / "store", checkpoint)
    with caplog.at_level(logging.WARNING):
        model.caption(photos[0])
        assert "calibrated" not in caplog.text
        model.use_datastore(store)
        model.caption(photos[0]), model.caption(photos[1])
    assert caplog.text.count("calibrated with another datastore") == 1


def test_the_demos_names_last_for_one_request(model):
    with knowing(NesCaptioner(model), PETS, []):
        assert model.memory.lessons.names.names[0].name == "Boston terrier"
    assert model.memory.lessons is None
