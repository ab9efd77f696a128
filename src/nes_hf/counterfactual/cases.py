"""A stored set of counterfactuals, as a captioner sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from tqdm import tqdm

from nes_hf.counterfactual.phrases import occurrences
from nes_hf.data.prepared import PreparedData
from nes_hf.modeling.errors import NesError
from nes_hf.writers.base import Captioner, Encoding

KIND = "counterfactuals"
Row = dict[str, Any]


def stored_rows(folder: str | Path) -> Iterator[list[Row]]:
    """Yield a shard's rows at a time, with images as their files' bytes."""
    shards = PreparedData.open(folder, KIND)
    if shards.missing():
        raise NesError(f"{folder} is unfinished. Run its `nes-hf counterfactuals` command again.")
    for table in tqdm(shards.tables(), "Recollection counterfactuals", shards.count, leave=False, mininterval=2):
        if rows := table.to_pylist():
            yield [row | {name: row[name] and row[name]["bytes"] for name in ("image", "masked_image")} for row in rows]


def encode_rows(captioner: Captioner[Encoding], rows: Sequence[Row], masked: bool) -> list[Encoding]:
    """Encode each row's photo or masked photo, or its text if it has none, once however many share it."""
    photo, text = ("masked_image", "masked_text") if masked else ("image", "caption")
    keys = [(row[photo] or row[text], "" if row[photo] else row["caption"], row["image_id"]) for row in rows]
    contents, captions, images = zip(*(distinct := list(dict.fromkeys(keys))), strict=True)
    encodings = (
        captioner.encode_photos(contents, images)
        if rows[0][photo]
        else captioner.encode_texts(contents, captions, images)
    )
    seen = dict(zip(distinct, encodings, strict=True))
    return [seen[key] for key in keys]


def caption_rows(captioner: Captioner, rows: Sequence[Row], masked: bool, **generation: Any) -> list[list[str]]:
    """Return the captions of each row's photo or masked photo."""
    encodings = encode_rows(captioner, rows, masked)
    distinct = list({id(encoding): encoding for encoding in encodings}.values())
    said: dict[int, list[str]] = {}
    for start in range(0, len(distinct), 32):
        batch = distinct[start : start + 32]
        said |= dict(zip(map(id, batch), captioner.captions(batch, **generation), strict=True))
    return [said[id(encoding)] for encoding in encodings]


def phrase_span(captioner: Captioner, caption: str, phrase: str) -> tuple[list[int], slice] | None:
    """Return the caption's tokens and the phrase's place among them, where it has other tokens than alone."""
    text = captioner.styled(caption)
    if not (found := occurrences(text, phrase)):
        return None
    tokens, offsets = captioner.tokenize(text)
    inside = [place for place, (start, end) in enumerate(offsets) if start < found[0][1] and end > found[0][0]]
    return (tokens, slice(inside[0], inside[-1] + 1)) if inside else None


@dataclass
class Intervention(Generic[Encoding]):
    """One phrase of a caption, with the photo in which it is masked."""

    phrase: str
    span: slice
    masked: Encoding
    counterfactual: list[int]  # what the stage-one model said of the masked photo


@dataclass
class Case(Generic[Encoding]):
    """One caption of one photo, with all its phrases."""

    encoding: Encoding
    tokens: list[int]
    interventions: list[Intervention[Encoding]] = field(default_factory=list)


def load_cases(captioner: Captioner, folder: str | Path, max_tokens: int) -> tuple[list[Case], int]:
    """Return the cases, and how many rows were left out as too long or for a phrase without tokens."""
    cases: dict[tuple[str, str], Case] = {}
    left_out = 0
    for rows in stored_rows(folder):
        for row, encoding, masked in zip(
            rows, encode_rows(captioner, rows, False), encode_rows(captioner, rows, True), strict=True
        ):
            placed = phrase_span(captioner, row["caption"], row["phrase"])
            if placed is None or len(placed[0]) > max_tokens:
                left_out += 1
                continue
            case = cases.setdefault((row["file_name"] or row["image_id"], row["caption"]), Case(encoding, placed[0]))
            counterfactual = captioner.tokenize(row["counterfactual_caption"])[0]
            case.interventions.append(Intervention(row["phrase"], placed[1], masked, counterfactual))
    if not cases:
        raise NesError(f"{folder} holds no counterfactual to train on.")
    return list(cases.values()), left_out
