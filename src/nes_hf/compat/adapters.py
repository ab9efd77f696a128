"""Functions of earlier releases whose successors take other arguments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from nes_hf.captioners.nes import NesCaptioner
from nes_hf.captioning.batches import describe_batches
from nes_hf.data.inputs import Input
from nes_hf.data.outputs import Row
from nes_hf.demo import describe_canvas
from nes_hf.evaluation.running import predict_encodings
from nes_hf.modeling.confidence import FIRST_NOUN_SIGNALS, Evidence, clean_signals
from nes_hf.modeling.constraints import Constraints
from nes_hf.modeling.description import Description
from nes_hf.modeling.detection import Verdicts
from nes_hf.modeling.drafts import Draft, revise_entities
from nes_hf.modeling.entities import Reading
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.ownership import move_into
from nes_hf.modeling.parts import seal_draft
from nes_hf.modeling.photos import PhotoSource


def caption_batches(
    model: NesModel, inputs: Iterable[Input], batch_size: int, fail: Callable[[str, str], None], **options: Any
) -> Iterator[list[Row]]:
    """Call `describe_batches` with a model."""
    return describe_batches(NesCaptioner(model), inputs, batch_size, fail, **options)


def respond(model: NesModel, canvas: dict[str, Any] | None, verify: bool) -> tuple[str, Image.Image | None]:
    """Call `describe_canvas` with a model."""
    return describe_canvas(NesCaptioner(model), canvas, verify)


def read_photos(model: NesModel, photos: Sequence[PhotoSource]) -> list[Reading]:
    """Call `NesCaptioner.encode_photos` with a model."""
    return NesCaptioner(model).encode_photos(photos, [])


def predict_readings(
    model: NesModel, readings: Sequence[Reading], photos: Sequence[PhotoSource], **options: Any
) -> list[Row]:
    """Call `predict_encodings` with a model."""
    return predict_encodings(NesCaptioner(model), readings, photos, **options)


def draft_captions(
    model: NesModel,
    readings: Sequence[Reading],
    constraints: Constraints,
    photos: Sequence[Image.Image] | None,
    generation: dict[str, Any],
) -> list[Draft]:
    """Return each photo's allowed candidates, best first."""
    drafts = [Draft(reading, constraints) for reading in readings]
    for number, draft in enumerate(drafts if photos or constraints else ()):
        draft.verdicts = Verdicts(model.detector, photos[number], model.nouns, constraints.required) if photos else None
        revise_entities(draft, model.nouns, model.vocabulary)
    model.choose(model.write_candidates(drafts, generation), generation)
    return drafts


def evidence_of(model: NesModel, draft: Draft) -> Evidence:
    """Call `Chooser.weigh_evidence` with a model."""
    return model.chooser.weigh_evidence(draft)


def rank(model: NesModel, draft: Draft) -> None:
    """Call `Chooser.rank` with a model."""
    model.chooser.rank(draft, model.rarity)


def account(model: NesModel, draft: Draft, count: int) -> list[Description]:
    """Call `Chooser.describe_choice` for the first `count` candidates."""
    shown = model.config.retrieved_captions
    return [model.chooser.describe_choice(draft, text, shown) for text in draft.candidates[:count]]


def signals(evidence: Evidence, noun: str) -> list[float]:
    """Return those of `Evidence.noun_signals` that unnamed weights read, in their order."""
    named = evidence.noun_signals(noun)
    return [named[name] for name in FIRST_NOUN_SIGNALS]


def familiarity(evidence: Evidence) -> list[float]:
    """Return `Evidence.photo_signals` without their names."""
    return list(evidence.photo_signals().values())


def caption_signals(nouns: dict[str, float]) -> list[float]:
    """Return `clean_signals` without their names."""
    return list(clean_signals(nouns).values())


def publish_draft(draft: Path, folder: Path) -> None:
    """Seal a finished checkpoint and move it into a folder."""
    seal_draft(draft)
    move_into(draft, folder)
