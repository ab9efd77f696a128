"""Check SugarCrepe's captions and other systems' with the starter, and print the figures of docs/checking.md."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.chair import invented
from nes_hf.evaluation.false_captions import read_contrasts
from nes_hf.evaluation.tally import auc
from nes_hf.features.embedding import embed_captions
from nes_hf.hub.loading import as_checker, load_model
from nes_hf.modeling.features import vectors_of
from nes_hf.modeling.judge import Check
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.terms import words_of
from nes_hf.modeling.writer import Options
from nes_hf.writers.nes import NesCaptioner

CHECKED_KINDS = ("add_att", "add_obj", "replace_att", "replace_obj")


def checks(
    checker: NesModel, photos: Sequence[Path], captions: Sequence[Sequence[str]], verify: bool
) -> list[list[Check]]:
    """Return the checks of each photo's captions."""
    recalled, found = NesCaptioner(checker).encode_photos(photos, []), []
    for start in range(0, len(photos), 32):
        rows = slice(start, start + 32)
        drafts = checker.start_drafts(recalled[rows], Options(verify=verify), photos[rows])
        found += checker.judge.check(drafts, captions[rows])
    return found


def sugarcrepe(checker: NesModel, data: Path, split: str) -> Iterator[dict[str, Any]]:
    """Yield each kind's percentages. The cosine is the true text tower's."""
    contrasts, outcomes = read_contrasts(data / "sugarcrepe" / f"{split}.jsonl"), []
    photos = [data / "coco" / split / "images" / contrast.file_name for contrast in contrasts]
    pairs = [(contrast.caption, contrast.negative_caption) for contrast in contrasts]
    texts = embed_captions(checker.encoder, [text for pair in pairs for text in pair], exact=True)
    features = vectors_of(NesCaptioner(checker).features(photos))
    cosines = (texts.float().unflatten(0, (-1, 2)) @ features[..., None])[..., 0].tolist()
    for (true, false), cosine in zip(checks(checker, photos, pairs, False), cosines, strict=True):
        new = set(words_of(false.caption)) - set(words_of(true.caption))
        outcomes.append(
            {
                "true_is_surer": true.confidence > false.confidence,
                "true_is_nearer": cosine[0] > cosine[1],
                "false_word_doubted": any(new & set(words_of(word)) for word in false.row()["doubtful"]),
                "true_doubted": bool(true.doubted),
            }
        )
    for kinds in [*((kind,) for kind in sorted({contrast.kind for contrast in contrasts})), CHECKED_KINDS]:
        rows = [row for row, contrast in zip(outcomes, contrasts, strict=True) if contrast.kind in kinds]
        shares = {key: round(100 * sum(row[key] for row in rows) / len(rows), 1) for key in rows[0]}
        yield {"kinds": kinds, "rows": len(rows)} | shares


def peers(checker: NesModel, data: Path) -> Iterator[dict[str, Any]]:
    """Yield how well confidence separates other systems' clean captions from those with an invented object."""
    dev = data / "coco" / "dev"
    benchmark = Benchmark.load(dev / "captions.json", dev / "instances.json", data / "chair_synonyms.txt")
    systems = [
        {str(row["image_id"]): row["caption"] for row in json.loads(path.read_text())}
        for path in sorted((data / "peers").glob("*.json"))
    ]
    captions = [[system[item.image] for system in systems] for item in benchmark.items]
    for verify in (False, True):
        groups: tuple[list[float], list[float]] = ([], [])
        found = checks(checker, benchmark.photos(dev / "images"), captions, verify)
        for item, check in ((item, one) for item, photo in zip(benchmark.items, found, strict=True) for one in photo):
            groups[bool(invented(check.caption, item.truth, benchmark.objects))].append(check.confidence)
        yield {"verify": verify, "clean": len(groups[0]), "invented": len(groups[1]), "auc": round(auc(*groups), 3)}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=("dev", "tune"), default="dev")
    flags, starter = parser.parse_args(), as_checker(load_model())
    with torch.no_grad():
        for figures in sugarcrepe(starter, flags.data, flags.split):
            print(json.dumps(figures), flush=True)
        for figures in peers(starter, flags.data) if flags.split == "dev" else ():
            print(json.dumps(figures), flush=True)
