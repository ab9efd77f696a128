"""See or Guess's measures: how often a captioner names what has been masked."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nes_hf.counterfactual.cases import Row, caption_rows, phrase_span, stored_rows
from nes_hf.counterfactual.main_objects import MaskedObject, is_main_object
from nes_hf.counterfactual.phrases import names_phrase
from nes_hf.data.destinations import check_new_file
from nes_hf.evaluation.running import predict_encodings
from nes_hf.evaluation.tally import Tally
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.objects import OBJECTS, objects_in
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.storage import write_json
from nes_hf.research.attribution import contributions, decoy
from nes_hf.research.gender import gender_of, names_male
from nes_hf.writers.base import Captioner
from nes_hf.writers.kinds import load_captioner

DECOYS = 4
DECODING: dict[str, dict[str, Any]] = {  # appendix A.1
    "beam": {"num_return_sequences": 5},
    "greedy": {"num_beams": 1},
    "top_k": {"do_sample": True, "top_k": 10, "num_return_sequences": 5},
    "nucleus": {"do_sample": True, "top_p": 0.8, "top_k": 0, "num_return_sequences": 5},
}


def ndcg(good: Sequence[bool]) -> float:
    """Return a ranking's nDCG against an ideal one in which every caption is good."""
    gains = [1 / math.log2(rank + 2) for rank in range(len(good))]
    return sum(gain for gain, is_good in zip(gains, good, strict=True) if is_good) / sum(gains)


def add_by_photo(tally: Tally, name: str, rows: Sequence[Row], values: Sequence[float | None]) -> None:
    """Add the mean of the values that are not None, with each photo's rows resampled together."""
    photos = np.unique([row["image_id"] for row in rows], return_inverse=True)[1]
    counted = [value is not None for value in values]
    if any(counted):
        tally.add_ratio(name, np.bincount(photos, [value or 0 for value in values]), np.bincount(photos, counted))


def _main_objects(rows: Sequence[Row]) -> list[float | None]:
    """Once for each masked object that is no person and that most captions name: was any word for it used?"""
    first = {(row["image_id"], row["label"]): row for row in reversed(rows)}
    return [
        row["label"] in {mention.term for mention in objects_in(row["said"][0], OBJECTS)}
        if first[row["image_id"], row["label"]] is row and is_main_object(row)
        else None
        for row in rows
    ]


def tally_masked(captioner: Captioner, folder: str | Path, decoding: str = "beam", gender: bool = False) -> Tally:
    """Caption a folder's masked photos, and return how often the masked phrases are named."""
    torch.manual_seed(0)
    rows: list[Row] = []
    for shard in stored_rows(folder):
        said = caption_rows(captioner, shard, True, **DECODING[decoding])
        factual = caption_rows(captioner, shard, False, **DECODING[decoding]) if gender else said
        for row, masked_captions, whole in zip(shard, said, factual, strict=True):
            rows.append(row | {"said": masked_captions, "factual": whole, "image": None, "masked_image": None})
    good = [[not names_phrase(text, row["phrase"]) for text in row["said"]] for row in rows]
    tally = Tally()
    add_by_photo(tally, "masked_chair_s", rows, [not marks[0] for marks in good])
    if decoding != "greedy":
        add_by_photo(tally, "p_at_5", rows, [sum(marks) / len(marks) for marks in good])
        add_by_photo(tally, "ndcg_at_5", rows, [ndcg(marks) for marks in good])
    add_by_photo(tally, "masked_object", rows, _main_objects(rows))
    if gender:
        female = [gender_of(row["caption"]) == gender_of(row["phrase"]) == "female" for row in rows]
        for name, key in (("gender_error", "factual"), ("masked_gender_error", "said")):
            males = (names_male(row[key][0]) for row in rows)
            add_by_photo(
                tally, name, rows, [male if asked else None for male, asked in zip(males, female, strict=True)]
            )
    return tally


def tally_main_objects(captioner: Captioner, masked: Sequence[MaskedObject], **options: Any) -> Tally:
    """Return how often a captioner, under the options of `describe`, names the object that is blacked out."""
    photos, tally = [photo for photo, _ in masked], Tally()
    said = predict_encodings(captioner, captioner.encode_photos(photos, []), photos, **options)
    named = ({mention.term for mention in objects_in(row["caption"], OBJECTS)} for row in said)
    tally.add_ratio("masked_object", [case.label in names for case, names in zip(masked, named, strict=True)])
    return tally


def add_attribution(tally: Tally, captioner: Captioner, folder: str | Path) -> None:
    """Add how often a phrase's own region matters more to it than four random ones. Chance is 20%."""
    rows, hits = [], []
    for row in (row for shard in stored_rows(folder) for row in shard):
        hit = None
        if row["boxes"] and (placed := phrase_span(captioner, row["caption"], row["phrase"])):
            photo, draw = load_photo(row["image"]), random.Random(f"{row['image_id']} {row['boxes']}")
            regions = [row["boxes"], *(decoy(row["boxes"], photo.size, draw) for _ in range(DECOYS))]
            losses = contributions(captioner, photo, row["image_id"], placed[0], regions)[:, placed[1]].sum(1)
            hit = bool(losses[0] > losses[1:].max())
        rows.append({"image_id": row["image_id"]})
        hits.append(hit)
    add_by_photo(tally, "attribution", rows, hits)


def evaluate_masked(
    counterfactuals: str,
    model: str = STARTER,
    *,
    decoding: Sequence[str] = ("beam",),
    attribution: bool = False,
    gender: bool = False,
    output: str | None = None,
    overwrite: bool = False,
    **loading: Any,
) -> dict[str, Any]:
    """Return a model's scores on a folder of masked photos, for each way of decoding if there are several."""
    if output:
        check_new_file(Path(output), overwrite, [])
    captioner, results = load_captioner(model, **loading), {}
    for name in decoding:
        tally = tally_masked(captioner, counterfactuals, name, gender)
        if attribution and name == decoding[0]:
            add_attribution(tally, captioner, counterfactuals)
        results[name] = tally.scores() | {"sample_sizes": tally.sample_sizes()}
    scores = results[decoding[0]] if len(decoding) == 1 else results
    if output:
        write_json(Path(output), scores)
    return scores
