"""The parts of a checkpoint beside its weights: finding, fetching, loading and saving them."""

import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from transformers import GPT2Tokenizer, PreTrainedTokenizerBase
from transformers.utils import cached_file

from .clip_encoder import CLIP
from .configuration_nes import NesConfig
from .datastore import Datastore
from .encoder_kinds import load_encoder, save_encoder
from .encoders import Encoder
from .entities import Vocabulary
from .errors import NesError, loading
from .hub import Hub, card_without_secrets, history_without_secrets
from .image_kinds import KINDS_FILE, ImageKinds
from .lessons import FOLDER, RECORD, TENSORS, Lessons
from .migration import ALIGNED_STARTER, EmbedCorpus, embed_again, embed_corpus, is_of_aligned_starter
from .processing_nes import NesProcessor
from .saving import ATTRIBUTES, NO_CONVERSION, mend_if_torn
from .storage import MANIFEST, files_under, read_json, read_manifest, verify_files, write_json, write_manifest
from .term_vectors import load_vocabulary, save_vocabulary

HUB_OPTIONS = ("token", "cache_dir", "local_files_only")
REMOTE_CODE = {
    "auto_map": {"AutoConfig": "configuration_nes.NesConfig"}
    | dict.fromkeys(("AutoModel", "AutoModelForImageTextToText"), "modeling_nes.NesModel"),
    "custom_pipelines": {"image-to-text": {"impl": "pipeline_nes.NesPipeline", "pt": ["AutoModel"]}},
}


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
    vocabulary: Vocabulary
    datastore: Datastore | None = None
    card: str | None = None
    history: dict[str, Any] = field(default_factory=dict)  # how it was trained and what it scored, for its card
    lessons: Lessons | None = None
    image_kinds: ImageKinds | None = None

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
        accepted = {"retrieval": self.retrieval_encoder.fingerprints, "feature": self.encoder.fingerprints}
        for role, ours in self.encoder_record.items():
            if (other := encoders[role])["fingerprint"] not in (ours["fingerprint"], *accepted[role]):
                raise NesError(
                    f"{what} was made with another {role} encoder: {other['name']} ({other['fingerprint'][:8]}), "
                    f"where this model has {ours['name']} ({ours['fingerprint'][:8]}). Rebuild it with `{command}`."
                    + (
                        f" Or train a new model on it with --encoder {ALIGNED_STARTER}."
                        * is_of_aligned_starter(encoders)
                    )
                )

    def use_datastore(self, datastore: Datastore, embed: EmbedCorpus = embed_corpus) -> None:
        """Take a datastore that was made with these encoders. `embed` renews one of the aligned starter's."""
        if is_of_aligned_starter(datastore.encoders) and not is_of_aligned_starter(self.encoder_record):
            datastore = embed_again(datastore, self.encoder, self.retrieval_encoder, self.encoder_record, embed)
        self.check_encoders(datastore.encoders)
        self.datastore, datastore.encoders = datastore, self.encoder_record

    @classmethod
    def load(cls, folder: Path, config: NesConfig, hub: Hub) -> "Parts":
        """Read the parts from a checkpoint's folder."""
        encoder, retrieval = load_encoders(folder, config, hub)
        datastore = Datastore.load(folder / "datastore", verify=False)  # the checkpoint's manifest covers it
        with loading(f"the checkpoint {folder}"):
            vocabulary = load_vocabulary(folder, config.entity_templates, encoder.embed_texts, datastore.terms)
            parts = cls(encoder, retrieval, GPT2Tokenizer.from_pretrained(folder), vocabulary)
            if parts.tokenizer.eos_token_id != (config.decoder_config or {}).get(
                "eos_token_id", parts.tokenizer.eos_token_id
            ):
                raise NesError(f"{folder / 'tokenizer.json'} is damaged, or is another model's. Copy it again.")
            parts.use_datastore(datastore)
            if KINDS_FILE in (files := read_json(folder / MANIFEST)["files"]):
                parts.image_kinds = ImageKinds.load(folder)
            if f"{FOLDER}/{RECORD}" in files:
                parts.lessons = Lessons.load(folder / FOLDER, vocabulary)
            parts.card, parts.history = (
                read_card(folder),
                history_without_secrets(read_json(folder / "history.json"), folder),
            )
        return parts

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the parts and the code, and return the entries of config.json that find them again."""
        if self.datastore is None:
            raise NesError("The model has no datastore, so its checkpoint could not caption.")
        self.datastore.save(folder / "datastore")
        self.processor.save_pretrained(folder)
        save_vocabulary(self.vocabulary, folder)
        write_json(folder / "history.json", self.history)
        if self.lessons:
            self.lessons.save(folder / FOLDER)
        if self.image_kinds:
            self.image_kinds.save(folder)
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
