"""The choice among candidates and the confidence in it, on parts small enough to work out by hand."""

import math
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.constraints import Constraints
from nes_hf.modeling.datastore import Entry
from nes_hf.modeling.detection import Finding
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.judge import Judge
from nes_hf.modeling.language import Language
from nes_hf.modeling.memory import Memory, Recollection
from nes_hf.modeling.prompts import named_captions, varied_prompts
from nes_hf.modeling.terms import Rarity, Vocabulary, runs_of
from nes_hf.modeling.writer import Draft

NOUNS = ENGLISH.term_list(["dog", "cat", "bus", "lawn"])
VOCABULARY = Vocabulary(NOUNS, ["{}"], None, torch.eye(4))
# A dog is in all four, a cat in one, and a bus in none.
RETRIEVED = ["A dog runs on a lawn.", "A dog runs fast.", "A dog runs away.", "A dog and a cat."]
# A true caption's cosine is 0.5, as that of the retrieved ones is.
CALIBRATION = SimpleNamespace(temperature=0.01, score_scale=1.6)
NO_WEIGHTS = {"caption_from": "candidates", "evidence_weight": 0, "coverage_weight": 0, "retrieved_penalty": 0}


def judge_with(**settings):
    encoder = SimpleNamespace(calibration=CALIBRATION)
    memory = Memory(NesConfig(**NO_WEIGHTS | settings), encoder, VOCABULARY)
    vars(memory).update(nouns=NOUNS, rarity=Rarity([[], []]))
    return Judge(memory)


def draft_of(*candidates, verdicts=None):
    entries = [Entry(text, NOUNS.find(text)) for text in RETRIEVED]
    photo = PhotoFeatures(torch.tensor([0.8, 0.6, 0, 0]))
    reading = Recollection(photo, [0, 1, 2, 3], [0.5] * 4, entries, {"dog": 0.8}, {"cat": 0.6})
    return Draft(reading, Constraints(), verdicts, list(candidates))


def ranked(*candidates, verdicts=None, **settings):
    draft = draft_of(*candidates, verdicts=verdicts)
    judge_with(**settings).rank(draft)
    return draft.candidates


def test_agreement_alone_prefers_the_consensus_and_drops_repeats():
    assert ranked("Purple.", "A dog runs.", "Purple.") == ["A dog runs.", "Purple."]


@pytest.mark.parametrize(("weight", "best"), [(0.9, "A dog runs to a bus."), (1.1, "Purple.")])
def test_an_absent_object_costs_the_evidence_weight(weight, best):
    """One has all the agreement, 1, and a bus with no chance. The other scores 0."""
    assert ranked("Purple.", "A dog runs to a bus.", evidence_weight=weight)[0] == best


@pytest.mark.parametrize(("weight", "best"), [(3.9, "Runs away."), (4.1, "Cats.")])
def test_a_present_object_earns_the_coverage_weight(weight, best):
    """The cat's chance is a quarter, against an agreement of 1."""
    assert ranked("Cats.", "Runs away.", coverage_weight=weight)[0] == best


@pytest.mark.parametrize(("penalty", "best"), [(0.9, RETRIEVED[1]), (1.1, "Purple.")])
def test_a_retrieved_caption_pays_its_penalty(penalty, best):
    assert ranked("Purple.", RETRIEVED[1], retrieved_penalty=penalty)[0] == best


@pytest.mark.parametrize(("penalty", "best"), [(0.9, "Runs away."), (1.1, "Cats.")])
def test_a_caption_without_a_noun_pays_its_penalty(penalty, best):
    assert ranked("Cats.", "Runs away.", nameless_penalty=penalty)[0] == best


def test_a_sentence_pays_for_runs_of_words_that_no_caption_has_and_a_noun_alone_does_not():
    def best(penalty, *candidates):
        judge, draft = judge_with(unseen_run_penalty=penalty, noun_candidates=1), draft_of(*candidates)
        vars(judge.memory)["usual_runs"] = {run for text in [*RETRIEVED, "Purple."] for run in runs_of(text)}
        judge.rank(draft)
        return draft.candidates[0]

    cut = "A dog runs on a."  # only its ending is new, against an agreement of 1
    assert (best(0.9, "Purple.", cut), best(1.1, "Purple.", cut)) == (cut, "Purple.")
    assert best(9, "Purple.", "A dog.") == "A dog."


def test_in_another_language_each_noun_costs_once():
    judge, draft = judge_with(evidence_weight=0.9, other_noun_weight=1), draft_of("Purple.", "A dog runs to a bus.")
    vars(judge.memory)["language"] = Language("de")
    judge.rank(draft)
    assert draft.candidates[0] == "A dog runs to a bus."


@pytest.mark.parametrize(("usual", "chance", "kept"), [(0.5, 1 / (1 + math.exp(-1)), ["dog"]), (1.0, 0.269, [])])
def test_a_noun_that_the_whole_datastore_has_gains_nothing_from_being_retrieved(usual, chance, kept):
    """The dog has all of the photo and is in all four captions. The cat's log share is at its floor, of -14."""
    judge, draft = judge_with(noun_weights=[9, 0.5, 4, -1]), draft_of()
    vars(judge.memory)["usual_noun_shares"] = Counter(dog=usual)
    chances = judge.noun_chances(draft)("A dog and a cat.")
    assert chances == pytest.approx({"dog": chance, "cat": 1 / (1 + math.exp(7))}, rel=1e-3)
    judge.sort_names(draft)
    assert list(draft.recalled.kept) == kept


