"""The steps that make the starter model. Each leaves its result in the work folder, and is skipped if that is there."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from nes_hf.counterfactual.main_objects import mask_main_objects
from nes_hf.data.captions import read_captions
from nes_hf.data.recipes import read_recipe
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.calibration import calibrate
from nes_hf.evaluation.false_captions import read_contrasts
from nes_hf.hub.loading import load_model
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import vectors_of
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.language import ENGLISH
from nes_hf.modeling.objects import OBJECTS
from nes_hf.modeling.storage import MANIFEST, files_under, replacing
from nes_hf.preparation.fitting import fit_encoder
from nes_hf.preparation.hubness import correct_for_hubs, sample_photos
from nes_hf.preparation.indexing import index
from nes_hf.research.image_kinds import fit_image_kinds
from nes_hf.research.paraphrasing import paraphrase
from nes_hf.training.assembly import make_vocabulary
from nes_hf.training.run import train
from nes_hf.writers.nes import NesCaptioner

ENCODER = "google/siglip-base-patch16-224"
MOST_BYTES = 45_000_000
DATASTORE_CAPTIONS = 60_000
HUBNESS_PHOTOS = 800
BEAMS = 3  # for each of several prompts; five took longer and chose no better
TERMS = (
    "It descends from the nes-hf starter model, which learned from COCO's captions (CC BY 4.0). Only that model's "
    "confidence and its datastore's hubness come from COCO's photos, many of which are for non-commercial use."
)


def _human_captions(data: Path) -> Iterator[str]:
    patterns = (
        "*/train_captions.jsonl.gz",
        "**/captions.json",
        "**/predictions.json",
        "peers/*.json",
        "*/entities/*.jsonl",
    )
    return (
        caption.text for pattern in patterns for path in sorted(data.glob(pattern)) for caption in read_captions(path)
    )


def generated_datastore(data: Path, work: Path) -> Path:
    """Return the folder of a datastore of captions that the stage-one model wrote."""
    text, store = work / "generated.txt", work / "generated"
    if not text.exists():
        fastest = str(choose_dtype(choose_device())).removeprefix("torch.")
        writer = load_model(work / "stage_one", precision=fastest)
        captions = paraphrase(writer, DATASTORE_CAPTIONS, _human_captions(data))
        with replacing(text) as draft:
            draft.write_text("\n".join(captions) + "\n", encoding="utf-8")
    if not store.exists():
        with replacing(store) as draft:
            made = index(text, draft, work / "stage_one", kind="reduced")
            photos = sample_photos(data / "coco" / "pairs" / "images", HUBNESS_PHOTOS)
            correct_for_hubs(made, load_model(work / "stage_one").retrieval_encoder, photos)
            made.save(draft)
    return store


def package(
    model: Path, datastore: Path, tune: Path, output: Path, card: Path, false_captions: Path | None = None
) -> None:
    """Calibrate a model and save it in float16, without the code that the package has already."""
    loaded = load_model(model, datastore, settings=read_recipe("starter/inference"))
    # With every object's vector at hand, captioning never loads the text tower.
    terms = loaded.memory.vocabulary.terms | ENGLISH.term_list(OBJECTS.forms)
    loaded.remember(vocabulary=make_vocabulary(terms, loaded.config, loaded.encoder))
    loaded.generation_config.num_beams = BEAMS
    loaded.half().float()  # so that confidence is fitted to the weights as they are stored
    captions, images, instances = tune / "captions.json", tune / "images", tune / "instances.json"
    benchmark, contrasts = Benchmark.load(captions, instances), read_contrasts(false_captions) if false_captions else []
    calibrate(loaded, benchmark, images, mask_main_objects(captions, images, instances), contrasts)
    photos = vectors_of(NesCaptioner(loaded).features(benchmark.photos(images)))
    loaded.remember(image_kinds=fit_image_kinds(loaded.encoder.embed_texts, photos))
    loaded.parts.card, loaded.parts.history["terms"] = card.read_text(encoding="utf-8"), TERMS
    with replacing(output) as draft:
        loaded.save_pretrained(draft, half=True)
        for source in [*draft.glob("*.py"), *draft.glob(".written.json")]:
            source.unlink()
        if (size := sum(path.stat().st_size for path in files_under(draft))) > MOST_BYTES:
            raise NesError(f"The starter would take {size:,} bytes, and may take {MOST_BYTES:,}.")


def _fit_encoder(data: Path, work: Path) -> None:
    if not (work / "encoder").exists():
        fit_encoder(ENCODER, data / "coco" / "train_captions.jsonl.gz", work / "encoder")


def _train_decoder(data: Path, work: Path) -> None:
    if not (work / "stage_one" / MANIFEST).exists():
        captions = data / "coco" / "train_captions.jsonl.gz"
        train("starter/decoder", encoder=work / "encoder", captions=captions, output_dir=work / "stage_one")


def _run_apart(step: Callable[..., object], *folders: Path) -> None:
    """In a process of its own, which gives its gigabytes back."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(step, *folders).result()


def build_starter(data: Path, work: Path, output: Path, card: Path) -> None:
    """Run every step of the build, and save the starter in `output`."""
    for step in (_fit_encoder, _train_decoder, generated_datastore):
        _run_apart(step, data, work)
    tune, false_captions = data / "coco" / "tune", data / "sugarcrepe" / "tune.jsonl"
    _run_apart(package, work / "stage_one", work / "generated", tune, output, card, false_captions)
