"""The NES paper's analyses of where invented objects come from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from nes_hf.data.captions import Source, read_captions
from nes_hf.evaluation.benchmark import Benchmark, Item
from nes_hf.evaluation.running import predict_encodings
from nes_hf.evaluation.scoring import score_predictions
from nes_hf.features.embedding import embed_captions
from nes_hf.features.photos import photo_vectors
from nes_hf.hub.loading import open_encoders
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.memory import Recollection, count_votes, key_entities
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.objects import objects_in
from nes_hf.modeling.terms import TermList
from nes_hf.preparation.synthesis import stored_images
from nes_hf.writers.nes import NesCaptioner

Figures = dict[str, dict[str, float]]
DETECTED = 10  # the classifier's top terms count as detected


def _filtered(model: NesModel, recollection: Recollection, allowed: set[str]) -> Recollection:
    votes = count_votes(recollection.retrieved[: model.config.retrieved_captions])
    kept = [name for name, _ in votes.most_common() if name in allowed][: model.config.max_entities]
    rejected = [name for name in votes if name not in allowed]
    return replace(recollection, kept=dict.fromkeys(kept, 0.0), rejected=dict.fromkeys(rejected, 0.0))


def filtering_strategies(model: NesModel, benchmark: Benchmark, images: str | Path) -> Figures:
    """Return Table 10: scores with entities filtered by the references, the model and the classifier."""
    photos = benchmark.photos(images)
    captioner, names = NesCaptioner(model), model.memory.vocabulary.names
    by_model = captioner.encode_photos(photos, [])
    by_truth, by_classifier = [], []
    for recollection, item in zip(by_model, benchmark.items, strict=True):
        by_truth.append(
            _filtered(
                model, recollection, set(model.memory.nouns.find(" . ".join([*item.references, *sorted(item.truth)])))
            )
        )
        detected = key_entities(model.memory.vocabulary.vectors @ recollection.photo.vector, DETECTED, 0.0, 1.0)
        by_classifier.append(_filtered(model, recollection, {names[row] for row in detected}))
    shown = ("invented", "invented_by_retrieval", "retrieval_share", "cider", "chair_s", "chair_i")
    figures = {}
    with model.config.changed(caption_from="decoder"):  # candidates from other prompts would bypass the filter
        for name, recalled in {"ground truth": by_truth, "NEF": by_model, "classifier": by_classifier}.items():
            scores = score_predictions(predict_encodings(captioner, recalled, photos), benchmark)
            figures[name] = {key: scores[key] for key in shown}
    return figures


def retrieval_figures(retrieved: Sequence[Sequence[str]], items: Sequence[Item], objects: TermList) -> dict[str, float]:
    """Return appendix C's ACC, RC, AHC and DHC, over the objects that the retrieved captions name."""
    sums: Counter[str] = Counter()
    for captions, item in zip(retrieved, items, strict=True):
        named = [mention.term for caption in captions for mention in objects_in(caption, objects)]
        wrong = [name for name in named if name not in item.truth]
        sums.update(named=len(named), wrong=len(wrong), distinct=len(set(wrong)))
        sums.update(found=len(item.truth & set(named)), present=len(item.truth))
    return {
        "accuracy": 100 * (sums["named"] - sums["wrong"]) / max(1, sums["named"]),
        "recall": 100 * sums["found"] / max(1, sums["present"]),
        "hallucinations": sums["wrong"] / len(items),
        "distinct_hallucinations": sums["distinct"] / len(items),
    }


def retrieval_quality(
    encoders: Sequence[str],
    captions: Source | str | Path,
    benchmark: Benchmark,
    images: str | Path,
    synthetic: str | Path | None = None,
    count: int = 9,
) -> Figures:
    """Return those figures for each encoder, queried by photo, first reference and synthetic image."""
    rows, items = list(read_captions(captions)), benchmark.items
    benchmark.check_overlap(((caption.text, caption.image) for caption in rows), Source.of(captions).name)
    corpus, pictures = [caption.text for caption in rows], {"photo": benchmark.photos(images)}
    if synthetic:
        drawn = {image: path for _, image, path in stored_images(synthetic)}
        if missing := [item.image for item in items if item.image not in drawn]:
            raise NesError(
                f"{synthetic} has no image for {len(missing)} of the references' images, such as {missing[0]}."
            )
        pictures["synthetic image"] = [drawn[item.image] for item in items]
    figures = {}
    for name in encoders:
        encoder, _ = open_encoders(name, None, choose_device(), "auto")
        keys = embed_captions(encoder, corpus).float()
        queries = {kind: photo_vectors(encoder, paths) for kind, paths in pictures.items()}
        queries["text"] = embed_captions(encoder, [item.references[0] for item in items]).float()
        for kind, vectors in queries.items():
            nearest = torch.cat([(block @ keys.T).topk(min(count, len(keys))).indices for block in vectors.split(256)])
            retrieved = [[corpus[row] for row in found] for found in nearest.tolist()]
            figures[f"{Path(name).name}, {kind}"] = retrieval_figures(retrieved, items, benchmark.objects)
    return figures
