"""Scoring captions against a benchmark."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nes_hf.evaluation.benchmark import Benchmark, Prediction
from nes_hf.evaluation.caption_metrics import bleu, bleu_counts, cider, rouge_l
from nes_hf.evaluation.chair import add_chair, invented
from nes_hf.evaluation.java_metrics import java_metric
from nes_hf.evaluation.tally import Tally, auc
from nes_hf.modeling.objects import objects_in
from nes_hf.parsing.language_tags import is_english

_BLEUS = {f"bleu{order}": partial(bleu, order=order) for order in range(1, 5)}


def tally_captions(captions: Sequence[str], benchmark: Benchmark) -> Tally:
    """Return BLEU, ROUGE-L, CIDEr and CHAIR for a caption of each image, kept by image."""
    said = benchmark.tokenize(captions)
    references = [benchmark.tokenize(item.references) for item in benchmark.items]
    counts = bleu_counts(said, references)
    tally = Tally({name: (counts, formula) for name, formula in _BLEUS.items()})
    tally.add_ratio("rouge_l", rouge_l(said, references))
    tally.add_ratio("cider", cider(said, references))
    if benchmark.objects:
        add_chair(tally, captions, [item.truth for item in benchmark.items], benchmark.objects)
    return tally


def tally_of_counts(counts: Mapping[str, Sequence[Sequence[float]]]) -> Tally:
    """Return the tally that `Tally.counts` came from."""
    tally = Tally()
    for name, rows in counts.items():
        if name in _BLEUS:
            tally.metrics[name] = (np.array(rows), _BLEUS[name])
        else:
            tally.add_ratio(name, *np.array(rows).T)
    return tally


def _inventions(predictions: Sequence[Prediction], benchmark: Benchmark) -> list[list[bool]]:
    """For each caption's invented objects, whether each stands in its retrieved captions."""
    found = []
    for row, item in zip(predictions, benchmark.items, strict=True):
        offered = {one.term for text in row["retrieved_captions"] for one in objects_in(text, benchmark.objects)}
        found.append([one.term in offered for one in invented(row["caption"], item.truth, benchmark.objects)])
    return found


def invention_sources(predictions: Sequence[Prediction], benchmark: Benchmark) -> dict[str, float]:
    """Count the invented objects that stand in the retrieved captions (NES, Figure 2 and Table 10)."""
    retrieved = [one for own in _inventions(predictions, benchmark) for one in own]
    share = 100 * sum(retrieved) / max(1, len(retrieved))
    return {"invented": len(retrieved), "invented_by_retrieval": sum(retrieved), "retrieval_share": share}


def add_retrieval_share(tally: Tally, predictions: Sequence[Prediction], benchmark: Benchmark) -> None:
    """Add that share to a tally, if the predictions have retrieved captions."""
    if benchmark.objects and all(row.get("retrieved_captions") for row in predictions):
        found = _inventions(predictions, benchmark)
        tally.add_ratio("retrieval_share", list(map(sum, found)), list(map(len, found)))


def _from_details(predictions: Sequence[Prediction], benchmark: Benchmark) -> dict[str, float]:
    figures: dict[str, float] = {}
    retrieved = [row.get("retrieved_captions") for row in predictions]
    if any(retrieved) and all(isinstance(captions, list) for captions in retrieved):
        figures |= invention_sources(predictions, benchmark)
    if all(isinstance(row.get("confidence"), float) for row in predictions):
        groups: tuple[list[float], list[float]] = ([], [])
        for row, item in zip(predictions, benchmark.items, strict=True):
            groups[bool(invented(row["caption"], item.truth, benchmark.objects))].append(row["confidence"])
        figures |= {"confidence_auc": 100 * auc(*groups)} if all(groups) else {}
    return figures


def score_predictions(
    predictions: Sequence[Prediction], benchmark: Benchmark, java: Sequence[str] = (), tally: Tally | None = None
) -> dict[str, Any]:
    """Return every figure of the predictions, times 100 but for counts. `java` is `meteor` or `spice`."""
    captions = [row["caption"] for row in predictions]
    scores: dict[str, Any] = {"images": len(captions)} | (tally or tally_captions(captions, benchmark)).scores()
    for name in java:
        benchmark.check_metric(name.upper())
        references = [benchmark.tokenize(item.references) for item in benchmark.items]
        scores[name] = java_metric(name, benchmark.tokenize(captions), references)
    if benchmark.objects:
        scores |= _from_details(predictions, benchmark)
        scores["chair_truth"] = "captions and instances" if benchmark.has_instances else "captions alone"
    if not is_english(benchmark.language):
        scores |= {"language": benchmark.language, "tokens": "characters" if benchmark.by_character else "words"}
    domains = dict.fromkeys(item.label.domain for item in benchmark.items)
    for domain in domains if len(domains) > 1 else ():  # nocaps scores each domain as a corpus of its own
        rows = [row for row, item in enumerate(benchmark.items) if item.label.domain == domain]
        domain_scores = score_predictions([predictions[row] for row in rows], benchmark.only(rows), java)
        scores.setdefault("domains", {})[domain] = domain_scores
    return scores
