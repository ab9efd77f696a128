"""Check paragraphs, SmolVLM's descriptions and SugarCrepe with the starter, and print docs/checking.md's figures."""

import json
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from nes_hf.evaluation.false_captions import Contrast, false_span, read_contrasts, read_paragraphs
from nes_hf.evaluation.labelled import read_labels
from nes_hf.evaluation.tally import auc
from nes_hf.features.embedding import embed_captions
from nes_hf.hub.loading import as_checker, load_model
from nes_hf.modeling.claims import Check
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.writer import Draft
from nes_hf.parsing.mending import mend
from nes_hf.parsing.reading import read_for
from nes_hf.writers.nes import NesCaptioner

SETS = Path(__file__).parent.parent / "recipes" / "checking"
OBJECTS_AND_ATTRIBUTES = ("add_att", "add_obj", "replace_att", "replace_obj")
Figures = dict[str, Any]
Key = tuple[str, str]  # a photo and a caption


def checked(checker: NesModel, folder: Path, keys: Iterable[Key]) -> tuple[dict[Key, Check], dict[Key, float]]:
    """Return each caption's check, and its plain cosine with its photo by the true text tower."""
    texts: dict[str, list[str]] = defaultdict(list)
    for name, text in dict.fromkeys(keys):
        texts[name].append(text)
    recalled, checks, cosines = NesCaptioner(checker).encode_photos([folder / name for name in texts], []), {}, {}
    for (name, own), one in zip(texts.items(), recalled, strict=True):
        (found,) = checker.judge.check([Draft(one)], read_for(checker.memory, [own]))
        near = embed_captions(checker.encoder, own, exact=True).float() @ one.photo.vector
        checks |= {(name, text): check for text, check in zip(own, found, strict=True)}
        cosines |= {(name, text): cosine for text, cosine in zip(own, near.tolist(), strict=True)}
    return checks, cosines


def percent(outcomes: Sequence[bool]) -> float:
    """Return the share that is true."""
    return round(100 * sum(outcomes) / len(outcomes), 1)


def contrasted(checker: NesModel, folder: Path, contrasts: Sequence[Contrast]) -> Iterator[Figures]:
    """Yield how often each kind of error is marked and ranked below its true twin, and the same for all."""
    pairs = [((one.file_name, one.caption), (one.file_name, one.negative_caption)) for one in contrasts]
    checks, cosines = checked(checker, folder, (key for pair in pairs for key in pair))
    outcomes = []
    for true, false in pairs:
        start, end = false_span(true[1], false[1])
        outcomes.append(
            {
                "marked": any(claim.start < end and start < claim.end for claim in checks[false].doubted),
                "true_is_surer": checks[true].confidence > checks[false].confidence,
                "true_is_nearer": cosines[true] > cosines[false],
            }
        )
    kinds = sorted({one.kind for one in contrasts})
    for group in [*((kind,) for kind in kinds), *[OBJECTS_AND_ATTRIBUTES] * ("add_att" in kinds)]:
        rows = [row for row, one in zip(outcomes, contrasts, strict=True) if one.kind in group]
        yield {"kinds": group, "pairs": len(rows)} | {key: percent([row[key] for row in rows]) for key in rows[0]}
    sides = [list(dict.fromkeys(side)) for side in zip(*pairs, strict=True)]
    yield {
        "auc": round(auc(*([checks[key].confidence for key in side] for side in sides)), 3),
        "cosine_auc": round(auc(*([cosines[key] for key in side] for side in sides)), 3),
        "marked_in_a_true_caption": round(sum(len(checks[key].doubted) for key in sides[0]) / len(sides[0]), 2),
    }


def described(checker: NesModel, data: Path, split: str, mended: Path | None) -> Figures:
    """Return how SmolVLM's labelled sentences fare, and write those that mending changes to a file, for reading."""
    labels = read_labels(SETS / f"smolvlm_{split}.jsonl")
    checks, cosines = checked(checker, data, ((row.file_name, row.caption) for row in labels))
    sides = [[(row.file_name, row.caption) for row in labels if (row.label == "false") == side] for side in (0, 1)]
    changed = {key: mend(key[1], (one[:2] for one in check.doubted)) for key, check in checks.items() if check.doubted}
    if mended:
        rows = ({"file_name": name, "caption": text, "mended": new} for (name, text), new in changed.items())
        mended.write_text("".join(json.dumps(row) + "\n" for row in rows))
    judged = [[key for key in side if checks[key].chances] for side in sides]
    figures = {
        "auc": round(auc(*([checks[key].confidence for key in side] for side in judged)), 3),
        "cosine_auc": round(auc(*([cosines[key] for key in side] for side in judged)), 3),
    }
    for name, side in zip(("true", "false"), sides, strict=True):
        figures |= {name: len(side), f"{name}_changed": percent([key in changed for key in side])}
        figures[f"{name}_removed"] = percent([changed.get(key) == "" for key in side])
    return figures


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=("dev", "tune"), default="dev")
    parser.add_argument("--mended", type=Path, help="a .jsonl file for SmolVLM's sentences that mending changes")
    flags, starter = parser.parse_args(), as_checker(load_model())
    crepe = read_contrasts(flags.data / "sugarcrepe" / f"{flags.split}.jsonl")
    with torch.no_grad():
        for figures in (
            *contrasted(starter, flags.data, read_paragraphs(SETS / f"paragraphs_{flags.split}.jsonl")),
            described(starter, flags.data, flags.split, flags.mended),
            *contrasted(starter, flags.data / "coco" / flags.split / "images", crepe),
        ):
            print(json.dumps(figures))
