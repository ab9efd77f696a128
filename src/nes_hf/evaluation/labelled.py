"""Fitting a model's confidence to captions and names that were labelled beside their photos."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nes_hf.data.captions import Caption, Source, read_records
from nes_hf.data.pairs import PhotoFolder
from nes_hf.data.tables import column_key
from nes_hf.evaluation.logistic import fit_named
from nes_hf.evaluation.tally import auc
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.evidence import Signals, Weights, calibrated
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.truth import RIGHT, TRUE
from nes_hf.modeling.writer import Draft
from nes_hf.writers.nes import NesCaptioner

LABELS = {"right": "right", "true": "right", "vague": "vague", "false": "false", "wrong": "false"}
FEWEST = 5  # of each outcome, for a model to be fitted
PENALTY = 10.0  # which keeps the weights from a few labels near those that the model had
FOLDS = 5

Sample = tuple[Signals, bool]


class Label(NamedTuple):
    """A caption of a photo, or else one name, and whether it is right, vague or false."""

    file_name: str
    label: str
    caption: str = ""
    name: str = ""


def read_labels(source: Source | str | Path) -> list[Label]:
    """Return the labelled rows of a table or JSON Lines file with `file_name`, `label`, and `caption` or `name`."""
    source, labels = Source.of(source), []
    for where, record in read_records(source, "all"):
        cells = {column_key(key): " ".join(str(value).split()) for key, value in record.items() if value is not None}
        row = Label(*(cells.get(column_key(field), "") for field in Label._fields))
        if not row.label:
            continue
        if (label := LABELS.get(row.label.casefold())) is None:
            raise NesError(f"{source.label}, {where}: the label is {row.label!r}, and not right, vague or false.")
        if not row.file_name or not (row.caption or row.name):
            raise NesError(
                f"{source.label}, {where}: it has a label, but no {'caption' if row.file_name else 'file_name'}."
            )
        labels.append(row._replace(label=label))
    if not labels:
        raise NesError(f"{source.label} has no labels. Add a column `label`, with right, vague or false.")
    return labels


def _can_fit(samples: Sequence[Sample]) -> bool:
    return min(sum(label == wanted for _, label in samples) for wanted in (True, False)) >= FEWEST


def _held_out(weights: Weights, samples: Sequence[Sample], folds: Sequence[int]) -> dict[str, float]:
    """How well confidence does on each fold of the photos, when it is fitted on the others."""
    scored: list[tuple[float, bool]] = []
    for fold in range(FOLDS):
        own = [sample for sample, place in zip(samples, folds, strict=True) if place == fold]
        others = [sample for sample, place in zip(samples, folds, strict=True) if place != fold]
        if own and others:
            fit_named(trial := dict(weights), TRUE, others, PENALTY)
            scored += [(calibrated(trial, TRUE, signals), label) for signals, label in own]
    true, false = ([chance for chance, label in scored if label == side] for side in (True, False))
    if not (true and false):
        return {}
    error = sum((chance - label) ** 2 for chance, label in scored) / len(scored)
    return {"held_out_auc": round(auc(true, false), 3), "held_out_brier": round(error, 3)}


def _fit_names(model: NesModel, weights: Weights, labels: Sequence[Label], drafts: dict[str, Draft]) -> None:
    samples: dict[str, list[Sample]] = defaultdict(list)
    for row in labels:
        evidence, name = model.judge.name_evidence(drafts[row.file_name]), model.memory.names.lookup(row.name)
        if evidence and name:
            samples[evidence.model_of(name)].append((evidence.signals(name), row.label != "false"))
    for kind in (kind for kind, own in samples.items() if _can_fit(own)):
        fit_named(weights, kind, samples[kind], PENALTY)


def calibrate_on_labels(model: NesModel, labels: Sequence[Label], images: str | Path | None = None) -> dict[str, float]:
    """Fit `model.config.confidence` to the labels, from the weights that it has, and return how well that does."""
    captions = [row for row in labels if row.caption]
    if not _can_fit([({}, row.label != "false") for row in captions]):
        false = sum(row.label == "false" for row in captions)
        raise NesError(
            f"Calibration needs {FEWEST} false captions and {FEWEST} others, and a hundred or more in all to be good. "
            f"There are {false} and {len(captions) - false}."
        )
    files = list(dict.fromkeys(row.file_name for row in labels))
    wanted = [Caption("", file_name=name) for name in files]
    paths = PhotoFolder(images).find_all(wanted, "the labels") if images else list(map(Path, files))
    if absent := [path for path in paths if not path.is_file()]:
        raise NesError(f"{absent[0]} does not exist. Name the photos' folder with --images.")
    with model.config.changed(caption_from="candidates"):  # to retrieve widely
        drafts = dict(zip(files, map(Draft, NesCaptioner(model).encode_photos(paths, [])), strict=True))

    weights = {key: value for key, value in (model.config.confidence or {}).items() if key != "outdated"}
    _fit_names(model, weights, [row for row in labels if not row.caption], drafts)
    model.config.change(confidence=weights)
    signals = [model.judge.caption_signals(drafts[row.file_name], [row.caption])[0] for row in captions]
    true = [(own, row.label != "false") for own, row in zip(signals, captions, strict=True)]
    right = [(own, row.label == "right") for own, row in zip(signals, captions, strict=True) if row.label != "false"]
    folds = {name: number % FOLDS for number, name in enumerate(files)}
    figures = _held_out(weights, true, [folds[row.file_name] for row in captions])
    fit_named(weights, TRUE, true, PENALTY)
    if _can_fit(right) or RIGHT not in weights:
        fit_named(weights, RIGHT, right, PENALTY)
    return {"photos": len(files), "captions": len(captions), "true_captions": len(right), **figures}