@pytest.mark.parametrize(("cosine", "lift"), [(0.9, 1), (0.65 / 1.6, 0.5), (0.1, 0)])
def test_captions_vouch_for_a_noun_as_far_as_they_are_near_the_photo(cosine, lift):
    """The bus, which is usual and was not retrieved, is as unlikely on any photo."""
    judge, draft = judge_with(noun_weights=[0, 0, 1, 0]), draft_of()
    vars(judge.memory)["usual_noun_shares"] = Counter(bus=0.5)
    draft.recalled.cosines = [cosine] * 4
    chances = judge.noun_chances(draft)("A dog and a bus.")
    assert chances == pytest.approx({"dog": 1 / (1 + math.exp(-lift)), "bus": 1 / (1 + math.exp(0.5))})


def test_a_retrieval_encoders_cosines_do_not_decide_how_near_the_captions_are():
    judge, draft = judge_with(noun_weights=[0, 0, 1, 0]), draft_of()
    unrelated = SimpleNamespace(features_of=lambda rows: torch.eye(4)[[3] * len(rows)])
    vars(judge.memory).update(datastore=unrelated, usual_noun_shares=Counter())
    draft.recalled.photo = PhotoFeatures(torch.eye(4)[0], query=torch.ones(2))
    assert judge.noun_chances(draft)("A dog.") == {"dog": 0.5}


def test_a_noun_is_weighed_by_its_best_region_where_there_are_regions():
    judge, draft = judge_with(noun_weights=[0.5, 9, 0, 0]), draft_of()
    vars(judge.memory)["usual_noun_shares"] = Counter()
    draft.recalled.photo = PhotoFeatures(torch.eye(4)[0], regions=torch.tensor([[0, 0.7, 0.7, 0]]).half())
    assert judge.noun_chances(draft)("A bus.") == pytest.approx({"bus": 1 / (1 + math.sqrt(2))})


@pytest.mark.parametrize("weights", [[1, 2], [1, 2, 3, "4"]])
def test_noun_weights_are_four_numbers(weights):
    with pytest.raises(NesError, match="four numbers"):
        NesConfig.from_settings(noun_weights=weights)


def test_a_photo_unlike_any_caption_gets_its_best_noun_alone():
    judge = judge_with(noun_weights=[9, 0.5, 4, 1], noun_candidates=1, evidence_weight=2.5)
    vars(judge.memory)["usual_noun_shares"] = Counter(dog=1.0)
    draft = draft_of("A dog runs.")
    draft.recalled.photo = PhotoFeatures(torch.tensor([0.0, 0.6, 0.8, 0]))
    judge.sort_names(draft)
    draft.add(named_captions(draft, judge.memory))
    judge.rank(draft)
    described = judge.describe(draft, draft.candidates[0])
    assert (described.caption, described.entities) == ("A bus.", ["bus"])


def test_a_detectors_score_raises_a_nouns_chance():
    verdicts = SimpleNamespace(on=lambda text: {"bus": Finding(0.5)} if "bus" in text else {})
    assert ranked("Purple.", "A dog runs to a bus.", evidence_weight=1.9, verdicts=verdicts)[0] != "Purple."
    assert ranked("Purple.", "A dog runs to a bus.", evidence_weight=2.1, verdicts=verdicts)[0] == "Purple."


def test_confidence_takes_each_weight_by_its_signals_name():
    signals = {"object": ["cosine", "wide_share"], "other": [], "caption": ["clean_log_odds"], "familiar": ["nearness"]}
    weights = {"object": [5, -4, 0], "other": [0], "caption": [1, 0], "familiar": [2 * math.log(3), 0]}
    judge = judge_with(confidence=weights | {"signals": signals}, retrieved_captions=2)
    described = judge.describe(draft_of(), "A dog and a cat on a lawn.")
    dog, cat, familiar = 0.5, 1 / (1 + math.exp(-(5 * 0.6 - 4 / 4))), 0.75
    expected = {"dog": familiar * dog, "cat": familiar * cat, "lawn": familiar / 2}
    assert described.noun_confidence == pytest.approx(expected, abs=1e-3)
    assert described.confidence == pytest.approx(familiar * dog * cat, abs=1e-3)
    assert (described.entities, described.rejected_entities) == (["dog", "cat"], [])
    assert described.retrieved_captions == RETRIEVED[:2]


def test_prompts_vary_with_the_votes_and_leave_out_what_is_denied():
    reading = draft_of().recalled
    assert varied_prompts(reading, 4, 9) == [["dog"], [], ["dog", "lawn"], ["dog", "lawn", "cat"]]
    assert varied_prompts(reading, 3, 9, ["lawn"]) == [["dog"], [], ["dog", "cat"]]
