"""A captioner's predictions for a benchmark's photos. Embeddings are cached, so only the first run computes them."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nes_hf.evaluation.benchmark import Benchmark, Prediction
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.photos import PhotoSource
from nes_hf.parsing.language_tags import base_of, name_of
from nes_hf.writers.base import Captioner, Encoding

BATCH = 32


def predict_encodings(
    captioner: Captioner[Encoding], encodings: Sequence[Encoding], photos: Sequence[PhotoSource], **options: Any
) -> list[Prediction]:
    """Return each photo's best description, with the captioner's measurements."""
    predictions = []
    for start in tqdm(range(0, len(encodings), BATCH), "Captioning", leave=False, mininterval=2):
        batch = encodings[start : start + BATCH]
        described = captioner.describe(batch, photos[start : start + BATCH], **options)
        for (best, *_), measured in zip(described, captioner.measurements(batch), strict=True):
            predictions.append(asdict(best) | measured)
    return predictions


def predict(captioner: Captioner, benchmark: Benchmark, images: str | Path, **options: Any) -> list[Prediction]:
    """Return a prediction for each image of a benchmark, unless the captioner can look up its references."""
    if base_of(captioner.language) != base_of(benchmark.language):
        raise NesError(
            f"The model writes {name_of(captioner.language)}, and the references are in {name_of(benchmark.language)}. "
            f"To score a translation, run `nes-hf caption --language {benchmark.language}` and give --predictions."
        )
    photos = benchmark.photos(images)
    benchmark.check_overlap(captioner.known_captions(), "The datastore")
    return predict_encodings(captioner, captioner.encode_photos(photos, []), photos, **options)


def entity_summary(predictions: Sequence[Prediction]) -> dict[str, float]:
    """Return how much the filter and the suppression did, per photo."""
    return {
        "kept": sum(len(row["entities"]) for row in predictions) / len(predictions),
        "rejected": sum(len(row["rejected_entities"]) for row in predictions) / len(predictions),
        "suppressed_share": 100 * sum(row["suppressed_share"] for row in predictions) / len(predictions),
    }
