"""Fitting the chances by which `nes-hf check` judges claims, on true captions and false ones."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nes_hf.data.photo_keys import NameIndex
from nes_hf.evaluation.benchmark import Item
from nes_hf.evaluation.false_captions import Contrast, falsify, new_claims
from nes_hf.evaluation.logistic import fit_named
from nes_hf.evaluation.running import BATCH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.evidence import Weighed, Weights, with_sentence_signals
from nes_hf.modeling.judge import CLAIM_MODELS, CLAIM_WEIGHTS, IN_SENTENCE, Judge, claim_model, word_chance
from nes_hf.modeling.objects import object_of
from nes_hf.modeling.writer import Draft

REFERENCES, CANDIDATES = 3, 4  # of each photo
FALSE_ALARMS = 0.14  # the share of true captions that may have a doubtful word
UNSURE = 0.25  # the share of true claims whose sentences are read
NO_DOUBT = 0.8  # a chance that is not doubtful, however rare a lower one is
FEWEST = 5  # true and false claims of a kind, for it to be judged
FEWEST_UNSURE = 25  # the same, for a model of its sentences to overrule that of its words


class Labelled(NamedTuple):
    """A caption, and for those of its terms that are known to be true or false, which."""

    text: str
    labels: dict[str, bool]
    is_true: bool = False


def _labelled(judge: Judge, draft: Draft, item: Item, contrasts: Sequence[Contrast], others: list) -> list[Labelled]:
    captions = []
    for text in dict.fromkeys([*item.references[:REFERENCES], *(contrast.caption for contrast in contrasts)]):
        captions.append(Labelled(text, {claim.term: True for claim in judge.claims(text)}, True))
    true = item.references[0]
    made = falsify(true, judge.claims(true), item, draft.recalled, others, random.Random(item.image))
    for text, false in [*((true, false) for false in made), *(contrast[1:3] for contrast in contrasts)]:
        new = new_claims(judge.claims(false), judge.claims(text), text)
        if len(new) == 1:  # of several, any one may be the false one
            captions.append(Labelled(false, {claim.term: claim not in new for claim in judge.claims(false)}))
    # A captioner invents what is likely in such a scene, which is harder to see than a word changed at random.
    for text in draft.candidates[:: len(draft.candidates) // CANDIDATES + 1]:
        objects = (claim.term for claim in judge.claims(text) if claim.kind in ("object", "person"))
        absent = {term: False for term in objects if object_of(term) not in item.truth}
        captions += [Labelled(text, absent)] if absent else []
    return captions


def _fit_models(weights: Weights, samples: Sequence[tuple[Weighed, bool]], fewest: int, ending: str = "") -> None:
    for name in CLAIM_MODELS:
        own = [(one.signals, label) for one, label in samples if claim_model(one.claim) == name]
        if min(sum(label == wanted for _, label in own) for wanted in (True, False)) >= fewest:
            fit_named(weights, name + ending, own)


def _quantile(chances: Iterable[float], share: float) -> float:
    ordered = sorted(chances)
    return round(ordered[int(share * len(ordered))], 4)


def _fit_weights(
    samples: Sequence[tuple[Weighed, bool]], true_captions: Sequence[Sequence[Weighed]], judge: Judge
) -> Weights:
    """The models of words, then those of sentences on the claims that are left unsure, and then the threshold."""
    weights: Weights = {}
    _fit_models(weights, samples, FEWEST)
    if not weights:
        return weights
    true_claims = [one for claims in true_captions for one in claims if claim_model(one.claim) in weights]
    weights["unsure_below"] = _quantile((word_chance(weights, one) or 0.0 for one in true_claims), UNSURE)
    unsure = [(one, label) for one, label in samples if judge.is_unsure(weights, word_chance(weights, one))]
    read = with_sentence_signals([one for one, _ in unsure], judge.memory.encoder)
    labelled = [(one, label) for one, (_, label) in zip(read, unsure, strict=True)]
    _fit_models(weights, labelled, FEWEST_UNSURE, IN_SENTENCE)
    chances = iter(judge.claim_chances(weights, true_claims))
    lowest = (
        min((next(chances) or 0.0 for one in claims if claim_model(one.claim) in weights), default=1.0)
        for claims in true_captions
    )
    return weights | {"doubtful_below": min(_quantile(lowest, FALSE_ALARMS), NO_DOUBT)}


def calibrate_claims(
    judge: Judge, drafts: Sequence[Draft], items: Sequence[Item], contrasts: Sequence[Contrast] = ()
) -> None:
    """Add the weights for checking to a model's confidence. `drafts` hold its candidates for the photos of `items`."""
    rows = NameIndex((item.label.file_name or item.image, row) for row, item in enumerate(items))
    given: list[list[Contrast]] = [[] for _ in items]
    for contrast in contrasts:
        if (row := rows.find(contrast.file_name)) is None:
            raise NesError(f"The false captions are of other photos than the references, such as {contrast.file_name}.")
        given[row].append(contrast)
    others = [claim for item in items for claim in judge.claims(item.references[0])]
    captions = [_labelled(judge, *photo, others) for photo in zip(drafts, items, given, strict=True)]
    samples: list[tuple[Weighed, bool]] = []
    true_captions: list[list[Weighed]] = []
    for start in range(0, len(drafts), BATCH):
        batch = captions[start : start + BATCH]
        found = judge.weigh(drafts[start : start + BATCH], [[caption.text for caption in photo] for photo in batch])
        for caption, claims in (pair for photo in zip(batch, found, strict=True) for pair in zip(*photo, strict=True)):
            claims = [one for one in claims if one.claim.kind != "name"]
            true_captions += [claims] if caption.is_true else []
            samples += [(one, caption.labels[one.claim.term]) for one in claims if one.claim.term in caption.labels]
    if weights := _fit_weights(samples, true_captions, judge):
        judge.settings.change(confidence=(judge.settings.confidence or {}) | {CLAIM_WEIGHTS: weights})
