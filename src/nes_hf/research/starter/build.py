"""The steps that make the starter model. Each leaves its result in the work folder, and is skipped if that is there."""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import torch

from nes_hf.data.captions import Caption, read_captions
from nes_hf.data.folders import photos_under
from nes_hf.data.recipes import read_recipe
from nes_hf.evaluation.claim_calibration import Example, examples_of, fit_claims
from nes_hf.evaluation.false_captions import read_contrasts, read_paragraphs
from nes_hf.evaluation.labelled import calibrate_on_labels, read_labels
from nes_hf.features.photos import CachedEncoding
from nes_hf.hub.loading import load_model, open_encoders
from nes_hf.modeling.datastore import Datastore, text_mark
from nes_hf.modeling.encoders import Encoder, Moments
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import vectors_of
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.lexicon import Lexicon
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.storage import MANIFEST, files_under, read_json, replacing, write_json
from nes_hf.modeling.terms import TermList
from nes_hf.modeling.writer import Draft
from nes_hf.preparation.fitting import fit_encoder
from nes_hf.preparation.hubness import hubness
from nes_hf.preparation.indexing import build_datastore
from nes_hf.preparation.tagging import tag_terms
from nes_hf.research.starter.lexicon import embed_tree, read_lists
from nes_hf.research.starter.paraphrasing import paraphrase, sound_captions
from nes_hf.research.starter.writer_text import Line, LineMaker, make_lines, model_written, usable_captions
from nes_hf.research.starter.writer_training import train_writer
from nes_hf.training.run import train
from nes_hf.writers.nes import NesCaptioner

ENCODER = "google/siglip2-base-patch16-224"
COCO, NOCAPS = "coco/train_captions.jsonl.gz", "open_text/nocaps_val.jsonl.gz"
TUNING_SETS = ("coco/tune", "things/tune", "pictures")
QUICK_TOWER_SAMPLE = (2000, 400, 1600)  # of COCO's captions, of nocaps' and of the model-written sentences
GENERATED_CAPTIONS = 60_000
MOST_BYTES = 58_000_000
BEAMS = 3  # for each of several prompts; five took longer and chose no better
TERMS = (
    "It descends from the nes-hf starter model, whose card gives the terms of the captions that it learned from. Only "
    "that model's confidence and hubness come from photos, many of which are for non-commercial use."
)


def _human_captions(data: Path) -> Iterator[str]:
    patterns = ("*/*.jsonl.gz", "**/captions.json", "**/predictions.json", "peers/*.json", "*/entities/*.jsonl")
    paths = (path for pattern in patterns for path in sorted(data.glob(pattern)))
    return (caption.text for path in paths for caption in read_captions(path))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@dataclass(frozen=True)
