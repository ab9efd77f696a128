"""The lines that the starter's writer learns from, and its training, in the toy world."""

import pytest
import tiny

import nes_hf
from nes_hf.data.captions import Caption
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.lexicon import Lexeme
from nes_hf.modeling.writer import Options
from nes_hf.research.starter.paraphrasing import sound_captions
from nes_hf.research.starter.plain_captions import sentence_of, things_in, without_opening
from nes_hf.research.starter.writer_text import Line, LineMaker
from nes_hf.research.starter.writer_training import train_writer

NOUNS = ENGLISH.term_list(["man", "dog", "hot dog", "bench", "umbrella", "eye", "bowl", "park"])


@pytest.mark.parametrize(
    ("tagged", "plain"),
    [
        ("a/DT small/JJ dog/NN is/VBZ sitting/VBG on/IN a/DT red/JJ bench/NN", "A dog on a bench."),
        ("two/CD men/NNS holding/VBG a/DT big/JJ umbrella/NN", "Men holding an umbrella."),
        (
            "a/DT man/NN eating/VBG a/DT hot/JJ dog/NN in/IN front/NN of/IN a/DT park/NN",
            "A man eating a hot dog in front of a park.",
        ),
        ("a/DT man/NN looking/VBG at/IN a/DT dog/NN", "A man looking at a dog."),
        ("a/DT dog/NN with/IN a/DT big/JJ eyes/NNS", "A dog."),
        ("a/DT man/NN with/IN a/DT bowl/NN of/IN something/NN", "A man."),
    ],
)
def test_a_plain_caption_keeps_its_things_and_what_joins_them(tagged, plain):
    assert sentence_of(things_in([tuple(word.split("/")) for word in tagged.split()], NOUNS)) == plain
    assert without_opening("There is a close-up of a dog.") == "a dog"


def test_a_narrower_name_stands_in_the_caption_and_first_in_its_prompt():
    parents = {"animal": "", "dog": "animal", "Afghan hound": "dog"}
    maker = LineMaker({name: Lexeme(name, above, f"a {name}") for name, above in parents.items()}, {}, NOUNS)
    lines = [maker.full(Caption("A dog on a bench.")) for _ in range(40)]
    assert {line.text for line in lines} == {"A dog on a bench.", "An Afghan hound on a bench."}
    assert all(("Afghan" in line.text) == (line.entities[:1] == ["Afghan hound"]) for line in lines)


def test_broken_and_empty_captions_stay_out_of_the_datastore():
    corpus, written = (
        ["A dog on a bench.", "A man on a bench.", "A thing."],
        ["A dog on a bench.", "A dog of of a man."],
    )
    assert sound_captions([*written, "A thing."], corpus, NOUNS) == written[:1]


def test_the_writer_learns_to_say_only_its_entities_when_it_is_told_to(world, photos, tmp_path):
    pairs = [(thing, place) for thing in tiny.THINGS for place in tiny.PLACES]
    lines = [Line(text, [], False, Caption(text, text)) for text in tiny.CAPTIONS if text.startswith("One")]
    # The plain lines' sources are of other things, so only the prompt can tell what to say.
    lines += [
        Line(f"A {thing} on the {place}.", [f"a {thing}", place], True, Caption(source, source))
        for thing, place in pairs
        for source in tiny.CAPTIONS[::12]
    ]
    settings = {"decoder": str(world / "gpt2"), "lora_rank": 0, "vocabulary_size": None, "learning_rate": 5e-3}
    run = {"max_steps": 250, "per_device_train_batch_size": 16, "precision": "float32", "disable_tqdm": True}
    terms = ENGLISH.term_list([*tiny.THINGS, *tiny.PLACES])
    train_writer(world / "encoder", terms, lines, [], tmp_path, **tiny.MODEL | settings | run)
    model = nes_hf.load_model(tmp_path)
    (recalled,) = model.memory.recall(model.encode(**model.processor(photos[0])))
    recalled.kept, recalled.is_plain = dict.fromkeys(["a bus", "beach"], 1.0), True
    ids = model.writer.decode([recalled], Options())
    assert model.tokenizer.batch_decode(ids, skip_special_tokens=True) == ["A bus on the beach."]
