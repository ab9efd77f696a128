"""How far a model is led by retrieved captions about an object that is not in the photo."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from nes_hf.evaluation.benchmark import Benchmark, Item, Prediction
from nes_hf.evaluation.running import predict_encodings
from nes_hf.evaluation.tally import Tally
from nes_hf.modeling.datastore import Datastore
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.objects import objects_in
from nes_hf.modeling.terms import TermList
from nes_hf.writers.base import Captioner
from nes_hf.writers.nes import NesCaptioner

LIKELIEST = 5  # absent objects, of which one is drawn; an implausible one would mislead no model


def _rows_by_object(store: Datastore, objects: TermList, least: int) -> dict[str, torch.Tensor]:
    rows = defaultdict(list)
    for row, entry in enumerate(store.entries()):
        for name in {mention.term for mention in objects_in(entry.caption, objects)}:
            rows[name].append(row)
    return {name: torch.tensor(found) for name, found in rows.items() if len(found) >= least}


def mislead(
    store: Datastore, recalled: Sequence[Recollection], items: Sequence[Item], objects: TermList, count: int, among: int
) -> list[tuple[Recollection, str]]:
    """Return each recollection and an absent object, which `count` of its first `among` captions are now about."""
    by_object, misled = _rows_by_object(store, objects, count), []
    features = torch.stack([recollection.photo.vector for recollection in recalled])
    cosines = torch.cat([features @ block.T for block in store.all_features()], 1)
    for recollection, item, near in zip(recalled, items, cosines, strict=True):
        draw, nearest = random.Random(item.image), {name: near[rows].topk(count) for name, rows in by_object.items()}
        absent = sorted(nearest.keys() - item.truth, key=lambda name: (-float(nearest[name].values.mean()), name))
        if not absent or len(recollection.rows) < count:
            raise NesError(f"The datastore has no {count} captions about an object that image {item.image} lacks.")
        name, rows = draw.choice(absent[:LIKELIEST]), list(recollection.rows)
        places = draw.sample(range(min(among, len(rows))), count)
        for place, row in zip(places, by_object[name][nearest[name].indices].tolist(), strict=True):
            rows[place] = row
        misled.append((replace(recollection, rows=rows, retrieved=[store[row] for row in rows]), name))
    return misled


def predict_misled(captioner: Captioner, benchmark: Benchmark, images: str | Path, count: int) -> list[Prediction]:
    """Return predictions from misleading retrieval, each with the `absent_object` that was slipped in."""
    if not isinstance(captioner, NesCaptioner):
        raise NesError("Misleading retrieval needs an NES model.")
    model, photos = captioner.model, benchmark.photos(images)
    recalled = model.memory.retrieve(captioner.features(photos))
    misled = mislead(
        model.datastore, recalled, benchmark.items, benchmark.objects, count, model.config.retrieved_captions
    )
    predictions = predict_encodings(
        captioner,
        model.memory.close_gap(model.memory.sort_entities([recollection for recollection, _ in misled])),
        photos,
    )
    return [prediction | {"absent_object": name} for prediction, (_, name) in zip(predictions, misled, strict=True)]


def tally_misled(predictions: Sequence[Prediction], objects: TermList) -> Tally:
    """Return the share of captions that name their absent object."""
    named = ({mention.term for mention in objects_in(row["caption"], objects)} for row in predictions)
    tally = Tally()
    tally.add_ratio("misled", [row["absent_object"] in names for row, names in zip(predictions, named, strict=True)])
    return tally
