"""The parts of a checkpoint beside its weights: finding, fetching, loading and saving them."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import GPT2Tokenizer, PreTrainedTokenizerBase
from transformers.utils import cached_file

from .aligned_encoder import AlignedEncoder
from .clip_encoder import CLIP, ClipEncoder
from .configuration_nes import NesConfig
from .datastore import Datastore, build_index
from .dual_encoder import DualEncoder
from .encoders import Calibration, Encoder, Moments, QuickTextTower, SentenceEncoder
from .english import ENGLISH
from .errors import NesError, loading
from .hub import Hub, card_without_secrets, history_without_secrets
from .image_kinds import KINDS_FILE, ImageKinds
from .language import LANGUAGE_FILE, Language
from .lessons import FOLDER, RECORD, TENSORS, Lessons
from .lexicon import LEXICON_FILES, Lexicon
from .memory import Memory
from .processing_nes import NesProcessor
from .storage import (
    ATTRIBUTES,
    FORMAT_VERSION,
    MANIFEST,
    NO_CONVERSION,
    check_version,
    copy_files,
    digest,
    files_under,
    mend_if_torn,
    read_json,
    read_manifest,
    verify_files,
    write_json,
    write_manifest,
)
from .terms import TermList, Vocabulary

logger = logging.getLogger(__name__)

FITTED_SETTINGS = "fitted.json"
FITTED_TENSORS = "fitted.safetensors"

# A name with no stored kind is of the first that recognises it.
ENCODERS: dict[str | None, type[Encoder]] = {kind.kind: kind for kind in (AlignedEncoder, DualEncoder, ClipEncoder)}

EmbedTexts = Callable[[Sequence[str]], torch.Tensor]

ALIGNED_STARTER = "starter-aligned"
_SIGLIP = "google/siglip-base-patch16-224"
# The encoders of earlier starters by their fingerprints, since users' datastores and synthetic images hold them.
EARLIER_ENCODERS = {"aaacb247a294f84453af852720bb1b43": ALIGNED_STARTER, digest(DualEncoder.kind, _SIGLIP): _SIGLIP}

EmbedCorpus = Callable[[Encoder, Sequence[str]], torch.Tensor]

HUB_OPTIONS = ("token", "cache_dir", "local_files_only")
REMOTE_CODE = {
    "auto_map": {"AutoConfig": "configuration_nes.NesConfig"}
    | dict.fromkeys(("AutoModel", "AutoModelForImageTextToText"), "modeling_nes.NesModel"),
    "custom_pipelines": {"image-to-text": {"impl": "pipeline_nes.NesPipeline", "pt": ["AutoModel"]}},
}


def is_fitted_folder(folder: Path) -> bool:
    """Return whether `save_fitted` wrote this folder."""
    return os.path.isfile(folder / FITTED_SETTINGS)


def save_fitted(encoder: Encoder, folder: Path) -> None:
    """Write an encoder's name, calibration, quick text tower and moments, with any local model that they need."""
    folder.mkdir(parents=True, exist_ok=True)
    settings: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "kind": encoder.kind,
        "encoder": encoder.save(folder, "model"),
    }
    settings |= {"calibration": asdict(encoder.calibration), "fitted_on": encoder.fitted_on}
    tensors = encoder.moments._asdict() if encoder.moments else {}
    if quick := encoder.quick_text_tower:
        if is_local := Path(name := quick.sentences.name).is_dir():
            copy_files(Path(name), folder / "sentences")
        settings["quick_text_tower"] = {
            "model": "./sentences" if is_local else name,
            "held_out_cosine": quick.held_out_cosine,
        }
        tensors["quick_text_map"] = quick.weights
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / FITTED_TENSORS)
    write_json(folder / FITTED_SETTINGS, settings)
    (folder / ATTRIBUTES).write_text(NO_CONVERSION)


def load_fitted(folder: Path, hub: Hub, load_base: Callable[[str, Hub, Path, str], Encoder]) -> Encoder:
    """Return the encoder that a folder names, with all that was fitted for it."""
    settings = read_json(folder / FITTED_SETTINGS)
    check_version(settings.get("format_version"), folder)
    with loading(f"the encoder in {folder}"):
        encoder, tensors = (
            load_base(settings["encoder"], hub, folder, settings["kind"]),
            load_file(folder / FITTED_TENSORS),
        )
        encoder.take_calibration(Calibration(**settings["calibration"]), settings["fitted_on"])
        if quick := settings.get("quick_text_tower"):
            name = str(folder / quick["model"]) if quick["model"].startswith("./") else quick["model"]
            weights = tensors.pop("quick_text_map")
            encoder.quick_text_tower = QuickTextTower(SentenceEncoder(name, hub), weights, quick["held_out_cosine"])
        encoder.moments = Moments(**tensors) if tensors else None
    return encoder


