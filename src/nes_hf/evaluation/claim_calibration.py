"""Fitting the chances by which `nes-hf check` judges claims, on true captions and false ones."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from nes_hf.checking.checker import WEIGHTS, Checker
from nes_hf.checking.claims import KINDS
from nes_hf.data.names import NameIndex
from nes_hf.evaluation.benchmark import Item
from nes_hf.evaluation.false_captions import Contrast, falsify, new_claims
from nes_hf.evaluation.logistic import fit_named
from nes_hf.evaluation.running import BATCH
from nes_hf.modeling.confidence import Signals, calibrated, object_of
from nes_hf.modeling.drafts import Draft
from nes_hf.modeling.errors import NesError

REFERENCES, CANDIDATES = 3, 4  # of each photo
FALSE_ALARMS = 0.12  # the share of true captions that may have a doubtful word
NO_DOUBT = 0.8  # a chance that is not doubtful, however rare a lower one is
FEWEST = 5  # true and false claims of a kind, for it to be judged


class Labelled(NamedTuple):
    """A caption, and for those of its terms that are known to be true or false, which."""

    text: str
    labels: dict[str, bool]
    is_true: bool = False


def _labelled(
    checker: Checker, draft: Draft, item: Item, contrasts: Sequence[Contrast], others: list
) -> list[Labelled]:
    captions = []
    for text in dict.fromkeys([*item.references[:REFERENCES], *(contrast.caption for contrast in contrasts)]):
        captions.append(Labelled(text, {claim.term: True for claim in checker.claims(text)}, True))
    true = item.references[0]
    made = falsify(true, checker.claims(true), item, draft.reading, others, random.Random(item.image))
    for text, false in [*((true, false) for false in made), *(contrast[1:3] for contrast in contrasts)]:
        new = new_claims(checker.claims(false), checker.claims(text), text)
        if len(new) == 1:  # of several, any one may be the false one
            captions.append(Labelled(false, {claim.term: claim not in new for claim in checker.claims(false)}))
    # A captioner invents what is likely in such a scene, which is harder to see than a word changed at random.
    for text in draft.candidates[:: len(draft.candidates) // CANDIDATES + 1]:
        objects = (claim.term for claim in checker.claims(text) if claim.kind in ("object", "person"))
        absent = {term: False for term in objects if object_of(term) not in item.truth}
        captions += [Labelled(text, absent)] if absent else []
    return captions


def calibrate_claims(
    checker: Checker, drafts: Sequence[Draft], items: Sequence[Item], contrasts: Sequence[Contrast] = ()
) -> None:
    """Add the weights for checking to a model's confidence. `drafts` hold its candidates for the photos of `items`."""
    rows = NameIndex((item.label.file_name or item.image, row) for row, item in enumerate(items))
    given: list[list[Contrast]] = [[] for _ in items]
    for contrast in contrasts:
        if (row := rows.find(contrast.file_name)) is None:
            raise NesError(f"The false captions are of other photos than the references, such as {contrast.file_name}.")
        given[row].append(contrast)
    others = [claim for item in items for claim in checker.claims(item.references[0])]
    captions = [_labelled(checker, *photo, others) for photo in zip(drafts, items, given, strict=True)]
    samples: dict[str, list[tuple[Signals, bool]]] = {kind: [] for kind in (*KINDS, "name")}
    true_captions = []
    for start in range(0, len(drafts), BATCH):
        batch, readings = captions[start : start + BATCH], [draft.reading for draft in drafts[start : start + BATCH]]
        found = checker.signals(readings, [[caption.text for caption in photo] for photo in batch])
        for caption, claims in (pair for photo in zip(batch, found, strict=True) for pair in zip(*photo, strict=True)):
            true_captions += [claims] if caption.is_true else []
            for claim, signals in claims.items():
                samples[claim.kind] += [(signals, caption.labels[claim.term])] if claim.term in caption.labels else []
    weights: dict[str, Any] = {}
    for kind in KINDS:
        if min(sum(label == wanted for _, label in samples[kind]) for wanted in (True, False)) >= FEWEST:
            fit_named(weights, kind, samples[kind])
    if weights:
        lowest = sorted(
            min(
                (calibrated(weights, claim.kind, claims[claim]) for claim in claims if claim.kind in weights), default=1
            )
            for claims in true_captions
        )
        weights["doubtful_below"] = round(min(lowest[int(FALSE_ALARMS * len(lowest))], NO_DOUBT), 4)
        checker.model.config.change(confidence=(checker.model.config.confidence or {}) | {WEIGHTS: weights})
