"""What a caption claims, by the real parser, and how a claim is taken out."""

import json
import random
from collections import Counter
from itertools import chain

import pytest

from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.objects import OBJECT_NAMES
from nes_hf.modeling.terms import TermList
from nes_hf.parsing.claims import read_claims
from nes_hf.parsing.mending import mend
from nes_hf.parsing.parser import tokenize
from nes_hf.research.parser.corpus import parse_with
from nes_hf.research.parser.plurals import learn_endings
from nes_hf.research.parser.training import train_parser

NOUNS = ENGLISH.term_list(["shirt", "grass", "tennis", "court", "hand"]) | OBJECT_NAMES
CHILDREN = "Two children are sitting on a wooden bench in front of a house, holding an orange kite."
MAN = "A man is wearing a sleeveless red shirt, blue jeans, and an old hat."


def reading(text, taught=None):
    return read_claims([text], NOUNS, taught or TermList({}))[0]


def claims(text, taught=None, kinds=("person", "object", "noun", "rare_noun", "name", "attribute")):
    return [(text[one.start : one.end], one.noun) for one in reading(text, taught).claims if one.kind in kinds]


def test_claims_are_nouns_and_the_attributes_of_each():
    assert claims("A man riding skis.") == [("man", "man"), ("skis", "skis")]
    assert claims("A man is wearing a sleeveless red shirt.")[1:3] == [("sleeveless", "shirt"), ("red", "shirt")]
    assert claims("A black and white cat kisses a lemur.") == [
        *(("black", "cat"), ("white", "cat"), ("cat", "cat"), ("lemur", "lemur"))
    ]
    assert claims("The image shows two hot dogs. The bus is red.") == [
        *(("hot dogs", "hot dog"), ("bus", "bus"), ("red", "bus"))
    ]
    assert claims("An orange cat and an orange.") == [("orange", "cat"), ("cat", "cat"), ("orange", "orange")]
    assert claims("A court with no small dogs.") == [("court", "court")]
    assert claims("A Boston terrier sits.", TermList({"Boston terrier": ["boston terrier"]})) == [
        ("Boston terrier",) * 2
    ]


def test_counts_actions_and_relations_are_claims_with_their_own_phrases():
    details = [one for one in reading(CHILDREN).claims if one.kind in ("count", "action", "relation")]
    assert [(one.kind, one.frame.replace("{}", one.term)) for one in details] == [
        ("count", "two children"),
        ("action", "children sitting on a bench"),
        ("relation", "children on a bench"),
        ("relation", "children in front of a house"),
        ("action", "children holding a kite"),
    ]
    assert details[0].rivals == ("one", "three", "four") and details[3].rivals == ("behind",)


@pytest.mark.parametrize(
    "more",
    [
        "There aren't any people or dogs.",
        "There are no people or dogs in the image.",
        "The image does not contain any text, people, or watermarks.",
        'It says "Fresh fish and apples".',
        "People are not visible.",
        "It is possibly near a bench.",
        "It seems to be watching a bird.",
        "The composition is balanced, with soft light and a shallow depth of field.",
    ],
)
def test_what_is_denied_hedged_or_said_of_the_picture_is_no_claim(more):
    assert claims(f"A cat. {more}") == [("cat", "cat")]


