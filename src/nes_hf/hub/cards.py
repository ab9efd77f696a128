"""The model card of a checkpoint: its tables follow the checkpoint's history, and its other text is the user's."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from nes_hf.modeling.errors import printable
from nes_hf.modeling.hub import without_secrets
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.storage import MANIFEST, read_json
from nes_hf.parsing.language_tags import base_of

USAGE = """```python
from transformers import pipeline

captioner = pipeline("image-to-text", model="THIS_REPOSITORY", trust_remote_code=True)
captioner("photo.jpg")
```

It needs `torch`, `transformers`, `faiss-cpu` and `open_clip_torch`, but not the nes-hf package."""
TAUGHT = (
    "It was taught names or sentences, which stand in plain text in `taught/lessons.json`. Of any example photos it "
    "keeps only vectors."
)
_TERMS_HEADING = "## Terms and limits"

Sections = dict[str, list[str]]  # the tables under each heading


def _plain(text: object) -> str:
    """Text that Markdown shows as it is, and takes for no tag, link or table cell."""
    return re.sub(r"([\\`*\[\]|])", r"\\\1", html.escape(printable(" ".join(str(text).split())), quote=False))


def _table(heading: str, rows: Mapping[str, object]) -> str:
    def cell(value: object) -> str:
        text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
        if not text or re.search(r"[<\\]", text):
            return _plain(text)
        return "`" + printable(text).replace("`", "'").replace("|", "\\|") + "`"

    lines = (f"| {_plain(name)} | {cell(value)} |" for name, value in rows.items())
    return "\n".join([f"| {heading} | value |", "| --- | --- |", *lines])


def _sections(history: dict[str, Any], encoders: dict[str, dict[str, str]], decoder: str, captions: int) -> Sections:
    parts: dict[str, object] = {f"{role} encoder": encoder["name"] for role, encoder in encoders.items()}
    sections = {
        "## Parts": [_table("part", parts | {"decoder": decoder or "local", "captions in the datastore": captions})]
    }
    for number, stage in enumerate(history.get("stages", []), 1):
        tables = [_table("setting", without_secrets(stage["settings"]) | {"steps": stage["steps"]})]
        sections[f"## Training run {number}"] = tables + [_table("result", stage["results"])] * bool(stage["results"])
    for name, scores in history.get("scores", {}).items():
        sections[f"## Scores in {_plain(name)}"] = [_table("metric, times 100", scores)]
    return sections


def sections_of(model: NesModel) -> Sections:
    """Return the tables that describe a model as it is now."""
    return _sections(model.parts.history, model.parts.encoder_record, model.config.decoder, len(model.datastore))


def stored_sections(folder: Path) -> Sections:
    """Return the tables that describe the checkpoint in a folder, or none if it holds none."""
    paths = [folder / name for name in ("history.json", "config.json", f"datastore/{MANIFEST}")]
    if not all(map(Path.is_file, paths)):
        return {}
    history, config, store = map(read_json, paths)
    return _sections(history, store["encoders"], config["decoder"], store["captions"])


def revise_card(card: str, before: Sections, after: Sections) -> str:
    """Return the card with the tables of `before` brought up to date. Any that its user edited stays as it is."""
    for heading, tables in before.items():
        old, new = "\n\n".join(tables), "\n\n".join(after.get(heading, ()))
        section = re.compile(rf"^{re.escape(heading)}\n((?:(?!## ).*\n)*?){re.escape(old)}$(?!\n\|)\n*", re.MULTILINE)
        if old != new and (found := section.search(card)):
            kept = f"{heading}\n{found[1]}{new}".rstrip() + "\n\n" if new or found[1].strip() else ""
            card = card[: found.start()] + kept + card[found.end() :]
    for heading, tables in after.items():
        if tables != before.get(heading) and not all(table in card for table in tables):
            above, terms, below = card.partition(_TERMS_HEADING)
            card = "\n\n".join([above.rstrip(), heading, *tables, terms + below]).rstrip() + "\n"
    return card


def write_card(model: NesModel) -> None:
    """Give a model a new card, made from its history alone."""
    tags = ["nes-hf", "image-captioning", "custom_code"]
    metadata = ModelCardData(
        language=base_of(model.config.language), library_name="transformers", pipeline_tag="image-to-text", tags=tags
    )
    paragraphs = [
        f"---\n{metadata.to_yaml()}\n---",
        "# An nes-hf captioner",
        "It retrieves captions for a photo, sorts their entities into kept and rejected, and prompts GPT-2.",
        *([TAUGHT] if model.memory.lessons else []),
        USAGE,
        *(part for heading, tables in sections_of(model).items() for part in (heading, *tables)),
        _TERMS_HEADING,
        "The datastore holds its captions in plain text. They and the weights are subject to the terms of the data "
        "named above. The model can still name things that are not in a photo.",
        *map(_plain, filter(None, [model.parts.history.get("terms")])),
    ]
    model.parts.card = "\n\n".join(paragraphs) + "\n"
