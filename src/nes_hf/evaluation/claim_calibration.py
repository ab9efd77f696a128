"""Fitting the chances by which `nes-hf check` judges claims and sentences, on true captions and false ones."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nes_hf.data.photo_keys import NameIndex
from nes_hf.evaluation.benchmark import Item
from nes_hf.evaluation.false_captions import Contrast, false_span, falsify
from nes_hf.evaluation.logistic import fit_named
from nes_hf.modeling.checking import (
    CLAIM_MODELS,
    CLAIM_WEIGHTS,
    DOUBT,
    IN_SENTENCE,
    SENTENCE,
    ClaimScales,
    TextVectors,
    claim_model,
    lead_of,
    sentence_text,
    word_chance,
)
from nes_hf.modeling.claim_evidence import Weighed
from nes_hf.modeling.claims import THINGS, Claim, Reading, Span
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.evidence import Weights
from nes_hf.modeling.judge import Judge
from nes_hf.modeling.objects import object_of
from nes_hf.modeling.writer import Draft
from nes_hf.parsing.reading import read_for

REFERENCES, CANDIDATES = 3, 4  # of each photo
# The share of true claims that may be doubted. A caption has many things and few counts.
FALSE_ALARMS = {"object": 0.035, "noun": 0.028, "attribute": 0.025, "action": 0.03, "count": 0.1, "relation": 0.015}
UNSURE = 0.5  # the share of true things and attributes whose sentences are read
NO_DOUBT = 0.8  # a chance that is not doubtful, however rare a lower one is
FEWEST = 5  # true and false claims of a kind, for it to be judged
FEWEST_UNSURE = 25  # the same, for a model of its sentences to overrule that of its words
PENALTY = 3.0


class Example(NamedTuple):
    """A caption of a photo, and the characters within which it is false, if it is."""

    text: str
    false: Span | None = None
    vouches_for_rest: bool = False  # with no true twin, its other claims keep the judge from blaming its wording


class _Sentence(NamedTuple):
    draft: Draft
    text: str
    claims: list[Weighed]
    is_true: bool
    false_claim: Weighed | None
    true_claims: list[Weighed]


def examples_of(contrasts: Iterable[Contrast]) -> list[Example]:
    """Return the true and the false captions of some contrasts, each once."""
    pairs = ((Example(one.caption), Example(one[2], false_span(one.caption, one[2]))) for one in contrasts)
    return list(dict.fromkeys(example for pair in pairs for example in pair))


def _within(span: Span, claims: Iterable[Claim]) -> list[Claim]:
    return [claim for claim in claims if claim.start < span[1] and span[0] < claim.end]


def _with_errors_alone(reading: Reading, false: Span | None) -> Reading:
    """A false caption's other sentences are known from its true twin."""
    spans = [span for span in reading.sentences if not false or (span[0] < false[1] and false[0] < span[1])]
    return reading._replace(sentences=spans, claims=[claim for claim in reading.claims if claim.sentence in spans])


def _sentences(judge: Judge, draft: Draft, examples: Sequence[Example]) -> Iterator[_Sentence]:
    (readings,) = read_for(judge.memory, [[example.text for example in examples]])
    readings = [_with_errors_alone(reading, false) for reading, (_, false, _) in zip(readings, examples, strict=True)]
    for (_, false, vouches), reading, found in zip(
        examples, readings, *judge.claims.weigh([draft], [readings]), strict=True
    ):
        # Of several new claims any may be the false one, but what is said of an absent thing is false with it.
        new = _within(false or (0, 0), reading.claims)
        new = (
            new
            if len(new) < 2 or len({claim.noun for claim in new}) > 1
            else [one for one in new if one.kind in THINGS]
        )
        for span in reading.sentences if not false or len(reading.sentences) == 1 else ():
            claims = [one for one in found if one.claim.sentence == span and one.claim.kind != "name"]
            culprit = next((one for one in claims if [one.claim] == new), None)
            rest = [one for one in claims if vouches and culprit and one.claim.noun != culprit.claim.noun]
            yield _Sentence(draft, sentence_text(reading, span), claims, not false, culprit, rest if false else claims)


def _fit_models(weights: Weights, samples: Sequence[tuple[Weighed, bool]], fewest: int, ending: str = "") -> None:
    for name in CLAIM_MODELS:
        own = [(one.signals, label) for one, label in samples if claim_model(one.claim) == name]
        if min(sum(label == wanted for _, label in own) for wanted in (True, False)) >= fewest:
            fit_named(weights, name + ending, own, PENALTY)


