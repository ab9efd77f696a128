"""The settings of a run. Each field is also a flag."""

import difflib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from nes_hf.data.captions import Source
from nes_hf.data.recipes import read_recipe, read_yaml, with_switches
from nes_hf.hub.publishing import privacy_choice
from nes_hf.modeling.configuration_nes import SETTING_TYPES, STRUCTURE, NesConfig
from nes_hf.modeling.datastore import INDEX_KINDS
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.hub import without_secrets
from nes_hf.parsing.language_tags import is_english, language_tag, reads_only_english


def mixed_precision_flags(device: torch.device, precision: str) -> dict[str, bool]:
    """Return the Trainer's `bf16` and `fp16`. MPS gets mixed precision only on request."""
    dtype = torch.float32 if device.type == "mps" and precision == "auto" else choose_dtype(device, precision)
    return {"bf16": dtype == torch.bfloat16, "fp16": dtype == torch.float16}


def setting(default: Any, help: str, choices: tuple[str, ...] | None = None) -> Any:
    """Return a dataclass field that is also a flag."""
    return field(default=default, metadata={"help": help} | ({"choices": choices} if choices else {}))


@dataclass
class NesArguments(TrainingArguments):
    """The Trainer's arguments, with those of our data, noise and losses."""

    model: str | None = setting(None, "A checkpoint to continue from, with its encoders; or `starter`.")
    domain_only: bool = setting(False, "Let the starter forget everyday photos: these captions replace its datastore.")
    overwrite: bool = setting(False, "Replace an earlier run in the output folder.")
    public: bool = setting(False, "With --push-to-hub, let anyone read the model and its captions.")
    precision: str = setting("auto", "Mixed precision.", ("auto", "float32", "bfloat16", "float16"))
    generation: dict | str | None = field(default=None, metadata={"help": "Generation arguments to store, as JSON."})

    captions: str | None = setting(None, "A caption file, a Hub dataset id, or a folder from `nes-hf synthesize`.")
    column: str | None = setting(None, "The column that holds the captions.")
    encoding: str = setting("utf-8", "The caption file's encoding.")
    split: str | None = setting(None, "The split to read, where the source has several.")
    streaming: bool = setting(False, "Read the captions a chunk at a time. Needs --max-steps.")
    stream_chunk: int = setting(16_384, "Captions that a stream holds and shuffles at a time.")
    datastore: str | None = setting(None, "Retrieve from this datastore, not from the training captions.")
    datastore_size: int = setting(200_000, "A stream's datastore holds its first so many captions.")
    index: str = setting("auto", "The datastore's index.", INDEX_KINDS)
    terms: str | None = setting(None, "Entities in place of spaCy's: one a line, with its synonyms after commas.")
    fresh_terms: bool = setting(False, "With --model, add the nouns that spaCy finds in the captions.")
    spacy_model: str | None = setting(None, "A spaCy pipeline's name or folder; by default the language's own.")
    tidy_captions: bool = setting(True, "Give each caption one capital and one full stop.")
    max_caption_tokens: int = setting(96, "Longer captions are counted and left out.")
    overlong_share: float = setting(0.1, "Refuse to train if more than this share of the captions is too long.")
    least_steps: int = setting(0, "Read few captions more often, until so many steps or 20 epochs are done.")

    noise: str = setting("gaussian", "The shape of the noise.", ("gaussian", "corpus", "estimated"))
    input_noise: float = setting(1.0, "Noise on the input, as a multiple of the encoder's own level.")
    query_noise: float = setting(1.0, "Noise on the retrieval query, likewise.")
    inherit_noise: bool = setting(
        False, "With a --model that projects photos, take the noise that it was trained with."
    )
    sibling_share: float = setting(0.0, "The share of captions whose input is the other captions of their image.")
    entity_dropout: float = setting(0.4, "The chance that an entity is left out of the prompt.")
    misleading_share: float = setting(0.0, "The share of captions for which a third of those retrieved are another's.")
    exclude_same_image: bool = setting(True, "A caption does not retrieve other captions of its image.")

    images: str | None = setting(None, "The captions' own photos, for supervised training.")
    held_out_heads: str | None = setting(None, "The aligned encoder's folder, if it was fitted on these photos.")
    synthetic: str | None = setting(None, "A folder from `nes-hf synthesize`, for some or all of the captions.")
    image_retrieval: bool = setting(True, "Retrieve with a caption's image.")
    fusion: str = setting("forward", "Table 7 of the NES paper.", ("forward", "reverse", "fixed", "image", "text"))
    fusion_weight: float = setting(0.5, "The image's weight in `fixed` fusion.")
    score_threshold: float = setting(0.6, "Images with a lower CLIPScore are not used.")
    drop_filtered: bool = setting(False, "Leave out captions whose image is filtered, as the paper does.")

    eval_captions: str | None = setting(None, "Captions of validation photos.")
    eval_images: str | None = setting(None, "The folder of those photos.")

    counterfactuals: str | None = setting(None, "Stage two: a folder from `nes-hf counterfactuals`.")
    eval_counterfactuals: str | None = setting(None, "Another such folder, for the validation loss.")
    loss: str = setting("nde", "The regulariser of stage two.", ("te", "nde", "objl", "objmlm"))
    alpha: float = setting(0.99, "The weight of the likelihood; the regulariser gets the rest.")
    patience: int = setting(0, "Stop after so many validations without a gain; 0 never stops.")
    instruction: str | None = setting(None, "For a chat-style captioner, what it is asked.")
    peft_rank: int = setting(0, "For a transformers captioner, train a LoRA adapter of this rank.")

    @property
    def source(self) -> Source:
        """The training captions."""
        return Source(str(self.captions), self.column, self.encoding, self.split)

    @property
    def n_gpu(self) -> int:
        """One GPU at most: more take more processes, not DataParallel."""
        return min(super().n_gpu, 1)

    @property
    def repository(self) -> str:
        """The Hub repository for `push_to_hub`."""
        return self.hub_model_id or Path(self.output_dir).resolve().name

    @property
    def uploads_privately(self) -> bool:
        """Whether that repository must be private."""
        return privacy_choice(self.hub_private_repo, self.public)

    @property
    def is_main_process(self) -> bool:
        """Whether this is the first process of the first machine."""
        return self.process_index == 0

    @property
    def step_size(self) -> int:
        """Examples in one optimiser step, over all processes."""
        return self.per_device_train_batch_size * self.gradient_accumulation_steps * self.world_size

    def check_overlong(self, left_out: int, total: int) -> None:
        """Refuse to train on a small remainder of the captions."""
        if left_out > self.overlong_share * total:
            raise NesError(
                f"{left_out} of {total} captions are over {self.max_caption_tokens} tokens, and would be left out. "
                "Raise --max-caption-tokens, or raise --overlong-share to train without them."
            )

    def to_dict(self) -> dict[str, Any]:
        """Return the arguments as trackers such as TensorBoard record them, with no login in an address."""
        arguments = super().to_dict()
        return arguments | without_secrets(arguments)


