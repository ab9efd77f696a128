"""Fitting a model's confidence on photos with references."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from nes_hf.captioners.nes import NesCaptioner
from nes_hf.counterfactual.main_objects import MaskedObject
from nes_hf.evaluation.benchmark import Benchmark, Item
from nes_hf.evaluation.chair import invented
from nes_hf.evaluation.running import BATCH
from nes_hf.evaluation.tally import auc
from nes_hf.modeling.confidence import Signals, Weights, calibrated, clean_signals, kind_of
from nes_hf.modeling.drafts import Draft
from nes_hf.modeling.entities import Reading
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.objects import OBJECTS
from nes_hf.preparation.non_photos import draw_non_photos

NON_PHOTOS = 60
Sample = tuple[list[float], bool]


def fit_logistic(samples: Sequence[Sample], penalty: float = 1.0) -> list[float]:
    """Return weights for `probability`, fitted by Newton's method on standardised signals."""
    signals = torch.tensor([values for values, _ in samples], dtype=torch.float64)
    labels = torch.tensor([label for _, label in samples], dtype=torch.float64)
    mean, deviation = signals.mean(0), signals.std(0, correction=0).clamp(min=1e-6)
    inputs = torch.cat([(signals - mean) / deviation, torch.ones_like(signals[:, :1])], 1)
    ridge = torch.tensor([penalty] * len(mean) + [0.01]).double()
    weights = torch.zeros_like(ridge)
    for _ in range(50):
        chances = (inputs @ weights).sigmoid()
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge.diag()
        weights -= 0.5 * torch.linalg.solve(curvature, inputs.T @ (chances - labels) + ridge * weights)
    slopes = weights[:-1] / deviation
    return [round(value, 5) for value in (*slopes.tolist(), float(weights[-1] - slopes @ mean))]


def _fit(weights: Weights, name: str, samples: Sequence[tuple[Signals, bool]], penalty: float = 1.0) -> None:
    weights[name] = fit_logistic([(list(signals.values()), label) for signals, label in samples], penalty)
    weights.setdefault("signals", {})[name] = list(samples[0][0])


def _is_present(model: NesModel, noun: str, item: Item) -> bool:
    if kind_of(noun) == "object":
        return OBJECTS.lookup(noun) in item.truth
    return any(noun in model.nouns.find(text) for text in item.references)


def _written(model: NesModel, readings: Sequence[Reading]) -> list[Draft]:
    batches = (model.start_drafts(readings[start : start + BATCH]) for start in range(0, len(readings), BATCH))
    drafts = [draft for batch in batches for draft in model.write_candidates(batch, {})]
    model.choose(drafts, {})
    return drafts


def _guesses(model: NesModel, readings: Sequence[Reading], labels: Sequence[str]) -> Iterator[tuple[Signals, bool]]:
    """The signals of each word by which a candidate names a blacked-out object."""
    for draft, label in zip(_written(model, readings), labels, strict=True):
        evidence = model.chooser.weigh_evidence(draft)
        for noun in dict.fromkeys(noun for text in draft.candidates for noun in model.nouns.find(text)):
            if OBJECTS.lookup(noun) == label:
                yield evidence.noun_signals(noun), False


def calibrate(
    model: NesModel, benchmark: Benchmark, images: str | Path, masked: Sequence[MaskedObject] = ()
) -> dict[str, float]:
    """Set `model.config.confidence`, and return its fit on these same photos, which flatters it a little.

    With `masked` photos, the choice among candidates also learns to pass over what only the context suggests.
    """
    config, items = model.config, benchmark.items
    if len(items) < 20:
        raise NesError(f"Calibration needs 20 photos or more, and a few hundred to be good; there are {len(items)}.")
    captioner, chooser = NesCaptioner(model), model.chooser
    config.change(confidence=None)
    with config.changed(caption_from="candidates"):  # to retrieve widely
        readings = captioner.encode_photos(benchmark.photos(images), [])
        strange = captioner.encode_photos([image for image, _ in draw_non_photos(NON_PHOTOS, seed=1)], [])
        blacked_out = captioner.encode_photos([photo for photo, _ in masked], []) if masked else []
    drafts = _written(model, readings)

    nouns: dict[str, list[tuple[Signals, bool]]] = {"object": [], "other": []}
    for draft, item in zip(drafts, items, strict=True):
        evidence = chooser.weigh_evidence(draft)
        for noun in dict.fromkeys(noun for text in draft.candidates for noun in model.nouns.find(text)):
            nouns[kind_of(noun)].append((evidence.noun_signals(noun), _is_present(model, noun, item)))
    if not any(nouns.values()):
        raise NesError("The model's captions name no noun of its term list, so there is nothing to calibrate.")
    weights: Weights = {}
    for kind, samples in nouns.items():
        _fit(weights, kind, samples or max(nouns.values(), key=len))
    if guesses := list(_guesses(model, blacked_out, [label for _, label in masked])):
        _fit(weights, "visible", nouns["object"] + guesses)
    labelled = [*((draft, True) for draft in drafts), *((draft, False) for draft in model.start_drafts(strange))]
    _fit(
        weights, "familiar", [(chooser.weigh_evidence(draft).photo_signals(), label) for draft, label in labelled], 0.3
    )
    config.change(confidence=weights)

    captions = []
    for draft, item in zip(drafts, items, strict=True):
        if config.caption_from == "candidates":  # the nouns' new weights change which caption is chosen
            chooser.rank(draft, model.rarity)
        evidence, text = chooser.weigh_evidence(draft), draft.candidates[0]
        signals = clean_signals({noun: evidence.noun_chance(noun) for noun in model.nouns.find(text)})
        captions.append((signals, not invented(text, item.truth, OBJECTS)))
    _fit(weights, "caption", captions)
    clean = [calibrated(weights, "caption", signals) for signals, label in captions if label]
    wrong = [calibrated(weights, "caption", signals) for signals, label in captions if not label]
    figures = {"auc": auc(clean, wrong)} if clean and wrong else {}
    return {"photos": len(items), "clean_captions": len(clean), **figures}
