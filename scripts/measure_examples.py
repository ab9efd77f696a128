"""Teach the starter by example and by correction, and print the figures of docs/results.md as JSON Lines."""

import json
import shutil
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nes_hf import caption_photos, search_photos, teach
from nes_hf.data.folders import photos_under
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.running import predict_encodings
from nes_hf.features.photos import photo_vectors
from nes_hf.hub.loading import STARTER, load_model
from nes_hf.modeling.constraints import holds
from nes_hf.writers.nes import NesCaptioner

TUNING = ("backpack", "backpack_dog", "can", "clock", "colorful_sneaker", "dog", "dog2", "monster_toy")
NAMES = (
    *("Biscuit", "Pepper", "Juno", "Orla", "Marlow", "Pixel", "Sunny", "Tove", "Fenn", "Rocco", "Ziggy", "Maple"),
    *("Nimbus", "Odie", "Quill", "Bramble", "Vesper"),
)
AERIAL = (  # UC Merced's classes, each a hundred file numbers long
    *("farmland", "airplane", "baseball diamond", "beach", "buildings", "chaparral", "dense residential area"),
    *("forest", "freeway", "golf course", "harbor", "intersection", "medium residential area", "mobile home park"),
    *("overpass", "parking lot", "river", "runway", "sparse residential area", "storage tanks", "tennis court"),
)
Figures = dict[str, Any]
Photos = Mapping[str, Sequence[Path]]  # by name


def captions(model: str | Path, photos: Sequence[Path]) -> list[str]:
    """Return a model's captions."""
    captioner = NesCaptioner(load_model(model))
    return [row["caption"] for row in predict_encodings(captioner, captioner.encode_photos(photos, []), photos)]


def copied(photos: Photos, folder: Path) -> Path:
    """Return a new folder that holds one for each name."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, own in photos.items():
        (folder / name).mkdir(parents=True)
        for photo in own:
            shutil.copy(photo, folder / name)
    return folder


def naming(model: Path, photos: Photos, names: Sequence[str]) -> Figures:
    """Count the captions with their photo's name, and those with another of the names."""
    labelled = [(name, photo) for name, own in photos.items() for photo in own]
    written = list(zip((name for name, _ in labelled), captions(model, [one for _, one in labelled]), strict=True))
    wrong = sum(any(holds(text, other) for other in names if other != name) for name, text in written)
    return {"photos": len(written), "right": sum(holds(text, name) for name, text in written), "other_name": wrong}


def corrected(photos: Photos, work: Path) -> Path:
    """Return a model that learned from one edited caption for each name."""
    folder, output = copied({name: own[:1] for name, own in photos.items()}, work / "album"), work / "captions.jsonl"
    caption_photos(folder, output=output, overwrite=True)
    memory, rows = load_model().memory, list(map(json.loads, output.read_text().splitlines()))
    for row in rows:  # as a user would: the name in place of the caption's first thing
        end = next((end for _, _, end in memory.things_in(row["caption"])), len(row["caption"]) - 1)
        row["caption"] = row["file_name"].partition("/")[0] + row["caption"][end:]
    output.write_text("".join(json.dumps(row) + "\n" for row in rows))
    teach(work / "corrected", corrections=output, overwrite=True)
    return work / "corrected"


def subjects(data: Path, work: Path, split: str) -> Iterator[Figures]:
    """Yield the figures of particular things. The other split's things, and everyday photos, must get no name."""
    folders = dict(zip(NAMES, sorted(path for path in (data / "subjects").iterdir() if path.is_dir()), strict=True))
    own = {name: list(photos_under(one)) for name, one in folders.items() if (one.name in TUNING) == (split == "tune")}
    others = {
        "other_subjects": [photo for name in folders.keys() - own for photo in photos_under(folders[name])],
        "other_dogs": list(photos_under(data / "kinds" / "dogs")),
        "everyday": [photo for name in ("coco", "things") for photo in photos_under(data / name / split / "images")],
    }
    teach(
        work / "examples", examples=copied({name: one[:2] for name, one in own.items()}, work / "two"), overwrite=True
    )
    before = {key: captions(STARTER, photos) for key, photos in others.items()}
    for model, count in ((work / "examples", 2), (corrected(own, work), 1)):
        figures = {"from": model.name} | naming(model, {name: one[count:] for name, one in own.items()}, list(own))
        for key, photos in others.items():
            pairs = list(zip(before[key], captions(model, photos), strict=True))
            changed = [new for old, new in pairs if old != new]
            named = sum(any(holds(text, name) for name in own) for text in changed)
            figures[key] = {"photos": len(pairs), "named": named, "changed": len(changed)}
        yield figures


def kinds(data: Path, work: Path, split: str) -> Iterator[Figures]:
    """Yield the figures of the aerial photos' classes, from their names with and without four examples."""
    photos: dict[str, list[Path]] = {}
    for photo in photos_under(data / "aerial" / "dev" / "images"):
        photos.setdefault(AERIAL[(int(photo.stem) - 1) // 100], []).append(photo)
    (names := work / "aerial.txt").write_text("\n".join(photos))
    four = copied({name: own[:4] for name, own in photos.items()}, work / "four")
    for model, examples in ((work / "names", None), (work / "names_and_examples", four)):
        teach(model, terms=names, examples=examples, overwrite=True)
        yield {"from": model.name} | naming(model, {name: own[4:] for name, own in photos.items()}, list(photos))


def search(data: Path, work: Path, split: str) -> Iterator[Figures]:
    """Yield how often a photo's first caption finds it among the first three, beside the bare float32 encoder."""
    folder, model = data / "coco" / split, load_model()
    benchmark, bare = Benchmark.load(folder / "captions.json"), load_model(precision="float32").encoder
    photos, texts = benchmark.photos(folder / "images"), [item.references[0] for item in benchmark.items]
    nearest = (bare.embed_texts(texts) @ photo_vectors(bare, photos).T).topk(3).indices.tolist()
    found = (search_photos(folder / "images", text, model, top=3).rows for text in texts)
    ours = sum(photo.name in [row["file_name"] for row in rows] for photo, rows in zip(photos, found, strict=True))
    yield {"photos": len(photos), "search": ours, "bare": sum(row in own for row, own in enumerate(nearest))}


if __name__ == "__main__":
    studies = {study.__name__: study for study in (subjects, kinds, search)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="a new folder for the taught models")
    parser.add_argument("--split", choices=("dev", "tune"), default="dev")
    flags = parser.parse_args()
    flags.work.mkdir(parents=True)
    for study in flags.studies:
        for figures in studies[study](flags.data, flags.work, flags.split):
            print(json.dumps({"study": study} | figures), flush=True)
