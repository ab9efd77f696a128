"""Fitting a model's confidence on photos with references."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from nes_hf.counterfactual.main_objects import MaskedObject
from nes_hf.evaluation.benchmark import Benchmark, Item
from nes_hf.evaluation.chair import invented
from nes_hf.evaluation.claim_calibration import calibrate_claims
from nes_hf.evaluation.false_captions import Contrast
from nes_hf.evaluation.logistic import fit_named
from nes_hf.evaluation.running import BATCH
from nes_hf.evaluation.tally import auc
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.evidence import Signals, Weights, calibrated
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.writer import Draft, Options
from nes_hf.preparation.non_photos import draw_non_photos
from nes_hf.writers.nes import NesCaptioner

logger = logging.getLogger(__name__)

NON_PHOTOS = 60


def _is_present(model: NesModel, noun: str, item: Item) -> bool:
    if model.judge.noun_model(noun) == "object":
        return OBJECTS.lookup(noun) in item.truth
    return any(noun in model.memory.nouns.find(text) for text in item.references)


def _written(model: NesModel, recalled: Sequence[Recollection]) -> list[Draft]:
    drafts = model.start_drafts(recalled, options := Options())
    for start in range(0, len(drafts), BATCH):
        model.writer.write(drafts[start : start + BATCH], options)
    model.choose(drafts, options)
    return drafts


def _guesses(
    model: NesModel, recalled: Sequence[Recollection], labels: Sequence[str]
) -> Iterator[tuple[Signals, bool]]:
    """The signals of each word by which a candidate names a blacked-out object."""
    for draft, label in zip(_written(model, recalled), labels, strict=True):
        evidence = model.judge.evidence(draft)
        for noun in dict.fromkeys(noun for text in draft.candidates for noun in model.memory.nouns.find(text)):
            if OBJECTS.lookup(noun) == label:
                yield evidence.noun_signals(noun), False


def calibrate(
    model: NesModel,
    benchmark: Benchmark,
    images: str | Path,
    masked: Sequence[MaskedObject] = (),
    contrasts: Sequence[Contrast] = (),
) -> dict[str, float]:
    """Set `model.config.confidence`, and return its fit on these same photos, which flatters it a little.

    With `masked` photos, the choice among candidates also learns to pass over what only the context suggests.
    `contrasts` are false captions of these photos, for checking, beside those that are made from the references.
    """
    config, items = model.config, benchmark.items
    if len(items) < 20:
        raise NesError(f"Calibration needs 20 photos or more, and a few hundred to be good; there are {len(items)}.")
    benchmark.check_language([entry.caption for entry in model.datastore.entries(100)], "the model")
    captioner, judge = NesCaptioner(model), model.judge
    if model.memory.lexicon:
        logger.info("References fit this model's `check`. The confidence of its own captions is fitted by --labels.")
        calibrate_claims(
            judge, _written(model, captioner.encode_photos(benchmark.photos(images), [])), items, contrasts
        )
        return {"photos": len(items)}
    config.change(confidence=None)
    with config.changed(caption_from="candidates"):  # to retrieve widely
        recalled = captioner.encode_photos(benchmark.photos(images), [])
        strange = captioner.encode_photos([image for image, _ in draw_non_photos(NON_PHOTOS, seed=1)], [])
        blacked_out = captioner.encode_photos([photo for photo, _ in masked], []) if masked else []
    drafts = _written(model, recalled)

    nouns: dict[str, list[tuple[Signals, bool]]] = {"object": [], "other": []}
    tags = []
    for draft, item in zip(drafts, items, strict=True):
        evidence = judge.evidence(draft)
        for noun in dict.fromkeys(noun for text in draft.candidates for noun in model.memory.nouns.find(text)):
            nouns[judge.noun_model(noun)].append((evidence.noun_signals(noun), _is_present(model, noun, item)))
        tags += [(signals, name in item.truth) for name, signals in evidence.possible_objects().items()]
    if not any(nouns.values()):
        raise NesError("The model's captions name no noun of its term list, so there is nothing to calibrate.")
    weights: Weights = {}
    for kind, samples in nouns.items():
        fit_named(weights, kind, samples or max(nouns.values(), key=len))
    if tags:
        fit_named(weights, "tag", tags)
    if guesses := list(_guesses(model, blacked_out, [label for _, label in masked])):
        fit_named(weights, "visible", nouns["object"] + guesses)
    labelled = [*((draft, True) for draft in drafts), *((draft, False) for draft in map(Draft, strange))]
    fit_named(weights, "familiar", [(judge.evidence(draft).photo_signals(), label) for draft, label in labelled], 0.3)
    config.change(confidence=weights)

    captions = []
    for draft, item in zip(drafts, items, strict=True):
        if config.caption_from == "candidates":  # the nouns' new weights change which caption is chosen
            judge.rank(draft)
        evidence, text = judge.evidence(draft), draft.candidates[0]
        said = {noun: judge.noun_chance(evidence, noun) for noun in model.memory.nouns.find(text)}
        is_clean = (
            not invented(text, item.truth, OBJECTS)
            if model.memory.language.is_english
            else all(_is_present(model, noun, item) for noun in said)
        )
        captions.append((judge.clean_signals(said), is_clean))
    fit_named(weights, "caption", captions)
    calibrate_claims(judge, drafts, items, contrasts)
    clean = [calibrated(weights, "caption", signals) for signals, label in captions if label]
    wrong = [calibrated(weights, "caption", signals) for signals, label in captions if not label]
    figures = {"auc": auc(clean, wrong)} if clean and wrong else {}
    return {"photos": len(items), "clean_captions": len(clean), **figures}