class Build:
    """The folders of a build: public data, our own lists, sentences and labels, and the one that it works in."""

    data: Path
    text: Path
    work: Path

    def encoder(self) -> Path:
        """Return the folder of the encoder with its calibration and quick text tower."""
        if not (folder := self.work / "encoder").exists():
            corpora = [[one.text for one in usable_captions(self.data / name)] for name in (COCO, NOCAPS)]
            sized = zip([*corpora, model_written(self.text)], QUICK_TOWER_SAMPLE, strict=True)
            sample = (text for texts, count in sized for text in random.Random(0).sample(texts, count))
            _write_lines(self.work / "sample.txt", sample)
            fit_encoder(ENCODER, self.work / "sample.txt", folder)
        return folder

    def terms(self) -> TermList:
        """Return the nouns of COCO's captions, and its classes."""
        if not (path := self.work / "terms.json").exists():
            tagged = tag_terms([caption.text for caption in read_captions(self.data / COCO)])
            write_json(path, (tagged | ENGLISH.term_list(OBJECTS.forms)).forms)
        return TermList(read_json(path))

    def lines(self) -> list[Line]:
        """Return what the writer learns from."""
        if not (path := self.work / "lines.jsonl").exists():
            maker = LineMaker(*read_lists(self.text), self.terms())
            _write_lines(path, map(json.dumps, make_lines(self.data, model_written(self.text), maker)))
        rows = map(json.loads, path.read_text("utf-8").splitlines())
        return [Line(text, entities, is_plain, Caption(*source)) for text, entities, is_plain, source in rows]

    def writer(self) -> Path:
        """Return the folder of the trained writer."""
        if not ((folder := self.work / "writer") / MANIFEST).exists():
            names = [name for lexemes in read_lists(self.text) for name in lexemes]
            train_writer(self.encoder(), self.terms(), self.lines(), names, folder)
        return folder

    def generated(self) -> list[str]:
        """Return COCO's captions in a small captioner's words, which may be shipped where the originals may not."""
        if not (path := self.work / "generated.txt").exists():
            folder = train("starter/paraphraser", captions=self.data / COCO, output_dir=self.work / "paraphraser")
            model = load_model(folder, precision=str(choose_dtype(choose_device())).removeprefix("torch."))
            _write_lines(path, paraphrase(model, GENERATED_CAPTIONS, _human_captions(self.data)))
        return path.read_text("utf-8").splitlines()

    def _open_encoder(self) -> Encoder:
        return open_encoders(str(self.encoder()), None, choose_device(), "fastest")[0]

    def tuning_vectors(self, encoder: Encoder) -> torch.Tensor:
        """Return the tuning photos' vectors, whose mean and hubs are measured without their labels."""
        photos = [photo for name in TUNING_SETS for photo in photos_under(self.data / name / "images")]
        return vectors_of(CachedEncoding(encoder, with_regions=True)(photos))

    def lexicon(self) -> Lexicon:
        """Return the lexicon, whose vectors are kept in the cache of embeddings."""
        encoder = self._open_encoder()
        return Lexicon(*(embed_tree(encoder, lexemes) for lexemes in read_lists(self.text)))

    def datastore(self) -> Datastore:
        """Return the datastore of generated and model-written captions, none of which a person wrote too."""
        if not (folder := self.work / "datastore").exists():
            names = ENGLISH.term_list(name for lexemes in read_lists(self.text) for name in lexemes)
            corpus, taken = (
                (one.text for one in read_captions(self.data / COCO)),
                set(map(text_mark, _human_captions(self.data))),
            )
            texts = dict.fromkeys([*sound_captions(self.generated(), corpus, names), *model_written(self.text)])
            own, encoder = [text for text in texts if text_mark(text) not in taken], self._open_encoder()
            store = build_datastore(encoder, encoder, own, [None] * len(own), self.terms(), "reduced")
            store.hubness = hubness(store.all_keys(), self.tuning_vectors(encoder))
            store.save(folder)
        return Datastore.load(folder)

    def assembled(self) -> NesModel:
        """Return the writer with the datastore and the lexicon, and with no confidence yet."""
        model = load_model(self.writer(), self.datastore(), settings=read_recipe("starter/inference"))
        model.remember(lexicon=self.lexicon())
        model.generation_config.num_beams = BEAMS
        photos, texts = self.tuning_vectors(model.encoder), torch.cat(list(model.datastore.all_features()))
        model.encoder.moments = Moments(photos.mean(0), photos.std(0), texts.mean(0), texts.std(0))
        return model

    def _claim_examples(self) -> dict[str, list[Example]]:
        """Each tuning photo's paragraph with its planted errors, its SugarCrepe pairs, and SmolVLM's sentences."""
        crepe = read_contrasts(self.data / "sugarcrepe" / "tune.jsonl")
        contrasts = [one._replace(file_name=f"coco/tune/images/{one.file_name}") for one in crepe]
        examples: dict[str, list[Example]] = defaultdict(list)
        for contrast in (*read_paragraphs(self.text.parent / "checking" / "paragraphs_tune.jsonl"), *contrasts):
            examples[contrast.file_name] += examples_of([contrast])
        for row in read_labels(self.text.parent / "checking" / "smolvlm_tune.jsonl"):
            examples[row.file_name].append(
                Example(row.caption, (0, len(row.caption)) if row.label == "false" else None)
            )
        return {name: list(dict.fromkeys(own)) for name, own in examples.items()}

    def fit_checking(self, model: NesModel) -> None:
        """Fit the weights by which the model checks other people's captions."""
        examples = self._claim_examples()
        recalled = NesCaptioner(model).encode_photos([self.data / name for name in examples], [])
        fit_claims(model.judge, list(map(Draft, recalled)), list(examples.values()))

    def package(self, output: Path, card: Path) -> None:
        """Calibrate the assembled model, and save it."""
        model = self.assembled()
        labels = [
            row._replace(file_name=str(self.data / row.file_name)) for row in read_labels(self.text / "labels.jsonl")
        ]
        calibrate_on_labels(model, labels)
        self.fit_checking(model)
        save_packaged(model, output, card)


def save_packaged(model: NesModel, output: Path, card: Path) -> None:
    """Save a model with its card, in float16, and without the code that the package has already."""
    model.parts.card, model.parts.history = card.read_text(encoding="utf-8"), model.parts.history | {"terms": TERMS}
    with replacing(output) as draft:
        model.save_pretrained(draft, half=True)
        for source in [*draft.glob("*.py"), *draft.glob(".written.json")]:
            source.unlink()
        if (size := sum(path.stat().st_size for path in files_under(draft))) > MOST_BYTES:
            raise NesError(f"The starter would take {size:,} bytes, and may take {MOST_BYTES:,}.")


def _discarding(step: Callable[[], object]) -> None:
    step()


def build_starter(data: Path, text: Path, work: Path, output: Path, card: Path) -> None:
    """Run every step of the build, each in a process that gives its gigabytes back, and save the starter."""
    build = Build(data, text, work)
    work.mkdir(parents=True, exist_ok=True)
    for step in (build.encoder, build.lexicon, build.writer, build.generated, build.datastore):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(_discarding, step).result()
    build.package(output, card)
