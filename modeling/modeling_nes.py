"""Negative Entity Suppression: embed, retrieve, sort entities, map to a prefix, suppress, decode."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList
from transformers.utils import ModelOutput

from .checkpoint import NesPreTrainedModel
from .configuration_nes import NesConfig
from .constraints import Constrained, Constraints
from .decoder import build_decoder, caption_states, continue_prompts, pad_tokens, summed_loss
from .description import Description
from .detection import Verdicts
from .drafts import Draft, revise_entities, write_until_enough
from .entities import Reading, sort_entities
from .errors import NesError
from .features import Embedded
from .finishing import Finisher, check_length_name
from .hardware import onednn_matmul
from .image_kinds import are_blank
from .modality_gap import match_moments, project_onto_captions
from .photos import PhotoSource, load_photo
from .pipeline_nes import NesPipeline  # noqa: F401  (transformers fetches only the files that this one imports)
from .prefix import Fusion, Mapper, Suppression
from .processing_nes import as_list
from .selection import varied_prompts
from .storage import check_version
from .taught_captions import TaughtCaptions
from .wording import shortened

Words = Sequence[str] | str | None
CONTROLS = ("photos", "verify", "require", "forbid", "prompt", "length")


@dataclass
class NesOutput(ModelOutput):
    """What `forward` returns."""

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None  # [:, j] predicts caption token j; left out when there are labels
    suppressed_share: torch.Tensor | None = None


class NesModel(NesPreTrainedModel, GenerationMixin):
    """The captioner, with a method for each step from a photo to its description."""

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
        self.suppression.requires_grad_(self.suppresses)

    @property
    def suppresses(self) -> bool:
        """Whether the settings reject entities and suppress them."""
        return self.config.suppression != "none" and self.config.entity_source in ("similarity", "votes")

    @property
    def weighs_evidence(self) -> bool:
        """Whether it chooses among candidates or says how sure it is."""
        return self.config.caption_from == "candidates" or bool(self.config.confidence or self.parts.lessons)

    # The way through, one step a method.

    def embed(
        self, pixel_values: torch.Tensor, retrieval_pixel_values: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each photo's features and its retrieval query."""
        features = self.encoder.embed_photos(pixel_values)
        if self.retrieval_encoder is self.encoder:
            return features, features
        pixels = pixel_values if retrieval_pixel_values is None else retrieval_pixel_values
        return features, self.retrieval_encoder.embed_photos(pixels)

    def embed_with_regions(
        self, pixel_values: torch.Tensor, retrieval_pixel_values: torch.Tensor | None = None
    ) -> Embedded:
        """Return the same, with each photo's regions if the encoder has any and the evidence is wanted."""
        if not (self.weighs_evidence and self.encoder.has_regions):
            return Embedded(*self.embed(pixel_values, retrieval_pixel_values))
        embedded = Embedded.from_regions(self.encoder.project(self.encoder.encode_regions(pixel_values)))
        if self.retrieval_encoder is self.encoder:
            return embedded
        pixels = pixel_values if retrieval_pixel_values is None else retrieval_pixel_values
        return embedded._replace(queries=self.retrieval_encoder.embed_photos(pixels))

    def retrieve(
        self,
        features: torch.Tensor,
        queries: torch.Tensor,
        exclude: Sequence[Collection[int]] | None = None,
        regions: torch.Tensor | None = None,
    ) -> list[Reading]:
        """Return each embedding with its nearest captions, leaving out those whose marks are in `exclude`."""
        config, store, readings = self.config, self.datastore, []
        wide = config.consensus_captions if self.weighs_evidence or config.guidance_weight else 1
        projected = config.projected_captions if config.modality_gap == "projection" else 0
        cosines, rows = store.search_for_photos(
            queries, max(config.retrieved_captions, config.fused_captions, wide, projected), exclude
        )
        for vector, near, found in zip(features.float().cpu(), cosines.tolist(), rows.tolist(), strict=True):
            found = [row for row in found if row >= 0]
            readings.append(Reading(vector, found, near[: len(found)], [store[row] for row in found]))
        for reading, parts in zip(readings, () if regions is None else regions, strict=False):
            reading.regions = parts
        return readings

    def sort_entities(self, readings: list[Reading]) -> list[Reading]:
        """Return the readings with their entities sorted into kept and rejected."""
        for reading in readings:
            sort_entities(reading, self.vocabulary, self.config, self.calibration)
        return readings

    def _across_gap(self, reading: Reading) -> torch.Tensor | None:
        config, moments = self.config, self.parts.encoder.moments
        if config.modality_gap == "projection" and (rows := reading.rows[: config.projected_captions]):
            captions = self.datastore.features_of(torch.tensor(rows))
            scores = captions @ reading.features - self.datastore.hubness_of(torch.tensor(rows))
            temperature = config.projection_softness * self.calibration.temperature
            return project_onto_captions(scores, captions, temperature)
        if config.modality_gap != "moments":
            return None
        if moments is None:
            raise NesError("modality_gap: moments needs an encoder from `nes-hf fit-encoder --photos`.")
        return match_moments(reading.features, moments)

    def project_onto_datastore(self, features: torch.Tensor) -> torch.Tensor:
        """Return DeCap's projection of photos' features onto all the datastore's captions."""
        memory, temperature = torch.cat(list(self.datastore.all_features())), self.calibration.temperature
        return torch.cat(
            [project_onto_captions(block @ memory.T, memory, temperature) for block in features.split(256)]
        )

    def close_gap(self, readings: list[Reading]) -> list[Reading]:
        """Return the readings with each photo's vector moved to where captions lie, as the settings say."""
        if not self.config.project_onto_datastore:
            return [replace(reading, mapper_input=self._across_gap(reading)) for reading in readings]
        projected = self.project_onto_datastore(torch.stack([reading.features for reading in readings]))
        return [replace(reading, features=vector) for reading, vector in zip(readings, projected, strict=True)]

    def read(
        self,
        features: torch.Tensor,
        queries: torch.Tensor,
        exclude: Sequence[Collection[int]] | None = None,
        regions: torch.Tensor | None = None,
    ) -> list[Reading]:
        """Retrieve captions for each embedding, and sort their entities into kept and rejected."""
        return self.close_gap(self.sort_entities(self.retrieve(features, queries, exclude, regions)))

    def read_pixels(
        self, pixel_values: torch.Tensor, retrieval_pixel_values: torch.Tensor | None = None
    ) -> list[Reading]:
        """Embed photos and read them."""
        features, queries, regions = self.embed_with_regions(pixel_values, retrieval_pixel_values)
        readings = self.read(features, queries, regions=regions)
        return [
            replace(reading, is_blank=blank) for reading, blank in zip(readings, are_blank(pixel_values), strict=True)
        ]

    def prompt_tokens(self, entities: Sequence[Sequence[str]]) -> list[list[int]]:
        """Return the tokens of the prompt for each list of entities."""
        template = self.config.prompt_template
        prompts = [template.replace("{}", ", ".join(names) or "something") for names in entities]
        return self.tokenizer(prompts, add_special_tokens=False)["input_ids"]

    def condition(self, readings: Sequence[Reading]) -> dict[str, torch.Tensor]:
        """Return readings as the tensors that `forward` takes in place of pixels, padded with zeros."""
        prompt_ids, prompt_mask = pad_tokens(self.prompt_tokens([list(reading.kept) for reading in readings]))
        features = torch.stack([item.features if item.mapper_input is None else item.mapper_input for item in readings])
        inputs = {"features": features, "prompt_ids": prompt_ids, "prompt_mask": prompt_mask}
        if count := self.config.fused_captions:
            rows = [(reading.rows + [-1] * count)[:count] for reading in readings]
            inputs["retrieved_features"] = self.datastore.features_of(torch.tensor(rows))
            for padded, reading in zip(inputs["retrieved_features"], readings, strict=True):
                if reading.fused_features is not None:
                    padded[: len(reading.fused_features)] = reading.fused_features[:count]
        if self.suppresses:
            rejected = [self.vocabulary[list(reading.rejected)] for reading in readings]
            inputs["rejected_features"] = pad_sequence([*rejected, features[:1]], batch_first=True)[:-1]
        return inputs

    def map_to_prefix(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        """Equations 2 and 3: fuse each embedding with its retrieved captions, and map that to the prefix."""
        vectors = {name: value.to(self.device, self.dtype) for name, value in inputs.items() if "features" in name}
        return self.mapper(self.fusion(vectors["features"], vectors.get("retrieved_features")))

    def suppress(self, prefix: torch.Tensor, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Equations 7 and 8: return the prefix weakened where it matches rejected entities, and the share weakened."""
        if "rejected_features" not in inputs:
            return prefix, prefix.new_zeros(len(prefix))
        return self.suppression(prefix, inputs["rejected_features"].to(self.device, self.dtype), self.config)

    def soft_prefix(self, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Map to the prefix and suppress."""
        return self.suppress(self.map_to_prefix(inputs), inputs)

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
        """Return the loss on the caption's tokens, or their logits, from photos or from `condition`'s tensors."""
        if input_ids is None and labels is not None:
            input_ids, attention_mask = labels.clamp(min=0), labels >= 0
        if input_ids is None or (pixel_values is None and "features" not in inputs):
            raise NesError("forward needs photos and captions: processor(images=..., text=...). To caption, generate.")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if pixel_values is not None:
            features, queries = self.embed(pixel_values, retrieval_pixel_values)
            readings = self.retrieve(features, queries)
            readings = self.sort_entities(readings)
            inputs = self.condition(self.close_gap(readings))
        prefix = self.map_to_prefix(inputs)
        prefix, share = self.suppress(prefix, inputs)
        states = caption_states(self.decoder, prefix, *self._prompt(inputs), input_ids, mask.bool())
        if labels is None:
            return NesOutput(logits=self.decoder.lm_head(states), suppressed_share=share)
        scored = (labels >= 0) & mask.bool()
        loss = summed_loss(self.decoder.lm_head(states[scored]), labels[scored])
        count = scored.sum() if num_items_in_batch is None else num_items_in_batch
        return NesOutput(loss=loss / count, suppressed_share=share)

    def _prompt(self, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return inputs["prompt_ids"].to(self.device), inputs["prompt_mask"].to(self.device)

    def generation_settings(self, arguments: dict[str, Any]) -> tuple[GenerationConfig, dict[str, Any]]:
        """Return the generation config under the caller's arguments, and the arguments left over."""
        arguments = dict(arguments)
        settings = copy.deepcopy(self.generation_config)
        if given := arguments.pop("generation_config", None):
            arguments = {name: value for name, value in given.to_diff_dict().items() if name[0] != "_"} | arguments
        if "max_length" in arguments:  # the prompt is the model's own affair, so it does not count
            arguments.setdefault("max_new_tokens", arguments.pop("max_length"))
        if not arguments.get("do_sample") and (arguments.get("num_return_sequences") or 1) > (settings.num_beams or 1):
            arguments.setdefault("num_beams", arguments["num_return_sequences"])
        if arguments.get("do_sample") or arguments.get("num_beams") == 1:
            arguments = {"num_beams": 1, "length_penalty": None, "early_stopping": None} | arguments
        return settings, settings.update(**arguments)

    @torch.no_grad()
    def decode(
        self, readings: Sequence[Reading], constraints: Sequence[Constraints] = (), **generation: Any
    ) -> torch.Tensor | ModelOutput:
        """Map each reading to a prefix, suppress, and return what the decoder generates."""
        settings, arguments = self.generation_settings(generation)
        if any(constraints):
            rules = Constrained(constraints, self._spellings, settings.max_new_tokens)
            arguments["logits_processor"] = LogitsProcessorList([*arguments.get("logits_processor", []), rules])
        inputs = self.condition(readings)
        with onednn_matmul(self.device, self.dtype):
            prefix = self.map_to_prefix(inputs)
            prefix, _ = self.suppress(prefix, inputs)
            return continue_prompts(
                self.decoder, prefix, *self._prompt(inputs), settings, self.guide(readings), **arguments
            )

    def start_drafts(
        self,
        readings: Sequence[Reading],
        photos: Sequence[PhotoSource] | None = None,
        verify: bool = False,
        require: Words = None,
        forbid: Words = None,
        prompt: str | None = None,
        length: str | None = None,
    ) -> list[Draft]:
        """Return a draft for each reading, with its entities revised by the constraints and by the detector."""
        if verify and not photos and readings:
            raise NesError("Verification needs the photos themselves: pass photos=, or use caption or the pipeline.")
        constraints = Constraints.of(require, forbid, prompt)
        drafts = [Draft(reading, constraints, length=check_length_name(length)) for reading in readings]
        for draft, photo in zip(drafts, photos if verify and photos else (), strict=False):
            draft.verdicts = Verdicts(
                self.detector, load_photo(photo, self.min_side(True)), self.nouns, constraints.required
            )
        for draft in drafts if verify or constraints else ():
            revise_entities(draft, self.nouns, self.vocabulary)
        return drafts

    def _decode_prompts(self, drafts: Sequence[Draft], generation: dict[str, Any], varied: bool = False) -> None:
        """Every prompt of every draft in one batch."""
        config, jobs = self.config, []
        for draft in drafts:
            prompts = [list(draft.reading.kept)]
            if varied:
                barred = [name for name in draft.reading.rejected if draft.bars(name)]
                required = prompts[0][: len(draft.constraints.required)]
                others = varied_prompts(draft.reading, config.candidate_prompts, config.retrieved_captions, barred)
                prompts = [required + prompt for prompt in others]
            for prompt in prompts:
                rejected = {name: score for name, score in draft.reading.rejected.items() if name not in prompt}
                jobs.append((draft, replace(draft.reading, kept=dict.fromkeys(prompt, 0.0), rejected=rejected)))
        ids = self.decode([reading for _, reading in jobs], [draft.constraints for draft, _ in jobs], **generation)
        texts = [" ".join(text.split()) for text in self.tokenizer.batch_decode(ids, skip_special_tokens=True)]
        each, ended = len(texts) // len(jobs), (ids == self.tokenizer.eos_token_id).any(1).tolist()
        for number, (draft, _) in enumerate(jobs):
            rows = range(number * each, (number + 1) * each)
            draft.add([texts[row] for row in rows])
            draft.cut |= {texts[row] for row in rows if not (ended[row] or texts[row].endswith((".", "!", "?")))}

    def _chooses(self, generation: dict[str, Any]) -> bool:
        return self.config.caption_from == "candidates" and not self.generation_settings(generation)[0].do_sample

    def write_candidates(self, drafts: list[Draft], generation: dict[str, Any]) -> list[Draft]:
        """Return the drafts with their allowed candidates, from the decoder and from the retrieved captions."""
        settings, choosing = self.generation_settings(generation)[0], self._chooses(generation)
        wanted, nearest = settings.num_return_sequences or 1, self.config.caption_from == "nearest"
        if choosing or any(draft.verdicts for draft in drafts):
            generation = generation | {"num_return_sequences": max(settings.num_beams or 1, wanted)}
        if not nearest:
            self._decode_prompts(drafts, generation, varied=choosing)
        # A retrieved caption obeys no generation argument, so it competes only when none was given.
        if nearest or (choosing and generation.keys() <= {"num_beams", "num_return_sequences"}):
            for draft in drafts:
                draft.add([entry.caption for entry in draft.reading.retrieved[: self.config.retrieved_candidates]])
        write_until_enough(drafts, wanted, lambda short: self._decode_prompts(short, generation))
        return drafts

    def choose(self, drafts: list[Draft], generation: dict[str, Any], tags: int = 0) -> list[list[Description]]:
        """Weigh the evidence, and return each draft's best `num_return_sequences` candidates with their confidence."""
        chooser, count = self.chooser, self.generation_settings(generation)[0].num_return_sequences or 1
        for draft in drafts if self._chooses(generation) else ():
            chooser.rank(draft, self.rarity)
        for draft in (draft for draft in drafts if draft.length == "short"):
            short = {text: shortened(text, self.nouns) for text in draft.candidates}
            draft.candidates = [
                text if draft.constraints.missing(short[text]) else short[text] for text in draft.candidates
            ]
        shown = self.config.retrieved_captions
        self.warn_of_calibration()
        if self.parts.lessons and drafts:
            beams = max(self.generation_settings(generation)[0].num_beams or 1, count)
            write = partial(self._decode_prompts, generation=generation | {"num_return_sequences": beams})
            described = TaughtCaptions(self.parts.lessons, chooser, write, shown).describe(drafts, count)
        else:
            described = [
                [chooser.describe_choice(draft, text, shown) for text in draft.candidates[:count]] for draft in drafts
            ]
        finish = Finisher(chooser, self.parts.image_kinds, tags).finish
        return [[finish(draft, one) for one in best] for draft, best in zip(drafts, described, strict=True)]

    @torch.no_grad()
    def describe(
        self,
        readings: Sequence[Reading],
        photos: Sequence[PhotoSource] | None = None,
        verify: bool = False,
        require: Words = None,
        forbid: Words = None,
        *,
        prompt: str | None = None,
        length: str | None = None,
        tags: int = 0,
        **generation: Any,
    ) -> list[list[Description]]:
        """Return `num_return_sequences` descriptions for each reading. Only `verify` needs the photos."""
        drafts = self.start_drafts(readings, photos, verify, require, forbid, prompt, length)
        drafts = self.write_candidates(drafts, generation)
        return self.choose(drafts, generation, tags)

    # What users call.

    @torch.no_grad()
    def generate(
        self, pixel_values: torch.Tensor, retrieval_pixel_values: torch.Tensor | None = None, **options: Any
    ) -> torch.Tensor | ModelOutput:
        """Return the captions' token ids. It takes the usual generation arguments, and those of `describe`."""
        if "input_ids" in options:
            return self._continue_texts(pixel_values, retrieval_pixel_values, **options)
        control = {name: options.pop(name) for name in CONTROLS if name in options}
        plain = self.config.caption_from == "decoder" and not self.parts.lessons
        plain = plain or options.get("return_dict_in_generate") or "streamer" in options
        readings = self.read_pixels(pixel_values, retrieval_pixel_values)  # embed, retrieve, sort entities
        if plain and not control:
            return self.decode(readings, **options)  # map to a prefix, suppress, GPT-2
        drafts = self.start_drafts(readings, **control)
        drafts = self.write_candidates(drafts, options)
        captions = [description.caption for best in self.choose(drafts, options) for description in best]
        return pad_tokens(self.processor.encode(captions), self.tokenizer.eos_token_id)[0].to(self.device)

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

    def describe_photos(self, photos: Sequence[PhotoSource], **options: Any) -> list[list[Description]]:
        """Load, embed and describe photos."""
        photos = [load_photo(photo, self.min_side(options.get("verify", False))) for photo in photos]
        return self.describe(self.read_pixels(**self.processor(photos)), photos, **options) if photos else []

    def caption(self, photos: PhotoSource | Sequence[PhotoSource], **options: Any) -> list[Description]:
        """Return each photo's best caption, with its entities, their scores and the retrieved captions."""
        return [described[0] for described in self.describe_photos(as_list(photos), **options)]
