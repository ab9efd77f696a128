"""Negative Entity Suppression: encode, recall, sort entities, map to a prefix, suppress, write, judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin
from transformers.utils import ModelOutput

from .checkpoint import NesPreTrainedModel
from .configuration_nes import NesConfig
from .decoder import build_decoder, caption_states, pad_tokens, summed_loss
from .detection import Verdicts
from .errors import NesError
from .features import PhotoFeatures, encode, features_of
from .judge import Description
from .memory import Recollection
from .photos import PhotoSource, load_photo
from .pipeline_nes import NesPipeline  # noqa: F401  (transformers fetches only the files that this one imports)
from .prefix import Fusion, Mapper, Suppression
from .processing_nes import as_list
from .storage import check_version
from .writer import Draft, Options, Writer


@dataclass
class NesOutput(ModelOutput):
    """What `forward` returns."""

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None  # [:, j] predicts caption token j; left out when there are labels
    suppressed_share: torch.Tensor | None = None


class NesModel(NesPreTrainedModel, GenerationMixin):
    """The captioner: the weights of its writer, and the way from a photo to its description."""

    main_input_name = "pixel_values"
    input_modalities = ("image",)

    def __init__(self, config: NesConfig) -> None:
        super().__init__(config)
        check_version(config.format_version, "The checkpoint")
        config.check()
        self.decoder = build_decoder(config)
        self.fusion = Fusion(config)
        self.mapper = Mapper(config, self.decoder.config.n_embd)
        self.suppression = Suppression(config, self.decoder.config.n_embd)
        if config.lora_rank:
            self._keys_to_ignore_on_load_missing = [r"^decoder\.(?!.*adapter_)"]
        self.post_init()
        end = self.decoder.config.eos_token_id
        self.generation_config = GenerationConfig(
            num_beams=5, max_new_tokens=40, use_cache=True, bos_token_id=end, eos_token_id=end, pad_token_id=end
        )
        self.freeze()

    def freeze(self) -> None:
        """Train only what the settings use: an idle weight would stall training on several processes."""
        for name, weight in self.decoder.named_parameters():
            weight.requires_grad_(not self.config.lora_rank or "adapter_" in name)
        for module in (self.fusion.project_retrieved, self.fusion.attention):
            module.requires_grad_(self.config.fused_captions > 0)
        self.suppression.requires_grad_(self.config.suppresses)

    def encode(
        self, pixel_values: torch.Tensor, retrieval_pixel_values: torch.Tensor | None = None
    ) -> list[PhotoFeatures]:
        """Return each photo's features, with its regions if they will be judged."""
        encoder, other = self.encoder, self.retrieval_encoder
        pixels = pixel_values if retrieval_pixel_values is None else retrieval_pixel_values
        queries = [None] * len(pixels) if other is encoder else encode(other, pixels, False)
        pairs = zip(encode(encoder, pixel_values, self.memory.is_judged), queries, strict=True)
        return [features_of(own, query, encoder, self.config.blank_range) for own, query in pairs]

    def map_to_prefix(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Equations 2 and 3: fuse each embedding with its retrieved captions, and map that to the prefix."""
        vectors = {name: value.to(self.device, self.dtype) for name, value in inputs.items() if "features" in name}
        return self.mapper(self.fusion(vectors["features"], vectors.get("retrieved_features")))

    def suppress(self, prefix: torch.Tensor, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Equations 7 and 8: return the prefix weakened where it matches rejected entities, and the share weakened."""
        if "rejected_features" not in inputs:
            return prefix, prefix.new_zeros(len(prefix))
        return self.suppression(prefix, inputs["rejected_features"].to(self.device, self.dtype), self.config)

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        retrieval_pixel_values: torch.Tensor | None = None,
        num_items_in_batch: torch.Tensor | float | None = None,
        **inputs: Any,
    ) -> NesOutput:
        """Return the loss on the caption's tokens, or their logits, from photos or from `NesWriter.condition`."""
        if input_ids is None and labels is not None:
            input_ids, attention_mask = labels.clamp(min=0), labels >= 0
        if input_ids is None or (pixel_values is None and "features" not in inputs):
            raise NesError("forward needs photos and captions: processor(images=..., text=...). To caption, generate.")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if pixel_values is not None:
            inputs = self.writer.condition(self.memory.recall(self.encode(pixel_values, retrieval_pixel_values)))
        prefix = self.map_to_prefix(inputs)
        prefix, share = self.suppress(prefix, inputs)
        prompt = inputs["prompt_ids"].to(self.device), inputs["prompt_mask"].to(self.device)
        states = caption_states(self.decoder, prefix, *prompt, input_ids, mask.bool())
        if labels is None:
            return NesOutput(logits=self.decoder.lm_head(states), suppressed_share=share)
        scored = (labels >= 0) & mask.bool()
        loss = summed_loss(self.decoder.lm_head(states[scored]), labels[scored])
        count = scored.sum() if num_items_in_batch is None else num_items_in_batch
        return NesOutput(loss=loss / count, suppressed_share=share)

    def start_drafts(
        self, recalled: Sequence[Recollection], options: Options, photos: Sequence[PhotoSource] | None = None
    ) -> list[Draft]:
        """Return a draft for each photo, with its entities revised by the user's words, the detector and the judge."""
        if options.verify and not photos and recalled:
            raise NesError("Verification needs the photos themselves: pass photos=, or use caption or the pipeline.")
        if options.verify and not self.memory.language.is_english:
            raise NesError(f"A detector's labels are English, so it cannot verify captions in {self.config.language}.")
        constraints = options.constraints(self.memory.language)
        drafts = [Draft(one, constraints) for one in recalled]
        for draft, photo in zip(drafts, photos if options.verify and photos else (), strict=False):
            image = load_photo(photo, self.min_side(verify=True))
            draft.verdicts = Verdicts(self.detector, image, self.memory.nouns, constraints.required)
        for draft in drafts:
            draft.heed_corrections(self.memory.language)
            if options.verify or draft.constraints:
                draft.revise_entities(self.memory)
            self.judge.sort_names(draft)
        return drafts

    def choose(self, drafts: Sequence[Draft], options: Options) -> None:
        """Have the judge put each draft's best candidate first, unless the decoder's order is to stand."""
        self.judge.warn_of_calibration()
        for draft in drafts:
            if self.writer.writes_to_choose(options):
                self.judge.rank(draft, options.length)
            self.judge.prefer_recalled(draft)

    def report(self, drafts: Sequence[Draft], options: Options) -> list[list[Description]]:
        """Return each draft's best `num_return_sequences` candidates, with their reasons."""
        count, describe = self.writer.wanted(options), self.judge.describe
        return [[describe(draft, text, options.tags) for text in draft.candidates[:count]] for draft in drafts]

    @torch.no_grad()
    def describe(
        self,
        recalled: Sequence[Recollection],
        options: Options,
        photos: Sequence[PhotoSource] | None = None,
        writer: Writer | None = None,
    ) -> list[list[Description]]:
        """Take the steps that follow recalling, and return each photo's descriptions. Only `verify` needs `photos`."""
        drafts = self.start_drafts(recalled, options, photos)
        (writer or self.writer).write(drafts, options)
        self.choose(drafts, options)
        return self.report(drafts, options)

    # What users call.

    @torch.no_grad()
    def generate(
        self, pixel_values: torch.Tensor, retrieval_pixel_values: torch.Tensor | None = None, **arguments: Any
    ) -> torch.Tensor | ModelOutput:
        """Return the captions' token ids. It takes generation arguments, `Options` by name, and `photos` to verify."""
        if "input_ids" in arguments:
            return self._continue_texts(pixel_values, retrieval_pixel_values, **arguments)
        photos, options = arguments.pop("photos", None), Options.of(**arguments)

        features = self.encode(pixel_values, retrieval_pixel_values)
        recalled = self.memory.retrieve(features)  # captions, names from the lexicon, and what was taught
        recalled = self.memory.sort_entities(recalled)  # into kept and rejected
        recalled = self.memory.close_gap(recalled)
        if self._returns_beams(options):
            return self.writer.decode(recalled, options)
        drafts = self.start_drafts(recalled, options, photos)
        self.writer.write(drafts, options)  # fuse, map to a prefix, suppress, and have GPT-2 write candidates
        self.choose(drafts, options)

        captions = [text for draft in drafts for text in draft.candidates[: self.writer.wanted(options)]]
        return pad_tokens(self.processor.encode(captions), self.tokenizer.eos_token_id)[0].to(self.device)

    def _returns_beams(self, options: Options) -> bool:
        """Whether the decoder's own output is the answer, as it is in the papers and for a streamer."""
        is_raw = options.generation.get("return_dict_in_generate") or "streamer" in options.generation
        return not options.asked and bool(is_raw or (self.config.caption_from == "decoder" and not self.memory.lessons))

    def _continue_texts(
        self,
        pixel_values: torch.Tensor,
        retrieval_pixel_values: torch.Tensor | None,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        **options: Any,
    ) -> torch.Tensor:
        """`generate` for the processor's text as opening words, which is how the stock pipeline calls it."""
        texts, rows = self.tokenizer.batch_decode(input_ids, skip_special_tokens=True), list[list[int]]()
        options.pop("return_dict_in_generate", None)
        for row, text in enumerate(texts * len(pixel_values) if len(texts) == 1 else texts):
            other = None if retrieval_pixel_values is None else retrieval_pixel_values[row : row + 1]
            rows += self.generate(pixel_values[row : row + 1], other, **options | {"prompt": text}).tolist()
        return pad_tokens(rows, self.tokenizer.eos_token_id)[0].to(self.device)

    def describe_photos(self, photos: Sequence[PhotoSource], **arguments: Any) -> list[list[Description]]:
        """Return `num_return_sequences` descriptions of each photo, under the arguments of `generate`."""
        options = Options.of(**arguments)
        photos = [load_photo(photo, self.min_side(options.verify)) for photo in photos]
        recalled = self.memory.recall(self.encode(**self.processor(photos))) if photos else []
        return self.describe(recalled, options, photos)

    def caption(self, photos: PhotoSource | Sequence[PhotoSource], **options: Any) -> list[Description]:
        """Return each photo's best caption, with its entities, their scores and the retrieved captions."""
        return [described[0] for described in self.describe_photos(as_list(photos), **options)]