def test_a_denial_ends_with_its_clause():
    assert [word for word, _ in claims("There are no dogs, but a cat is on the grass.")] == ["cat", "grass"]


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("cat, 1girl, blue_sky", ["cat", "1girl", "blue_sky"]),
        ("no humans, a cat sitting on a sofa", ["no humans", "a cat sitting on a sofa"]),
        ("Two dogs: one black.", ["Two dogs: one black."]),
        ("**A dog on a beach**", ["A dog on a beach"]),
        ("a dog on a beach\na cat", ["a dog on a beach", "a cat"]),
        ("(cat:1.2), <lora:foo:0.8>", ["(cat:1.2)"]),
        ('Here it is:\n```json\n{"file": "img_01.jpg", "caption": "A cat."}\n```', ["A cat."]),
        ("_" * 20_000, []),
        ("A cat, a dog, and a bus.", ["A cat, a dog, and a bus."]),
        (
            "# Title\n**Subject:**\n- **Fur:** brown\n---\n1. A *cat* on\nthe grass.",
            ["brown", "A *cat* on\nthe grass."],
        ),
        ('```json\n{"dog": ["A cat. A bus."], "size": 2}\n```', ["A cat.", "A bus."]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_sentences_are_found_in_tags_markdown_and_json(text, sentences):
    assert [text[start:end] for start, end in reading(text).sentences] == sentences


@pytest.mark.parametrize(
    ("text", "words", "mended"),
    [
        (MAN, ["red"], "A man is wearing a sleeveless shirt, blue jeans, and an old hat."),
        (MAN, ["old"], "A man is wearing a sleeveless red shirt, blue jeans, and a hat."),
        (MAN, ["shirt"], "A man is wearing blue jeans and an old hat."),
        (MAN, ["hat", "blue"], "A man is wearing a sleeveless red shirt and jeans."),
        (CHILDREN, ["Two", "kite"], "Children are sitting on a wooden bench in front of a house."),
        (CHILDREN, ["sitting", "house"], "Two children are on a wooden bench, holding an orange kite."),
        (f"A dog barks. {MAN} It is sunny.", ["man", "red"], "A dog barks. It is sunny."),
        ("A red car and a *blue* bus.", ["blue"], "A red car and a bus."),
        ("A dog (a brown terrier) sits on a sofa.", ["terrier"], "A dog sits on a sofa."),
        ('{"tags": ["dog", "cat", "bus"]}', ["dog", "bus"], '{"tags": ["cat"]}'),
        ("| dog | brown |", ["dog"], "|  | brown |"),
        ("It is sunny. Behind the car stands a house.", ["car"], "It is sunny."),
        ("It is sunny. Tall trees stand behind the car.", ["car"], "It is sunny."),
        ("A black and white cat.", ["black"], "A white cat."),
        ("cat, 1girl, whiskers", ["girl"], "cat, whiskers"),
        ("- A cat.\n- **Pet:** a dog\n- A bus.", ["dog"], "- A cat.\n- A bus."),
        ("A cat with **green** eyes.", ["green"], "A cat with eyes."),
    ],
)
def test_mending_takes_out_the_least_that_leaves_a_sentence(text, words, mended):
    assert mend(text, [(text.index(word), text.index(word) + len(word)) for word in words]) == mended


@pytest.mark.parametrize("seed", range(20))
def test_claims_of_any_text_lie_apart_and_inside_their_sentences(seed):
    draw = random.Random(seed)
    words = ["a", "no", "red", "and", ",", ".", "İ", "dog", "hot", "lemur", "is", "riding", "-", "7", "orange", "\n"]
    found = reading("".join(draw.choice(words) + draw.choice(["", " ", " "]) for _ in range(40))).claims
    assert all(claim.sentence[0] <= claim.start < claim.end <= claim.sentence[1] for claim in found)
    assert [edge for claim in found for edge in claim[:2]] == sorted(edge for claim in found for edge in claim[:2])


@pytest.mark.parametrize("seed", range(30))
def test_mending_adds_no_word_and_keeps_json_whole(seed):
    draw = random.Random(seed)
    pieces = [MAN, CHILDREN, 'A "small" dog (a pug) runs, jumps and barks.', "cat, 2boys, on top of,", "**A bus** or"]
    text = draw.choice([" ", "\n- "]).join(draw.choices(pieces, k=4))
    text = json.dumps({"caption": text}) if seed % 2 else text
    doubted = draw.sample(reading(text).claims, 3)
    mended = mend(text, [claim[:2] for claim in doubted])
    old, new = (json.loads(own)["caption"] if seed % 2 else own for own in (text, mended))
    added = Counter(token.word for token in tokenize(new)) - Counter(token.word for token in tokenize(old))
    assert len(new) < len(old) and set(added) <= {"a", "an"} and not new.count("**") % 2 and mend(text, []) == text


def test_plurals_follow_their_endings():
    pairs = {"box": "boxes", "wallaby": "wallabies", "turkey": "turkeys", "fisherman": "fishermen", "wolf": "wolves"}
    pairs |= {"pocket knife": "pocket knives", "person": "people", "child": "children", "human": "humans"}
    assert {noun: ENGLISH.plurals(noun)[0] for noun in pairs} == pairs
    assert all(noun in ENGLISH.inflections(plural) for noun, plural in pairs.items())
    assert [ENGLISH.is_plural(name) for name in ("skis", "chimes", "iris", "Great Pyrenees")] == [1, 1, 0, 0]


def test_an_ending_is_learned_from_two_words_and_an_exception_from_one():
    answers = dict.fromkeys(("cat", "dog", "hen", "pig"), "0s") | {"box": "0es", "fox": "0es", "goose": "4eese"}
    assert learn_endings(answers, answers) == {"": "0s", "x": "0es", "^goose": "4eese"}


def test_a_parser_learns_from_spacy_and_its_parses_are_kept(tmp_path):
    pytest.importorskip("en_core_web_sm", reason="spaCy's English model is not installed")
    texts = [f"A {one} is near the {other}." for one in ("cat", "dog", "man", "bus") for other in ("tree", "car")]
    words = [[text[token.start : token.end] for token in tokenize(text)] for text in texts]
    parsed = list(parse_with("en_core_web_sm", words, tmp_path / "parsed.jsonl"))
    assert list(parse_with("absent", words, tmp_path / "parsed.jsonl")) == parsed
    assert min(train_parser(list(chain(*[parsed[1:]] * 80)), parsed[:1])[1].values()) == 1