def _quantile(chances: Iterable[float | None], share: float) -> float:
    ordered = sorted(chance for chance in chances if chance is not None)
    return round(ordered[int(share * len(ordered))], 4) if ordered else 0.0


def _fit_weights(scales: ClaimScales, sentences: Sequence[_Sentence]) -> Weights:
    """The models of words, those of claims in their sentences, their thresholds, and the model of sentences."""
    weights: Weights = {}
    true = [claim for one in sentences for claim in one.true_claims]
    samples = [*((one, True) for one in true), *((one.false_claim, False) for one in sentences if one.false_claim)]
    _fit_models(weights, samples, FEWEST)
    if not weights:
        return weights
    weights["unsure_below"] = _quantile((word_chance(weights, one) for one in true if not one.phrases), UNSURE)
    texts, unsure = TextVectors(scales.memory), [pair for pair in samples if scales.is_unsure(weights, pair[0])]
    read = zip(texts.in_context([one for one, _ in unsure]), (label for _, label in unsure), strict=True)
    _fit_models(weights, list(read), FEWEST_UNSURE, IN_SENTENCE)
    judged = list(zip(true, scales.claim_chances(weights, true, texts), strict=True))
    for name in (name for name in CLAIM_MODELS if name in weights):
        of_kind = (chance for one, chance in judged if claim_model(one.claim) == name)
        weights[name + DOUBT] = min(_quantile(of_kind, FALSE_ALARMS[name]), NO_DOUBT)

    chances = iter(scales.claim_chances(weights, [claim for one in sentences for claim in one.claims], texts))
    texts.learn(one.text for one in sentences if one.claims)
    labelled = []
    for draft, text, claims, is_true, *_ in sentences:
        if own := {one.claim: chance for one in claims if (chance := next(chances)) is not None}:
            labelled.append((scales.sentence_signals(draft, texts[text], own), is_true))
    if min(sum(label == wanted for _, label in labelled) for wanted in (True, False)) >= FEWEST_UNSURE:
        fit_named(weights, SENTENCE, labelled, PENALTY)
        weights["usual_lead"] = _quantile((lead_of(signals) for signals, is_true in labelled if is_true), 0.5)
    return weights


def fit_claims(judge: Judge, drafts: Sequence[Draft], examples: Sequence[Sequence[Example]]) -> None:
    """Add the weights for checking to a model's confidence, from each photo's examples."""
    sentences = [one for photo in zip(drafts, examples, strict=True) for one in _sentences(judge, *photo)]
    if weights := _fit_weights(judge.claims, sentences):
        judge.settings.change(confidence=(judge.settings.confidence or {}) | {CLAIM_WEIGHTS: weights})


def _made_examples(judge: Judge, draft: Draft, item: Item, others: Sequence[Claim]) -> Iterator[Example]:
    """A photo's references, one of them made false, and the objects that the model itself invents for it."""
    candidates = draft.candidates[:: len(draft.candidates) // CANDIDATES + 1]
    ((true, *written),) = read_for(judge.memory, [[item.references[0], *candidates]])
    yield from map(Example, item.references[:REFERENCES])
    for false in falsify(
        true.caption, true.claims, item, draft.recalled, others, random.Random(item.image), judge.memory.language
    ):
        yield Example(false, false_span(true.caption, false), True)
    # A captioner invents what is likely in such a scene, which is harder to see than a word changed at random.
    for reading in written:
        objects = (claim for claim in reading.claims if claim.kind in ("object", "person"))
        absent = [one[:2] for one in objects if object_of(one.term) not in item.truth]
        yield from (Example(reading.caption, span, len(absent) == 1) for span in absent)


def calibrate_claims(
    judge: Judge, drafts: Sequence[Draft], items: Sequence[Item], contrasts: Sequence[Contrast] = ()
) -> None:
    """Fit the weights for checking to references. `drafts` hold the model's candidates for the photos of `items`."""
    rows = NameIndex((item.label.file_name or item.image, row) for row, item in enumerate(items))
    given: list[list[Contrast]] = [[] for _ in items]
    for contrast in contrasts:
        if (row := rows.find(contrast.file_name)) is None:
            raise NesError(f"The false captions are of other photos than the references, such as {contrast.file_name}.")
        given[row].append(contrast)
    (readings,) = read_for(judge.memory, [[item.references[0] for item in items]])
    others = [claim for reading in readings for claim in reading.claims]
    photos = zip(drafts, items, map(examples_of, given), strict=True)
    fit_claims(judge, drafts, [[*own, *_made_examples(judge, draft, item, others)] for draft, item, own in photos])
