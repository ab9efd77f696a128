"""Teach the starter each list and corpus of DATA, and print the figures of docs/results.md as JSON Lines."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from nes_hf import load_model, teach
from nes_hf.evaluation.benchmark import Benchmark, Prediction
from nes_hf.evaluation.running import predict_encodings
from nes_hf.evaluation.scoring import tally_captions
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.features import vectors_of
from nes_hf.modeling.terms import TermList
from nes_hf.teaching.names import embed_names
from nes_hf.writers.nes import NesCaptioner

SURE = 0.8
FOOD = {"banana", "apple", "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "bowl"}
PARENT_CLASSES = {"dogs": {"dog"}, "dishes": FOOD, "instruments": set()}  # COCO's
Figures = dict[str, Any]


def described(model: str | Path, photos: Sequence[Path]) -> list[Prediction]:
    """Return a model's rows for photos, through the cache of embeddings."""
    captioner = NesCaptioner(load_model(model))
    return predict_encodings(captioner, captioner.encode_photos(photos, []), photos)


def cider(rows: Sequence[Prediction], benchmark: Benchmark) -> float:
    """Return the rows' CIDEr."""
    return round(tally_captions([row["caption"] for row in rows], benchmark).scores()["cider"], 1)


def naming(rows: Sequence[Prediction], labels: Sequence[str], names: TermList) -> Figures:
    """Count the captions with the right name and no other, and those with any name that are sure."""
    said = [names.find(row["caption"]) for row in rows]
    right = [found == [names.lookup(label)] for found, label in zip(said, labels, strict=True)]
    sure = [ok for ok, found, row in zip(right, said, rows, strict=True) if found and row["confidence"] >= SURE]
    return {"right": sum(right), "sure": len(sure), "sure_and_right": sum(sure)}


def kinds(data: Path, work: Path, kind: str, everyday: str) -> Iterator[Figures]:
    """Yield the figures of a list of names, and of sentences that hold them."""
    folder, coco = data / "kinds" / kind, data / "coco" / everyday
    labels, listed = json.loads((folder / "labels.json").read_text()), (folder / "names.txt").read_text().splitlines()
    photos, names = [folder / "images" / name for name in labels], ENGLISH.term_list(listed)
    benchmark = Benchmark.load(coco / "captions.json", coco / "instances.json")
    others, starter = benchmark.photos(coco / "images"), NesCaptioner(load_model())
    cosines = vectors_of(starter.features(photos)) @ embed_names(starter.model.memory, listed).T
    zero_shot = sum(listed[row] == label for row, label in zip(cosines.argmax(1), labels.values(), strict=True))
    untaught = naming(described("starter", photos), list(labels.values()), names)["right"]
    yield {"set": kind, "photos": len(photos), "zero_shot": zero_shot, "untaught": untaught}
    for source, name in (("terms", "names.txt"), ("captions", "sentences.txt")):
        teach(model := work / f"{kind}-{source}", **{source: folder / name})
        rows = described(model, others)
        unrelated = [
            row for row, item in zip(rows, benchmark.items, strict=True) if not item.truth & PARENT_CLASSES[kind]
        ]
        strays = sum(bool(names.find(row["caption"])) for row in unrelated)
        general = {"coco_cider": cider(rows, benchmark), "stray_percent": round(100 * strays / len(unrelated), 1)}
        yield {"set": kind, "from": source} | naming(described(model, photos), list(labels.values()), names) | general


def domain(data: Path, work: Path, name: str, everyday: str) -> Iterator[Figures]:
    """Yield the CIDEr of a domain's photos and of everyday ones, with and without the domain's photos unlabelled."""
    folders = {"cider": data / name / "dev", "coco_cider": data / "coco" / everyday}
    benchmarks = {key: Benchmark.load(folder / "captions.json") for key, folder in folders.items()}
    models: dict[str, str | Path] = {"untaught": "starter"}
    for key, photos in (("sentences", None), ("photos", folders["cider"] / "images")):
        models[key] = work / f"{name}-{key}"
        teach(models[key], captions=data / name / "train_sentences.txt", photos=photos)
    for source, model in models.items():
        yield {"set": name, "from": source} | {
            key: cider(described(model, benchmark.photos(folders[key] / "images")), benchmark)
            for key, benchmark in benchmarks.items()
        }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*PARENT_CLASSES, "aerial", "birds"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="for the taught models")
    parser.add_argument("--everyday", choices=("dev", "tune"), default="dev", help="COCO's folder")
    flags = parser.parse_args()
    with torch.no_grad():
        for name in flags.sets:
            for figures in (kinds if name in PARENT_CLASSES else domain)(flags.data, flags.work, name, flags.everyday):
                print(json.dumps(figures), flush=True)
