"""Corpora of one size, so that every row of a study reads as many captions."""

import json
import random
from itertools import chain, islice
from pathlib import Path

from nes_hf.data.captions import Caption, Source, read_captions
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing, write_json

FILE = "captions.jsonl"


def sample_corpus(captions: Source | str | Path, output: Path, count: int, first: str | Path | None = None) -> None:
    """Save `count` captions: those of `first`, and then all those of photos that are drawn from `captions`."""
    taken, groups = list(read_captions(first)) if first else [], dict[str, list[Caption]]()
    seen = {caption.image for caption in taken}
    for caption in read_captions(captions):
        if caption.image is None or caption.image not in seen:
            groups.setdefault(caption.image or caption.text, []).append(caption)
    drawn = random.Random(0).sample(list(groups.values()), len(groups))
    if len(chosen := list(islice(chain(taken, *drawn), count))) < count:
        raise NesError(f"{Source.of(captions).label} has {len(chosen):,} captions, and {count:,} are asked for.")
    with replacing(output / FILE) as draft:
        rows = ({"caption": caption.text, "image_id": caption.image} for caption in chosen)
        draft.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    write_json(output / "summary.json", {"captions": len(chosen), "photos": len({one.image for one in chosen})})
