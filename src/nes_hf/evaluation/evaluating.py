"""All that `nes-hf evaluate` does: caption or read, score, compare, and write the files asked for."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nes_hf.data.captions import Source, read_captions
from nes_hf.data.destinations import check_new_file
from nes_hf.evaluation.benchmark import Benchmark, Prediction
from nes_hf.evaluation.comparison import compare
from nes_hf.evaluation.scoring import score_predictions, tally_captions
from nes_hf.evaluation.tokenizer import needs_characters
from nes_hf.modeling.errors import NesError, without_login
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.storage import write_json
from nes_hf.parsing.language_tags import reads_only_english

logger = logging.getLogger(__name__)

# Scoring files of predictions needs no torch, so whatever runs a model is imported where it is used.


def _read_systems(
    paths: Sequence[Source | str | Path], benchmark: Benchmark, subset: bool
) -> tuple[dict[str, list[Prediction]], Benchmark]:
    matched = [benchmark.read_predictions(path, subset) for path in paths]
    if any(rows.keys() != matched[0].keys() for rows in matched):
        raise NesError("The prediction files are of different images, so they cannot be compared.")
    addresses = [without_login(Source.of(path).name) for path in paths]
    names = [Path(address).stem for address in addresses]
    if len(set(names)) < len(names):
        names = [f"{number}: {address}" for number, address in enumerate(addresses, 1)]
    return {name: list(rows.values()) for name, rows in zip(names, matched, strict=True)}, benchmark.only(matched[0])


def _readable_rows(benchmark: Benchmark, images: str) -> list[int]:
    """The rows whose photos can be read. The others are named."""
    rows = []
    for row, path in enumerate(benchmark.photos(images)):
        try:
            load_photo(path, 32)
            rows.append(row)
        except NesError as error:
            logger.error("Skipped %s. %s", path.name, error)
    if not rows:
        raise NesError(f"None of the photos in {images} can be read.")
    return rows


def _check_overlap(benchmark: Benchmark, training_captions: str | None, running: dict[str, Any]) -> None:
    if training_captions:
        benchmark.check_overlap(
            ((caption.text, caption.image) for caption in read_captions(training_captions)), training_captions
        )
    if "datastore" in running:
        from nes_hf.modeling.datastore import Datastore

        entries = Datastore.load(Path(running["datastore"])).entries()
        benchmark.check_overlap(((entry.caption, entry.image_id) for entry in entries), "The datastore")
    elif "model" in running:
        from nes_hf.writers.kinds import load_captioner

        benchmark.check_overlap(load_captioner(running["model"]).known_captions(), "The datastore")


def evaluate(
    benchmark: Benchmark | None = None,
    predictions: Sequence[Source | str | Path] = (),
    *,
    images: str | None = None,
    subset: bool = False,
    java: Sequence[str] = (),
    clip_score: str | None = None,
    training_captions: str | None = None,
    output: str | None = None,
    coco_results: str | None = None,
    report: str | None = None,
    overwrite: bool = False,
    **running: Any,
) -> dict[str, Any]:
    """Return one system's scores, or several systems' with a `comparison`. `running` says how to load `model`."""
    for path in filter(None, (output, coco_results, report)):
        check_new_file(
            Path(path), overwrite, [*predictions, training_captions, *(benchmark.files if benchmark else ())]
        )
    if benchmark is None or not (predictions or images):
        raise NesError("Give --references with --predictions, or with --images for --model to caption.")
    if clip_score and not images:
        raise NesError("CLIPScore needs the photos: give --images.")
    for metric in [*map(str.upper, java), *["CLIPScore with CLIP"] * reads_only_english(clip_score)]:
        benchmark.check_metric(metric)
    if benchmark.objects and not benchmark.has_instances:
        logger.warning(
            "No --instances: CHAIR goes by the reference captions alone, and so finds more invented objects."
        )
    systems, benchmark = _read_systems(predictions, benchmark, subset) if predictions else ({}, benchmark)
    for name, rows in systems.items():
        benchmark.check_language([row["caption"] for row in rows], name)
    every = range(len(benchmark.items))
    kept = _readable_rows(benchmark, images) if images and (clip_score or not predictions) else every
    systems, benchmark = {name: [rows[row] for row in kept] for name, rows in systems.items()}, benchmark.only(kept)
    if predictions:
        _check_overlap(benchmark, training_captions, running)
    else:
        from nes_hf.evaluation.running import predict
        from nes_hf.writers.kinds import load_captioner

        _check_overlap(benchmark, training_captions, {})
        name = running.pop("model", "starter")
        systems = {str(name): predict(load_captioner(name, **running), benchmark, str(images))}
    benchmark.warn_of_limits()
    photos = benchmark.photos(images) if images else None
    captions = {name: [row["caption"] for row in rows] for name, rows in systems.items()}
    if any(map(needs_characters, captions.values())):  # even if the references are split into words
        benchmark = replace(benchmark, by_character=True)
    tallies = {name: tally_captions(texts, benchmark) for name, texts in captions.items()}
    if clip_score and photos:
        from nes_hf.evaluation.clip_score import clip_scores

        for name, tally in tallies.items():
            tally.add_ratio("clip_score", clip_scores(captions[name], photos, clip_score, benchmark.language))
    each = {name: score_predictions(rows, benchmark, java, tallies[name]) for name, rows in systems.items()}
    scores = {"systems": each, "comparison": compare(tallies)} if len(each) > 1 else next(iter(each.values()))
    scores |= {"skipped_photos": len(every) - len(kept)} if len(kept) < len(every) else {}
    if coco_results:
        write_json(Path(coco_results), benchmark.coco_results(next(iter(captions.values()))))
    if report:
        from nes_hf.evaluation.report import write_report

        write_report(Path(report), captions, tallies, benchmark, photos)
    if output:
        write_json(Path(output), scores)
    return scores


def evaluate_predictions(
    predictions: Source | str | Path,
    references: Source | str | Path,
    instances: str | Path | Sequence[str | Path] | None = None,
    synonyms: str | Path | None = None,
    subset: bool = False,
    java: Sequence[str] = (),
    by_character: bool = False,
    language: str | None = None,
) -> dict[str, Any]:
    """Score a file of predictions against a file of references."""
    return evaluate(
        Benchmark.load(references, instances, synonyms, by_character, language=language),
        [predictions],
        subset=subset,
        java=java,
    )
