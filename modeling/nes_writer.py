"""NES's own writer: GPT-2 behind a prefix and a prompt of entities."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, GPT2LMHeadModel, LogitsProcessorList, PreTrainedModel
from transformers.utils import ModelOutput

from .constraints import Constrained, Constraints, Spellings
from .datastore import Entry
from .decoder import Guide, continue_prompts, in_int8, pad_tokens, token_rarity
from .errors import NesError
from .hardware import choose_int8, onednn_matmul
from .memory import Memory, Recollection
from .processing_nes import NesProcessor
from .prompts import Prompt, full_prompts, named_captions, plain_prompts
from .storage import digest
from .terms import continues_word
from .writer import NO_CANDIDATE, Draft, Options, Writer


class Continuation(NamedTuple):
    """What the decoder wrote, and whether it ended that before the token limit."""

    text: str
    has_ended: bool


def mark_of(module: torch.nn.Module) -> str:
    """Return a digest of a sample of a module's weights, which any training changes."""
    return digest(*(weight.detach().flatten()[::251].float().cpu().numpy().tobytes() for weight in module.parameters()))


class NesWriter(Writer):
    """GPT-2 behind the prefix and the entities of a recollection. `model` holds the weights."""

    def __init__(self, model: PreTrainedModel, memory: Memory, processor: NesProcessor) -> None:
        self.model, self.memory, self.settings = model, memory, memory.settings
        self.processor, self.tokenizer = processor, processor.tokenizer
        self._twin: tuple[str, GPT2LMHeadModel] | None = None

    def _decoder(self) -> GPT2LMHeadModel:
        """The decoder, or its twin in int8, which is made again once training has changed the weights."""
        model, decoder = self.model, self.model.decoder
        if model.dtype != torch.float32 or not choose_int8(model.device, self.settings.writer_precision):
            return decoder
        if not self._twin or self._twin[0] != mark_of(decoder):
            self._twin = mark_of(decoder), in_int8(decoder)
        return self._twin[1]

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [tokens[:-1] for tokens in self.processor.encode(texts)]

    def condition(self, recalled: Sequence[Recollection]) -> dict[str, torch.Tensor]:
        """Return recollections as the tensors that the model's `forward` takes in place of pixels."""
        templates = (
            self.settings.plain_template if one.is_plain else self.settings.prompt_template for one in recalled
        )
        lists = (", ".join(one.kept) or "something" for one in recalled)
        prompts = [str(template).replace("{}", names) for template, names in zip(templates, lists, strict=True)]
        rows = zip(self._ids(prompts), self._ids([one.opening for one in recalled]), strict=True)
        prompt_ids, prompt_mask = pad_tokens([prompt + opening for prompt, opening in rows])
        features = torch.stack([one.photo.vector if one.mapper_input is None else one.mapper_input for one in recalled])
        inputs = {"features": features, "prompt_ids": prompt_ids, "prompt_mask": prompt_mask}
        if count := self.settings.fused_captions:
            nearest = [(one.rows + [-1] * count)[:count] for one in recalled]
            inputs["retrieved_features"] = self.memory.captions.features_of(torch.tensor(nearest))
            for padded, one in zip(inputs["retrieved_features"], recalled, strict=True):
                if one.fused_features is not None:
                    padded[: len(one.fused_features)] = one.fused_features[:count]
        if self.settings.suppresses:
            rejected = [self.memory.vectors_of(list(one.rejected)) for one in recalled]
            inputs["rejected_features"] = pad_sequence([*rejected, features[:1]], batch_first=True)[:-1]
        return inputs

    def generation_settings(self, options: Options) -> tuple[GenerationConfig, dict[str, Any]]:
        """Return the generation config under the caller's arguments, and the arguments left over."""
        arguments, settings = dict(options.generation), copy.deepcopy(self.model.generation_config)
        if given := arguments.pop("generation_config", None):
            arguments = {name: value for name, value in given.to_diff_dict().items() if name[0] != "_"} | arguments
        if options.length:
            penalties = {"short": self.settings.short_length_penalty, "full": self.settings.full_length_penalty}
            arguments.setdefault("length_penalty", penalties[options.length])
        if "max_length" in arguments:  # the prompt is the model's own affair, so it does not count
            arguments.setdefault("max_new_tokens", arguments.pop("max_length"))
        if not arguments.get("do_sample") and (arguments.get("num_return_sequences") or 1) > (settings.num_beams or 1):
            arguments.setdefault("num_beams", arguments["num_return_sequences"])
        if arguments.get("do_sample") or arguments.get("num_beams") == 1:
            arguments = {"num_beams": 1, "early_stopping": None} | arguments
            arguments["length_penalty"] = options.generation.get("length_penalty")
        return settings, settings.update(**arguments)

    def wanted(self, options: Options) -> int:
        """Return how many captions of each photo are asked for."""
        return self.generation_settings(options)[0].num_return_sequences or 1

    def writes_to_choose(self, options: Options) -> bool:
        """Return whether it writes many candidates for the judge to choose among, which sampling does not."""
        return self.settings.caption_from == "candidates" and not self.generation_settings(options)[0].do_sample

    def with_every_beam(self, options: Options) -> Options:
        """Return the options under which each beam becomes a candidate."""
        settings = self.generation_settings(options)[0]
        return options.generating(num_return_sequences=max(settings.num_beams or 1, settings.num_return_sequences or 1))

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.tokenizer)

    def _tokens(self, captions: Sequence[str]) -> list[list[int]]:
        return self.processor.encode(list(map(self.memory.language.tidy, captions))) if captions else []

    @cached_property
    def _token_rarity(self) -> torch.Tensor:
        return token_rarity(self._tokens(self.memory.sample), self.model.decoder.config.vocab_size)

    def guide(self, recalled: Sequence[Recollection]) -> Guide | None:
        """Return what steers the decoder for these recollections, or None if the settings ask for nothing."""
        if not (self.settings.guidance_weight or self.settings.repeat_penalty) or recalled[0].is_plain:
            return None
        texts = list({entry.caption for one in recalled for entry in one.retrieved})
        tokens = dict(zip(texts, self._tokens(texts), strict=True))
        retrieved = [[tokens[entry.caption] for entry in one.retrieved] for one in recalled]
        rarity, openings = self._token_rarity.to(self.model.device), self._ids([one.opening for one in recalled])
        return Guide(retrieved, rarity, self.tokenizer.eos_token_id, self.settings, openings)

    @torch.no_grad()
    def decode(
        self, recalled: Sequence[Recollection], options: Options, constraints: Sequence[Constraints] = ()
    ) -> torch.Tensor | ModelOutput:
        """Map each recollection to a prefix, suppress, and return what the decoder generates."""
        model, (settings, arguments) = self.model, self.generation_settings(options)
        if any(constraints):
            rules = Constrained(constraints, self._spellings, settings.max_new_tokens, self.settings.required_bonus)
            arguments["logits_processor"] = LogitsProcessorList([*arguments.get("logits_processor", []), rules])
        inputs = self.condition(recalled)
        prompt = inputs["prompt_ids"].to(model.device), inputs["prompt_mask"].to(model.device)
        with onednn_matmul(model.device, model.dtype):
            prefix, _ = model.suppress(model.map_to_prefix(inputs), inputs)
            return continue_prompts(self._decoder(), prefix, *prompt, settings, self.guide(recalled), **arguments)

    def continuations(
        self, recalled: Sequence[Recollection], options: Options, constraints: Sequence[Constraints]
    ) -> list[list[Continuation]]:
        """Return what the decoder writes after each recollection's opening."""
        ids = self.decode(recalled, options, constraints)
        texts, ended = self.tokenizer.batch_decode(ids, skip_special_tokens=True), ids == self.tokenizer.eos_token_id
        written, each = list(map(Continuation, texts, ended.any(1).tolist())), len(texts) // len(recalled)
        return [written[start : start + each] for start in range(0, len(written), each)]

    def add_decoded(self, jobs: Sequence[tuple[Draft, Prompt]], options: Options) -> None:
        """Add to each draft what the decoder writes from its prompt."""
        if not jobs:
            return
        recalled = [prompt.applied_to(draft.recalled) for draft, prompt in jobs]
        constraints = [prompt.constraints_after(draft.constraints) for draft, prompt in jobs]
        for (draft, prompt), written in zip(jobs, self.continuations(recalled, options, constraints), strict=True):
            for rest, has_ended in written:
                if prompt.opening and continues_word(rest):  # it made another word of the name
                    continue
                draft.add([text := " ".join((prompt.opening + rest).split())])
                if not (has_ended or self.memory.language.whole_sentences(text) == text):
                    draft.cut.add(draft.constraints.as_typed(text))

    def _add_in_domain(self, draft: Draft, options: Options) -> None:
        """The nearest taught sentences, and what a decoder that was trained on them writes from those."""
        lessons, near = self.memory.lessons, draft.recalled.sentences
        if not (lessons and lessons.sentences and near):
            return
        pool = replace(draft, candidates=[])
        pool.add(near.texts)
        if lessons.trained_decoder:
            vectors, guiding = lessons.sentences.vectors[near.rows], near.texts[: self.settings.guiding_sentences]
            pool.recalled = Recollection(draft.recalled.photo, fused_features=vectors)
            pool.recalled.mapper_input = normalize(torch.tensor(near.weights) @ vectors, dim=0)
            pool.recalled.retrieved = [Entry(text, self.memory.nouns.find(text)) for text in guiding]
            self.add_decoded([(pool, Prompt([]))], self.with_every_beam(options))
        draft.in_domain = list(dict.fromkeys(pool.candidates))

    def _add_without_decoder(self, draft: Draft, with_retrieved: bool) -> None:
        recalled, settings = draft.recalled, self.settings
        if with_retrieved:
            count = max(settings.retrieved_candidates, settings.caption_from == "nearest")
            draft.add([entry.caption for entry in recalled.retrieved[:count]])
        draft.add(named_captions(draft, self.memory) if with_retrieved or draft.taught else [])
        draft.add(recalled.non_photo[:1] if recalled.non_photo else [])

    def write(self, drafts: Sequence[Draft], options: Options) -> None:
        """Give each draft its allowed candidates, from the decoder, the retrieved captions and its names."""
        wanted, choosing, memory = self.wanted(options), self.writes_to_choose(options), self.memory
        nearest = self.settings.caption_from == "nearest"
        # What the decoder did not write obeys no generation argument, so it competes only when none was given.
        is_free = choosing and options.generation.keys() <= {"num_beams", "num_return_sequences"}
        beams = self.with_every_beam(options) if choosing or options.verify else options
        full = ((draft, prompt) for draft in drafts for prompt in full_prompts(draft, memory, choosing))
        self.add_decoded([(draft, prompt) for draft, prompt in full if draft.taught or not nearest], beams)
        if is_free and self.settings.plain_template:
            plain = [(draft, prompt) for draft in drafts for prompt in plain_prompts(draft, memory, options.length)]
            self.add_decoded(plain, options.generating(num_beams=1, num_return_sequences=1))
        for draft in drafts:
            self._add_without_decoder(draft, nearest or is_free)
            self._add_in_domain(draft, options)
        for is_last_try in (False, True):  # with the words that the detector denies forbidden
            short = [draft for draft in drafts if len(draft.candidates) < wanted]
            for draft in short:
                denied = draft.verdicts.denied_forms(is_last_try) if draft.verdicts else frozenset()
                draft.constraints = draft.constraints.also_forbidding(denied)
            self.add_decoded([(draft, Prompt(list(draft.recalled.kept))) for draft in short], beams)
        if not all(draft.candidates for draft in drafts):
            raise NesError(NO_CANDIDATE)
