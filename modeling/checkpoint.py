"""A model with its frozen parts: reaching them, and loading and saving the whole."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import torch
from huggingface_hub import CommitInfo
from transformers import GPT2LMHeadModel, PreTrainedModel, PreTrainedTokenizerBase

from .choosing import Chooser
from .configuration_nes import NesConfig
from .constraints import Spellings
from .datastore import Datastore
from .decoder import Guide, token_rarity
from .detection import Detector
from .encoders import Calibration, Encoder
from .entities import Reading, Vocabulary
from .errors import NesError, loading
from .hub import Hub, split_revision, upload_repository
from .lessons import count_sentences
from .migration import EmbedCorpus, embed_corpus
from .ngrams import Rarity, count_ngrams
from .objects import OBJECT_NAMES
from .parts import HUB_OPTIONS, Parts, fetch_checkpoint, seal_draft
from .processing_nes import NesProcessor, tidy
from .saving import saving_into
from .storage import read_json, write_json
from .terms import TermList, words_of

logger = logging.getLogger(__name__)

_PUSH_OPTIONS = ("push_to_hub", "repo_id", "token", "private", "revision", "create_pr", "commit_message")


class NesPreTrainedModel(PreTrainedModel):
    """A model with its frozen parts, which load and save with it."""

    config_class = NesConfig
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    config: NesConfig
    decoder: GPT2LMHeadModel
    parts: Parts
    hub: Hub = {}

    def use_datastore(self, datastore: Datastore | str | os.PathLike, embed: EmbedCorpus = embed_corpus) -> None:
        """Retrieve from other captions, without training."""
        store = Datastore.load(Path(datastore)) if isinstance(datastore, str | os.PathLike) else datastore
        before = self.parts.datastore
        self.parts.use_datastore(store, embed)
        if before and (before.lines != store.lines or (before.hubness is None) != (store.hubness is None)):
            self.outdate_calibration("with another datastore")
        for name in ("nouns", "rarity", "_token_rarity"):
            self.__dict__.pop(name, None)

    def outdate_calibration(self, reason: str) -> None:
        """Note in the config that confidence was calibrated under other conditions, which `reason` names."""
        if self.config.confidence:
            self.config.confidence = self.config.confidence | {"outdated": reason}

    def warn_of_calibration(self) -> None:
        """Say, once, if the model's confidence is not the chance that it is meant to be."""
        if vars(self).get("_has_warned"):
            return
        if reason := (self.config.confidence or {}).get("outdated"):
            logger.warning("Confidence was calibrated %s, and may not hold. `nes-hf calibrate` fits it again.", reason)
        if has_sentences := bool(self.parts.lessons and self.parts.lessons.sentences):
            logger.warning("The confidence of a taught sentence is not calibrated: it only ranks such captions.")
        self._has_warned = bool(reason) or has_sentences

    @property
    def encoder(self) -> Encoder:
        """The feature encoder, on the model's device."""
        return self.parts.encoder.place(self.device, self.config.encoder_precision).merging(self.config.merged_tokens)

    @property
    def retrieval_encoder(self) -> Encoder:
        """The retrieval encoder, on the model's device."""
        if self.parts.retrieval_encoder is self.parts.encoder:
            return self.encoder
        return self.parts.retrieval_encoder.place(self.device, self.config.encoder_precision)

    @property
    def datastore(self) -> Datastore:
        """The captions that it retrieves from."""
        if self.parts.datastore is None:
            raise NesError("The model has no datastore yet. Call use_datastore.")
        return self.parts.datastore

    @property
    def vocabulary(self) -> Vocabulary:
        """Its terms, with their embeddings."""
        return self.parts.vocabulary

    @property
    def processor(self) -> NesProcessor:
        """Its processor."""
        return self.parts.processor

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """The decoder's tokenizer."""
        return self.parts.tokenizer

    @property
    def calibration(self) -> Calibration:
        """The encoder's calibration, under any thresholds that the config sets."""
        overrides = {name: getattr(self.config, name) for name in ("entity_threshold", "synonym_threshold")}
        return replace(
            self.parts.encoder.calibration, **{name: value for name, value in overrides.items() if value is not None}
        )

    @cached_property
    def nouns(self) -> TermList:
        """Every noun that the model can recognise in a caption."""
        return self.vocabulary.terms | self.datastore.terms | OBJECT_NAMES

    @cached_property
    def rarity(self) -> Rarity:
        """How rare each n-gram is in the datastore."""
        return Rarity(count_ngrams(words_of(entry.caption)) for entry in self.datastore.entries(5000))

    @cached_property
    def _token_rarity(self) -> torch.Tensor:
        sample = self.processor.encode([tidy(entry.caption) for entry in self.datastore.entries(5000)])
        return token_rarity(sample, self.decoder.config.vocab_size)

    def guide(self, readings: Sequence[Reading]) -> Guide | None:
        """Return what steers the decoder for these readings, or None if the settings ask for nothing."""
        config, end = self.config, self.tokenizer.eos_token_id
        if not (config.guidance_weight or config.repeat_penalty):
            return None
        texts = list({entry.caption for reading in readings for entry in reading.retrieved})
        tokens = dict(zip(texts, self.processor.encode(list(map(tidy, texts))) if texts else [], strict=True))
        retrieved = [[tokens[entry.caption] for entry in reading.retrieved] for reading in readings]
        return Guide(retrieved, self._token_rarity.to(self.device), end, config.guidance_weight, config.repeat_penalty)

    @property
    def chooser(self) -> Chooser:
        """The parts that judge candidate captions."""
        return Chooser(self.nouns, self.vocabulary, self.config, self.calibration.temperature)

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.tokenizer)

    @property
    def detector(self) -> Detector:
        """The detector that the config names, loaded on first use."""
        config = self.config
        thresholds = (config.found_threshold, config.denied_threshold)
        wanted = (config.detector, self.device, config.encoder_precision, config.detector_size, thresholds)
        if getattr(self, "_detector", (None,))[0] != wanted:
            self._detector = (wanted, Detector(*wanted, self.hub))
        return self._detector[1]

    def min_side(self, verify: bool = False) -> int:
        """Return the shortest side at which a large photo may be decoded."""
        return max(self.processor.min_side, self.config.detector_size if verify else 0)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, *args: Any, **kwargs: Any) -> Self:
        """Load a whole checkpoint from a folder or the Hub, after checking its files."""
        hub = {name: kwargs[name] for name in HUB_OPTIONS if kwargs.get(name) is not None}
        where = {name: kwargs.pop(name, None) or default for name, default in (("revision", None), ("subfolder", ""))}
        folder = fetch_checkpoint(pretrained_model_name_or_path, hub, **where)
        with loading(f"the checkpoint {pretrained_model_name_or_path}"):
            loaded = super().from_pretrained(folder, *args, **kwargs | {"use_safetensors": True})
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.hub, model.parts = hub, Parts.load(folder, model.config, hub)
        if model._borrowed_weights():
            repository, options = split_revision(model.config.decoder, hub)
            with loading(f"the decoder {repository}"):
                base = GPT2LMHeadModel.from_pretrained(repository, **options).state_dict()
            model.decoder.load_state_dict({name: base[name] for name in model._borrowed_weights()}, strict=False)
        model.freeze()
        return cast(Self, loaded)

    def _borrowed_weights(self) -> list[str]:
        """The decoder's weights that a checkpoint with an adapter leaves on the Hub."""
        if not self.config.lora_rank or not self.config.decoder:
            return []
        trained = ("adapter_", "wte", "lm_head") if self.config.vocabulary_size else ("adapter_",)
        return [name for name in self.decoder.state_dict() if not any(part in name for part in trained)]

    def save_pretrained(
        self, save_directory: str | os.PathLike, is_main_process: bool = True, half: bool = False, **kwargs: Any
    ) -> None:
        """Save a complete Hub repository. `half` stores the weights in float16; they load as they were."""
        if not is_main_process:
            return
        folder, borrowed = Path(save_directory), {f"decoder.{name}" for name in self._borrowed_weights()}
        state = kwargs.pop("state_dict", None) or self.state_dict()
        # The output layer is the token embedding, and is tied to it again on loading.
        state = {name: value for name, value in state.items() if name not in borrowed and "lm_head" not in name}
        state = {name: value.half() if half else value for name, value in state.items()}
        push = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        with saving_into(folder) as draft:
            super().save_pretrained(draft, state_dict=state, **kwargs)
            write_json(draft / "config.json", read_json(draft / "config.json") | self.parts.save(draft))
            seal_draft(draft)
        if push.pop("push_to_hub", False):
            self.push_to_hub(push.pop("repo_id", folder.name), **push)

    def _readable_contents(self) -> str:
        """What a reader of the checkpoint gets, with the number of each kind of text."""
        texts = [f"{len(self.datastore):,} datastore captions"]
        if lessons := self.parts.lessons:
            names = {name[0] for lesson in lessons.given for name in lesson.names}
            texts += [f"{len(names):,} taught names", f"{len(count_sentences(lessons.given)):,} taught sentences"]
        return f"the weights, the term list, the training settings and, in plain text, {', '.join(texts)}"

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, token: str | bool | None = None, **commit: Any
    ) -> CommitInfo:
        """Upload the whole checkpoint in one commit, to a private repository unless `private` is False."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            contents = self._readable_contents()
            return upload_repository(Path(folder), contents, repo_id, private is not False, token, **commit)