def load_encoder(name: str, hub: Hub | None = None, checkpoint: Path = Path(), kind: str | None = None) -> Encoder:
    """Return an encoder without loading its towers. A folder's name is relative to `checkpoint`."""
    if is_fitted_folder(checkpoint / name):
        return load_fitted(checkpoint / name, hub or {}, load_encoder)
    kind = kind or next(
        kind for kind, candidate in ENCODERS.items() if candidate.recognises(name, hub or {}, checkpoint)
    )
    if kind not in ENCODERS:
        raise NesError(f"The encoder {name} is of the kind {kind!r}, which this nes-hf does not know. Upgrade it.")
    return ENCODERS[kind].open(name, hub or {}, checkpoint)


def save_encoder(encoder: Encoder, checkpoint: Path, folder: str) -> str:
    """Save what is local or fitted of an encoder into `checkpoint / folder`, and return the name that finds it."""
    if encoder.fitted_on is None:
        return encoder.save(checkpoint, folder)
    save_fitted(encoder, checkpoint / folder)
    return folder


def save_vocabulary(vocabulary: Vocabulary, folder: Path) -> None:
    """Write terms.json, and terms.safetensors with the name of each row."""
    write_json(folder / "terms.json", vocabulary.terms.forms)
    save_file(
        {"vectors": vocabulary.vectors.half()}, folder / "terms.safetensors", {"names": json.dumps(vocabulary.names)}
    )


def _row_names(names: list[str], sealed: list[str], fits: Callable[[list[str]], bool]) -> list[str]:
    """For vectors saved without names. The datastore's sealed list usually starts with the same terms."""
    same_terms = set(names) == set(sealed)
    if names == sealed or not (same_terms or names in (sorted(names), sorted(names, key=str.casefold))):
        return names
    return next(filter(fits, [sealed, names] if same_terms else [names]), [])


