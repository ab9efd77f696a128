"""The model-written names, places and sentences in recipes/starter."""

from pathlib import Path

import pytest

import nes_hf
from nes_hf.modeling.lexicon import lineage
from nes_hf.research.starter.lexicon import read_lexemes, read_lists

TEXT = Path(__file__).parent.parent / "recipes" / "starter"
ROOTS = {"animal", "plant", "fungus", "food", "drink", "natural object"}
ROOTS |= {"object", "structure", "person", "body part", "picture"}


def test_every_name_stands_once_and_leads_to_a_root():
    lexicon = read_lists(TEXT)[0]
    assert 8000 < len(lexicon) < 15_000 and {lineage(lexicon, name)[-1] for name in lexicon} == ROOTS
    assert not any(lexeme.setting for lexeme in lexicon.values()), "a mark is misspelt"
    assert {"owl", "bird", "animal"} <= set(lineage(lexicon, "barn owl"))
    assert [lexicon[name].phrase for name in ("owl", "rice", "scissors")] == ["an owl", "rice", "scissors"]


def test_every_place_has_its_phrase():
    places = read_lists(TEXT)[1]
    assert [name for name, place in places.items() if not place.setting] == ["place"]
    assert (places["beach"].setting, places["beach"].phrase, places["ground"].phrase) == (
        "on a beach",
        "a beach",
        "the ground",
    )


def test_the_sentences_are_short_whole_and_distinct():
    lines = [line for path in (TEXT / "sentences").glob("*.txt") for line in path.read_text("utf-8").splitlines()]
    assert len(set(lines)) == len(lines) > 4000
    assert [line for line in lines if not (line[0].isupper() and line[-1] == "." and len(line.split()) < 17)] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [("bird: owl\ntoy: owl", "line 2: 'owl' is listed"), ("owl", "is no name"), ("a: b\nb: a", "its own ancestor")],
)
def test_a_faulty_list_is_refused(tmp_path, text, message):
    (path := tmp_path / "list.txt").write_text(text)
    with pytest.raises(nes_hf.NesError, match=message):
        lineage(read_lexemes([path]), "a")