_TYPES = {setting.name: setting.type for setting in fields(NesArguments)} | SETTING_TYPES
# A recipe may quote these. Its "no" must not count as a text that is not empty, nor its "10" stay text.
SWITCHES = {name for name, kind in _TYPES.items() if kind in (bool, bool | None)}
NUMBERS = {name for name, kind in _TYPES.items() if kind in (int, float, int | None, float | None)}


# What a decoder that already knows the language takes, in place of the settings of a new one.
PRETRAINED = {"decoder_width": None, "decoder_layers": None, "vocabulary_size": None, "learning_rate": 2e-4}


def _own_tag(typed: object) -> str:
    return "en" if is_english(tag := language_tag(typed)) else tag


def _for_other_language(recipe: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A recipe without what in it is for English alone."""
    usual = read_recipe("language")
    if english := [flags[role] for role in ("encoder", "retrieval_encoder") if reads_only_english(flags.get(role))]:
        raise NesError(f"The encoder {english[0]} reads only English. Leave it out, or give one such as SigLIP 2.")
    if reads_only_english(recipe.get("encoder", NesConfig.encoder)):
        recipe = recipe | {"encoder": usual["encoder"], "retrieval_encoder": None}
    if flags.get("decoder", recipe.get("decoder")) not in (None, usual["decoder"], NesConfig.decoder):
        recipe = recipe | {name: value for name, value in PRETRAINED.items() if recipe.get(name) == usual[name]}
    return {"entity_templates": ["{}"]} | recipe  # within English words, an encoder reads "Hut" and "Boot" as English


def merge_settings(recipe: str | Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags over the recipe, which by default is the paper's or the one for what the flags ask."""
    flags = {name: str(value) if isinstance(value, Path) else value for name, value in flags.items()}
    if "language" in flags:
        flags["language"] = _own_tag(flags["language"])
    new = "paper" if flags.get("language", "en") == "en" else "language"
    settings = read_recipe(
        recipe or ("stage_two" if flags.get("counterfactuals") else "adapt" if flags.get("model") else new)
    )
    if "language" in settings:
        settings["language"] = _own_tag(settings["language"])
    if (settings | flags).get("language", "en") != "en" and not flags.get("model", settings.get("model")):
        settings = _for_other_language(settings, flags)
    if "num_train_epochs" in flags:
        settings.pop("least_steps", None)
    if flags.get("model", settings.get("model")):
        settings = {name: value for name, value in settings.items() if name not in STRUCTURE}
    elif "encoder" in flags or ("encoder" in settings and "retrieval_encoder" not in settings):
        settings["retrieval_encoder"] = None
    if flags.keys() & {"input_noise", "query_noise"}:
        settings.pop("inherit_noise", None)
    settings |= flags
    numbers = {name: read_yaml(value) for name, value in settings.items() if name in NUMBERS and isinstance(value, str)}
    return with_switches(settings | numbers, SWITCHES)


def split_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], NesArguments]:
    """Check the settings, and return the model's and the run's apart."""
    known = {known_field.name: known_field for known_field in fields(NesArguments) if known_field.init}
    for name, value in settings.items():
        if name not in known and name not in SETTING_TYPES:
            near = difflib.get_close_matches(name, [*known, *SETTING_TYPES], n=1)
            raise NesError(f"Unknown setting {name!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
        if name in NesArguments.__annotations__ and value not in known[name].metadata.get("choices", [value]):
            raise NesError(f"Unknown {name} {value!r}. Choose from: {', '.join(known[name].metadata['choices'])}.")
    if not settings.get("output_dir"):
        raise NesError("Name the folder for the checkpoint with --output-dir.")
    if bool(settings.get("captions")) == bool(settings.get("counterfactuals")):
        raise NesError("Give either --captions or, for stage two, --counterfactuals.")

    run = {name: value for name, value in settings.items() if name in known}
    device = choose_device("cpu" if run.get("use_cpu") else "auto")
    defaults: dict[str, Any] = {"use_cpu": device.type == "cpu", "report_to": [], "logging_steps": 50}
    if not run.keys() & {"bf16", "fp16"}:
        defaults |= mixed_precision_flags(device, run.get("precision", "auto"))
    if "save_steps" not in run:
        defaults["save_total_limit"] = 2
    if run.get("eval_captions") or run.get("eval_counterfactuals"):
        defaults |= {"eval_strategy": "steps", "eval_steps": 0.1}
    if run.get("patience"):
        defaults |= {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
        defaults |= {"save_steps": run.get("eval_steps", 0.1)}
    # The batches find their own place again on resuming, so the Trainer must skip none.
    run |= {"ignore_data_skip": True, "ddp_find_unused_parameters": False}
    with loading("the training settings"):
        arguments = NesArguments(**defaults | run)
        shares = ("alpha", "entity_dropout", "sibling_share", "misleading_share", "overlong_share")
        if not all(0 <= getattr(arguments, name) <= 1 for name in shares):
            raise NesError(f"{', '.join(shares)} lie between 0 and 1.")
        if min(arguments.step_size, arguments.stream_chunk, arguments.datastore_size) < 1:
            raise NesError("The batch size, stream_chunk and datastore_size must be 1 or more.")
    return {name: value for name, value in settings.items() if name not in known}, arguments