def load_vocabulary(folder: Path, templates: Sequence[str], embed_texts: EmbedTexts, sealed: TermList) -> Vocabulary:
    """Read a checkpoint's terms in the order of their vectors. `sealed` is its datastore's term list."""
    forms = read_json(folder / "terms.json")
    with safe_open(folder / "terms.safetensors", "pt") as file:
        vectors, stored_names = file.get_tensor("vectors").float(), (file.metadata() or {}).get("names")

    def fits(names: list[str]) -> bool:
        rows = torch.arange(0, len(names), len(names) // 32 + 1)
        sample = Vocabulary(TermList({names[row]: [] for row in rows}), templates, embed_texts).vectors
        cosines = sample @ vectors.T
        return bool((cosines[torch.arange(len(rows)), rows] >= cosines.amax(1) - 1e-3).float().mean() > 0.9)

    names = json.loads(stored_names) if stored_names else []
    if not stored_names and len(forms) == len(vectors):
        names = _row_names(list(forms), list(sealed.forms)[: len(forms)], fits)
    if set(names) != set(forms) or len(names) != len(vectors):
        raise NesError(
            f"{folder / 'terms.json'} does not match terms.safetensors: its terms were changed or reordered. "
            "Restore it; `nes-hf index --terms` adds terms."
        )
    return Vocabulary(TermList({name: forms[name] for name in names}), templates, embed_texts, vectors)


def earlier_encoder(encoders: dict[str, dict[str, str]]) -> str | None:
    """Return the name of an earlier starter's encoder if a record of encoders has it, and otherwise None."""
    return EARLIER_ENCODERS.get(encoders["feature"]["fingerprint"])


def embed_corpus(encoder: Encoder, texts: Sequence[str]) -> torch.Tensor:
    """Return the texts' vectors, through the quick text tower if they are many."""
    quick = encoder.quick_tower_for(len(texts))
    return quick.embed_texts(texts, encoder.device) if quick else encoder.embed_texts(texts)


def embed_again(
    store: Datastore,
    encoder: Encoder,
    retrieval_encoder: Encoder,
    record: dict[str, dict[str, str]],
    embed: EmbedCorpus,
) -> Datastore:
    """Return a datastore of the same captions and terms for other encoders, whose `record` it takes."""
    logger.warning(
        "The datastore was made with an earlier starter's encoder, so its %d captions are embedded again. Its folder "
        "is unchanged; `nes-hf index --captions FOLDER/captions.jsonl --output NEW` saves one for this model.",
        len(store),
    )
    captions = [entry.caption for entry in store.entries()]
    features = None if retrieval_encoder is encoder else embed(encoder, captions)
    return Datastore(store.lines, build_index(embed(retrieval_encoder, captions)), features, store.terms, record)


def load_encoders(folder: Path, config: NesConfig, hub: Hub) -> tuple[Encoder, Encoder]:
    """Return a checkpoint's feature encoder and its retrieval encoder, which may be the same object."""
    names, kinds = filter(None, (config.encoder, config.retrieval_encoder)), config.encoder_kinds or {}
    encoders = [load_encoder(name, hub, folder, kinds.get(name)) for name in names]
    for encoder in encoders:
        if encoder.kind == "open_clip" and encoder.fitted_on is None:  # the figures that it was trained with
            encoder.calibration, encoder.is_calibrated = CLIP, True
    return encoders[0], encoders[-1]


def encoder_record(encoder: Encoder, retrieval_encoder: Encoder) -> dict[str, dict[str, str]]:
    """Return the names and fingerprints that stored embeddings note of their encoders."""
    roles = {"retrieval": retrieval_encoder, "feature": encoder}
    return {
        role: {"name": source.name.rpartition("/")[2], "fingerprint": source.fingerprint}
        for role, source in roles.items()
    }


def fetch_checkpoint(name: str | os.PathLike, hub: Hub, **where: Any) -> Path:
    """Return the folder of a whole, undamaged checkpoint. `where` is a revision and a subfolder."""
    folder = Path(name, where.get("subfolder") or "")
    remote = not Path(name).is_dir()
    with loading(f"the model {name}"):
        if remote:
            folder = Path(cached_file(name, MANIFEST, **hub, **where)).parent
        else:
            mend_if_torn(folder)
        manifest = read_manifest(folder, "checkpoint")
        if remote:
            snapshot = (folder / MANIFEST).parents[len(Path(where.get("subfolder") or "").parts)]
            for file_name in [*manifest["files"], *manifest["editable"]]:  # all from the manifest's own commit
                cached_file(name, file_name, **hub, **(where | {"revision": snapshot.name}))
    verify_files(folder, manifest)
    return folder


def checkpoint_file_names() -> list[str]:
    """Return the files that saving a checkpoint may write, those of local towers aside."""
    names = "config generation_config history manifest processor_config terms tokenizer tokenizer_config"
    names += " datastore/manifest datastore/terms encoder/aligned encoder/fitted encoder/open_clip_config"
    others = ["model.safetensors", "terms.safetensors", "datastore/captions.jsonl", "datastore/index.faiss"]
    others += ["datastore/hubness.safetensors", KINDS_FILE, f"{FOLDER}/{RECORD}", f"{FOLDER}/{TENSORS}"]
    others += [*LEXICON_FILES, LANGUAGE_FILE]
    return [*(f"{name}.json" for name in names.split()), *others, *(path.name for path in _source_files())]


def _source_files() -> list[Path]:
    return sorted(Path(__file__).parent.glob("[!_]*.py"))


def read_card(folder: Path) -> str | None:
    """Return a folder's model card, without any token in it, or None if it has none."""
    path = folder / "README.md"
    return card_without_secrets(path.read_text("utf-8", "surrogateescape")) if path.is_file() else None


def seal_draft(draft: Path) -> None:
    """Give a finished checkpoint its manifest, and keep git from changing the files that this seals."""
    files = files_under(draft)
    editable = [path for path in files if path.parent == draft and path.suffix == ".json"]
    sealed = [
        path for path in files if path not in editable and not (path.parent == draft and path.suffix in (".py", ".md"))
    ]
    write_manifest(draft, "checkpoint", sealed, editable=[path.name for path in editable])
    # Subfolders get their own, since a clone of a Hub repository keeps the one at its top.
    for folder in (draft, *filter(Path.is_dir, draft.iterdir())):
        (folder / ATTRIBUTES).write_text(NO_CONVERSION)


@dataclass
class Parts:
    """Everything in a checkpoint that does not train."""

    encoder: Encoder
    retrieval_encoder: Encoder  # the same object when one encoder does both
    tokenizer: PreTrainedTokenizerBase
    memory: Memory
    card: str | None = None
    history: dict[str, Any] = field(default_factory=dict)  # how it was trained and what it scored, for its card

    def __post_init__(self) -> None:
        self.tokenizer.pad_token = self.tokenizer.eos_token  # pipelines refuse to batch without one
        views = {"pixel_values": asdict(self.encoder.view)}
        if self.retrieval_encoder.view != self.encoder.view:
            views["retrieval_pixel_values"] = asdict(self.retrieval_encoder.view)
        self.processor = NesProcessor(self.tokenizer, views)

    @property
    def encoder_record(self) -> dict[str, dict[str, str]]:
        """The names and fingerprints of its encoders."""
        return encoder_record(self.encoder, self.retrieval_encoder)

    def check_encoders(
        self, encoders: dict[str, dict[str, str]], what: str = "The datastore", command: str = "nes-hf index"
    ) -> None:
        """Refuse stored embeddings that other encoders made."""
        earlier = earlier_encoder(encoders)
        accepted = {"retrieval": self.retrieval_encoder.fingerprints, "feature": self.encoder.fingerprints}
        for role, ours in self.encoder_record.items():
            if (other := encoders[role])["fingerprint"] not in (ours["fingerprint"], *accepted[role]):
                raise NesError(
                    f"{what} was made with another {role} encoder: {other['name']} ({other['fingerprint'][:8]}), "
                    f"where this model has {ours['name']} ({ours['fingerprint'][:8]}). Rebuild it with `{command}`."
                    + (f" Or train a new model on it with --encoder {earlier}." if earlier else "")
                )

    def use_datastore(self, datastore: Datastore, embed: EmbedCorpus = embed_corpus) -> None:
        """Take a datastore that was made with these encoders. `embed` renews one of an earlier starter's."""
        if earlier_encoder(datastore.encoders) not in (None, earlier_encoder(self.encoder_record)):
            datastore = embed_again(datastore, self.encoder, self.retrieval_encoder, self.encoder_record, embed)
        self.check_encoders(datastore.encoders)
        self.memory, datastore.encoders = replace(self.memory, datastore=datastore), self.encoder_record

    @classmethod
    def load(cls, folder: Path, config: NesConfig, hub: Hub) -> "Parts":
        """Read the parts from a checkpoint's folder."""
        encoder, retrieval = load_encoders(folder, config, hub)
        datastore = Datastore.load(folder / "datastore", verify=False)  # the checkpoint's manifest covers it
        with loading(f"the checkpoint {folder}"):
            vocabulary = load_vocabulary(folder, config.entity_templates, encoder.embed_texts, datastore.terms)
            files = read_json(folder / MANIFEST)["files"]
            lessons = Lessons.load(folder / FOLDER, vocabulary) if f"{FOLDER}/{RECORD}" in files else None
            kinds = ImageKinds.load(folder) if KINDS_FILE in files else None
            lexicon = Lexicon.load(folder) if LEXICON_FILES[0] in files else None
            language = ENGLISH if config.language == ENGLISH.code else Language.load(folder)
            memory = Memory(config, encoder, vocabulary, datastore, lessons, kinds, lexicon, language)
            parts = cls(encoder, retrieval, GPT2Tokenizer.from_pretrained(folder), memory)
            if parts.tokenizer.eos_token_id != (config.decoder_config or {}).get(
                "eos_token_id", parts.tokenizer.eos_token_id
            ):
                raise NesError(f"{folder / 'tokenizer.json'} is damaged, or is another model's. Copy it again.")
            parts.use_datastore(datastore)
            parts.card, parts.history = (
                read_card(folder),
                history_without_secrets(read_json(folder / "history.json"), folder),
            )
        return parts

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the parts and the code, and return the entries of config.json that find them again."""
        memory = self.memory
        memory.captions.save(folder / "datastore")
        self.processor.save_pretrained(folder)
        save_vocabulary(memory.vocabulary, folder)
        write_json(folder / "history.json", self.history)
        if memory.lessons:
            memory.lessons.save(folder / FOLDER)
        if memory.lexicon:
            memory.lexicon.save(folder)
        if memory.image_kinds:
            memory.image_kinds.save(folder)
        if not memory.language.is_english:
            memory.language.save(folder)
        if self.card:
            (folder / "README.md").write_text(self.card, "utf-8", "surrogateescape")
        for source in _source_files():
            shutil.copyfile(source, folder / source.name)
        encoders = {"encoder": self.encoder, "retrieval_encoder": self.retrieval_encoder}
        if self.retrieval_encoder is self.encoder:
            del encoders["retrieval_encoder"]
        names = {role: save_encoder(encoder, folder, role) for role, encoder in encoders.items()}
        kinds = {names[role]: encoder.kind for role, encoder in encoders.items()}
        return REMOTE_CODE | {"retrieval_encoder": None, **names, "encoder_kinds": kinds}
