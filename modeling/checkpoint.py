"""A model with its frozen parts: reaching them, and loading and saving the whole."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

from huggingface_hub import CommitInfo
from transformers import GPT2LMHeadModel, GPT2Tokenizer, PreTrainedModel, PreTrainedTokenizerBase

from .configuration_nes import NesConfig
from .datastore import Datastore
from .detection import Detector
from .encoders import Encoder
from .errors import loading
from .hub import Hub, split_revision, upload_repository
from .judge import Judge
from .lessons import count_sentences
from .memory import Memory
from .nes_writer import NesWriter
from .parts import HUB_OPTIONS, EmbedCorpus, Parts, embed_corpus, fetch_checkpoint, seal_draft
from .processing_nes import NesProcessor
from .storage import read_json, saving_into, write_json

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
        before = self.memory.datastore
        self.parts.use_datastore(store, embed)
        if before and (before.lines != store.lines or (before.hubness is None) != (store.hubness is None)):
            self.outdate_calibration("with another datastore")

    def remember(self, **parts: Any) -> None:
        """Give the model's memory another vocabulary, other lessons or other image kinds."""
        self.parts.memory = replace(self.memory, **parts)

    def outdate_calibration(self, reason: str) -> None:
        """Note in the config that confidence was calibrated under other conditions, which `reason` names."""
        if self.config.confidence:
            self.config.confidence = self.config.confidence | {"outdated": reason}

    @property
    def memory(self) -> Memory:
        """All that it can recall for a photo."""
        return self.parts.memory

    def _on_this_memory(self) -> tuple[NesWriter, Judge]:
        if not (made := vars(self).get("_writer_and_judge")) or made[1].memory is not self.memory:
            made = self._writer_and_judge = NesWriter(self, self.memory, self.processor), Judge(self.memory)
        return made

    @property
    def writer(self) -> NesWriter:
        """What writes its candidates."""
        return self._on_this_memory()[0]

    @property
    def judge(self) -> Judge:
        """What judges its candidates, and anyone else's captions."""
        return self._on_this_memory()[1]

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
        return self.memory.captions

    @property
    def processor(self) -> NesProcessor:
        """Its processor."""
        return self.parts.processor

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """The decoder's tokenizer."""
        return self.parts.tokenizer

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
            model._borrow_weights()
        model.freeze()
        return cast(Self, loaded)

    def tie_weights(self, missing_keys: set[str] | None = None, **kwargs: Any) -> None:
        """Tie the output layer to the token embedding. A checkpoint with an adapter lacks both, and is sound."""
        super().tie_weights(None if self.config.lora_rank else missing_keys, **kwargs)

    def _borrowed_weights(self) -> list[str]:
        """The decoder's weights that a checkpoint with an adapter leaves on the Hub."""
        has_adapter = self.config.lora_rank and self.config.decoder
        return [name for name in self.decoder.state_dict() if has_adapter and "adapter_" not in name]

    def _borrow_weights(self) -> None:
        repository, options = split_revision(self.config.decoder, self.hub)
        with loading(f"the decoder {repository}"):
            base = GPT2LMHeadModel.from_pretrained(repository, **options).state_dict()
            if self.config.vocabulary_size:
                tokens = self.tokenizer.convert_ids_to_tokens(list(range(len(self.tokenizer))))
                rows = GPT2Tokenizer.from_pretrained(repository, **options).convert_tokens_to_ids(tokens)
                base |= dict.fromkeys(("transformer.wte.weight", "lm_head.weight"), base["lm_head.weight"][rows])
        self.decoder.load_state_dict({name: base[name] for name in self._borrowed_weights()}, strict=False)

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
        if lessons := self.memory.lessons:
            names = {name[0] for lesson in lessons.given for name in lesson.names}
            texts += [f"{len(names):,} taught names", f"{len(count_sentences(lessons.given)):,} taught sentences"]
        examples = f", the vectors of {len(lessons.examples.rows):,} photos" if lessons and lessons.examples else ""
        return f"the weights, the term list, the training settings{examples} and, in plain text, {', '.join(texts)}"

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, token: str | bool | None = None, **commit: Any
    ) -> CommitInfo:
        """Upload the whole checkpoint in one commit, to a private repository unless `private` is False."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            contents = self._readable_contents()
            return upload_repository(Path(folder), contents, repo_id, private is not False, token, **commit)
