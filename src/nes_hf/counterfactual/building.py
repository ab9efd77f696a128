"""Building the data of stage two: photo, caption, phrase, masked photo, and the stage-one caption of that."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nes_hf.counterfactual import grounding
from nes_hf.counterfactual.cases import KIND, Row, caption_rows, stored_rows
from nes_hf.counterfactual.grounding import Subject
from nes_hf.counterfactual.masking import Masker
from nes_hf.counterfactual.regions import outline
from nes_hf.data.captions import Source
from nes_hf.data.contact_sheets import write_sheet
from nes_hf.data.digests import content_digest, input_digests
from nes_hf.data.prepared import PreparedData
from nes_hf.features.processes import Processes
from nes_hf.hub.loading import STARTER, identity_of, locate
from nes_hf.modeling.detection import Detector
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.photos import load_photo
from nes_hf.modeling.storage import MANIFEST, digest, read_json, replacing, write_json
from nes_hf.preparation.diffusion import Diffuser
from nes_hf.preparation.synthesis import stored_images
from nes_hf.writers.base import Captioner
from nes_hf.writers.kinds import load_captioner
from nes_hf.writers.nes import NesCaptioner

logger = logging.getLogger(__name__)

SHARD = 64  # photos
ROUTINE = ("no phrase", "no box", "phrase occurs twice")  # counted and listed, but not worth a warning each


def _features() -> Any:
    from datasets import Features, Image, List, Value

    texts = ("image_id", "file_name", "caption", "phrase", "label", "masked_text", "counterfactual_caption")
    others = {
        "named_by": Value("float32"),
        "boxes": List(List(Value("float32"))),
        "image": Image(),
        "masked_image": Image(),
    }
    return Features(dict.fromkeys(texts, Value("string")) | others)


def _add_captions(captioner: Captioner, rows: list[Row]) -> None:
    for row, said in zip(rows, caption_rows(captioner, rows, masked=True), strict=True):
        row["counterfactual_caption"] = said[0]
        row |= {name: {"bytes": row[name], "path": None} for name in ("image", "masked_image") if row[name]}


def _phrases_of(subject: Subject) -> list[tuple[str, list[tuple[str, object]]]]:
    return [(row.caption, [(phrase.text, phrase.boxes) for phrase in row.phrases or ()]) for row in subject.sentences]


def _finish(shards: PreparedData) -> dict[str, Any]:
    folder = shards.folder
    skipped = [skip for number in range(shards.count) for skip in read_json(folder / f".skipped-{number}")]
    with replacing(folder / "skipped.jsonl") as draft:
        draft.write_text("".join(json.dumps(skip) + "\n" for skip in skipped), encoding="utf-8")
    for skip in islice((skip for skip in skipped if skip["reason"] not in ROUTINE), 50):
        logger.warning("Skipped %(row)s (%(photo)s), phrase %(phrase)r: %(reason)s.", skip)
    summary = {"rows": len(shards.read(["phrase"])), "skipped": dict(Counter(skip["reason"] for skip in skipped))}
    write_json(folder / "summary.json", summary)
    shown: dict[str, Row] = {}
    for row in islice(chain.from_iterable(stored_rows(folder)), 500):
        if row["image"] and len(shown) < 18:
            shown.setdefault(row["image_id"], row)
    cells = []
    for row in shown.values():
        cells.append((outline(load_photo(row["image"]), row["boxes"]), f"[{row['phrase']}] {row['caption']}"))
        cells.append((load_photo(row["masked_image"]), row["counterfactual_caption"]))
    if cells:
        write_sheet(folder / "contact_sheet.jpg", cells)
    if not summary["rows"]:
        raise NesError(f"No phrase could be used: {summary['skipped']}. {folder / 'skipped.jsonl'} lists each row.")
    return summary


def build_counterfactuals(
    captions: Source | str | Path,
    output: str | Path,
    images: str | Path | None = None,
    model: str | Path = STARTER,
    *,
    instances: Sequence[str | Path] | str | Path = (),
    detector: str | None = None,
    inpainter: str | None = None,
    inpaint_size: int = 512,
    inpaint_steps: int = 20,
    text_only: bool = False,
    boxes_on: str = "auto",
    limit: int | None = None,
    held_out_heads: str | Path | None = None,
    device: str = "auto",
    instruction: str | None = None,
) -> dict[str, Any]:
    """Write Parquet shards, a list of what was skipped and a contact sheet. A rerun does only what is missing."""
    source, processes = Source.of(captions), Processes()
    synthetic = Path(source.name, MANIFEST).is_file() and not text_only
    if not (images or text_only or synthetic):
        raise NesError("Give the photos with --images, or pass --text-only.")
    if synthetic:
        stored = stored_images(source.name)
        subjects = [
            Subject(image, f"synthetic {n}", photo, [grounding.Sentence(f"row {n + 1}", text)])
            for n, (text, image, photo) in enumerate(islice(stored, limit))
        ]
    else:
        subjects = grounding.read_subjects(source, None if text_only else images)[:limit]
    if not subjects:
        raise NesError(f"{source.name} is empty: it holds no captions.")
    if not text_only and not any(subject.photo for subject in subjects):
        raise NesError(f"None of the photos of {source.name} is in {images}.")
    if instances:
        grounding.ground_with_instances(subjects, [instances] if isinstance(instances, str | Path) else instances)
    if not text_only and all(sentence.phrases is None for subject in subjects for sentence in subject.sentences):
        detector = detector or "facebook/detr-resnet-50"

    asked = {"instruction": instruction} if instruction else {}
    captioner = load_captioner(model, held_out_heads, 0, device=device, **asked)
    if isinstance(captioner, NesCaptioner):
        captioner.model.config.change(caption_from="decoder")  # the losses follow what the decoder itself would say
    masker = Masker(captioner.nouns, [], text_only, boxes_on=boxes_on)
    masker.detector = Detector(detector, choose_device(device)) if detector else None
    masker.diffuser = (
        Diffuser(inpainter, inpaint_size, inpaint_steps, device=device, inpainting=True) if inpainter else None
    )

    content = digest([[subject.image, subject.drawn_on, _phrases_of(subject)] for subject in subjects])
    settings: dict[str, Any] = {
        "captions": content,
        "model": identity_of(model),
        "text_only": text_only,
        "boxes_on": boxes_on,
    }
    settings |= asked | {
        "detector": detector,
        "inpainter": inpainter and [inpainter, inpaint_size, inpaint_steps],
        "held_out": bool(held_out_heads),
    }
    inputs = input_digests(
        {"model": locate(model), "detector": detector, "inpainter": inpainter, "held-out heads": held_out_heads}
    )
    inputs["photos"] = digest([subject.photo and content_digest(subject.photo) for subject in subjects])
    with processes.first_on_each_machine():
        shards = PreparedData.create(output, KIND, -(-len(subjects) // SHARD), settings, inputs)
    for number in tqdm(
        [shard for shard in shards.missing() if processes.owns(shard)], "Shards", disable=not processes.is_main
    ):
        masker.skipped = []
        rows = [row for subject in subjects[number * SHARD : (number + 1) * SHARD] for row in masker.rows(subject)]
        if rows:
            _add_captions(captioner, rows)
        write_json(shards.folder / f".skipped-{number}", masker.skipped)
        shards.write(number, rows, _features())
    processes.wait()
    return _finish(shards) if processes.is_main else {}
