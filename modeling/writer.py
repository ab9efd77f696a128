"""Writing candidate captions: what any writer is asked and gives, and NES's own writer."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel
from transformers.utils import ModelOutput

from .constraints import Constrained, Constraints, Spellings
from .decoder import Guide, continue_prompts, pad_tokens, token_rarity
from .detection import Verdicts
from .errors import NesError
from .evidence import Evidence
from .hardware import onednn_matmul
from .memory import Memory, Recollection, count_votes
from .processing_nes import NesProcessor

LENGTHS = ("short", "full")
NO_CANDIDATE = "No caption meets the constraints. Require fewer words, or raise max_new_tokens."


@dataclass(frozen=True)
class Options:
    """What a user may ask of any captioner."""

    verify: bool = False  # whether a detector checks each object
    require: Sequence[str] | str | None = None
    forbid: Sequence[str] | str | None = None
    prompt: str | None = None  # the opening words
    length: str | None = None  # one of LENGTHS
    tags: int = 0
    generation: dict[str, Any] = field(default_factory=dict)  # transformers' own arguments, such as num_beams

    def __post_init__(self) -> None:
        if self.length not in (None, *LENGTHS):
            raise NesError(f"Unknown length {self.length!r}. Choose from: {', '.join(LENGTHS)}.")

    @classmethod
    def of(cls, **arguments: Any) -> "Options":
        """Return the options among keyword arguments, with all the others as those of generation."""
        own = {option.name: arguments.pop(option.name) for option in fields(cls)[:-1] if option.name in arguments}
        return cls(**own, generation=arguments)

    @property
    def asked(self) -> list[str]:
        """The names of those that are set, generation aside."""
        return [option.name for option in fields(self)[:-1] if getattr(self, option.name)]

    @cached_property
    def constraints(self) -> Constraints:
        """The words that a caption must hold, lack or open with."""
        return Constraints.of(self.require, self.forbid, self.prompt)

    def generating(self, **arguments: Any) -> "Options":
        """Return these options with other arguments of generation."""
        return replace(self, generation=self.generation | arguments)


@dataclass
class Draft:
    """One photo on its way to a caption: what was recalled, the words that it may use, and the candidates so far."""

    recalled: Recollection
    constraints: Constraints = field(default_factory=Constraints)
    verdicts: Verdicts | None = None
    candidates: list[str] = field(default_factory=list)
    cut: set[str] = field(default_factory=set)  # candidates that the token limit ended
    encoding: Any = None  # the photo, as a writer with its own vision tower has encoded it
    evidence: Evidence | None = field(default=None, repr=False, compare=False)  # once the judge has weighed it

    def bars(self, text: str) -> bool:
        """Return whether the text names something forbidden or denied."""
        return self.constraints.forbids(text) or bool(self.verdicts and self.verdicts.denies(text))

    def add(self, texts: Sequence[str]) -> None:
        """Take those of the texts as candidates that the constraints and the detector allow."""
        if self.verdicts:
            self.verdicts.ask(texts)
        self.candidates += [text for text in texts if not (self.bars(text) or self.constraints.missing(text))]

    def revise_entities(self, memory: Memory) -> None:
        """Move required and found entities among the kept, and forbidden and denied ones among the rejected."""
        recalled, verdicts, nouns = self.recalled, self.verdicts, memory.nouns
        names = [*recalled.kept, *recalled.rejected]
        required = [nouns.lookup(word) or word for word in self.constraints.required]
        found, confirmed = [], []
        if verdicts:
            verdicts.ask(names)
            labels = {name: verdicts.terms.lookup(name) for name in names}
            confirmed = [name for name in names if labels[name] in verdicts.found() and not self.bars(name)]
            for label in verdicts.found()[: memory.settings.found_in_prompt]:  # by the retrieved captions' word for it
                found.append(next((name for name in names if labels[name] == label), nouns.lookup(label) or label))
        kept = list(dict.fromkeys([*required, *(name for name in [*recalled.kept, *found] if not self.bars(name))]))
        rejected = [name for name in names if name not in kept and name not in confirmed]
        self.recalled = memory.with_entities(recalled, kept, rejected)


class Writer(ABC):
    """Whatever writes candidate captions. NES is one, and so is any transformers captioner."""

    @abstractmethod
    def write(self, drafts: Sequence[Draft], options: Options) -> None:
        """Give each draft candidates that meet its constraints, the likeliest first."""


def varied_prompts(recalled: Recollection, most: int, retrieved: int, denied: Sequence[str] = ()) -> list[list[str]]:
    """Return up to `most` lists: the kept entities, none, and those that retrieved captions name most."""
    voted = [name for name, _ in count_votes(recalled.retrieved[:retrieved]).most_common() if name not in denied]
    prompts = [list(recalled.kept), [], voted[:2], voted[:3], voted[:1], voted[1:3], voted[:4], voted[:4:3], voted[2:4]]
    distinct: dict[frozenset[str], list[str]] = {}
    for prompt in prompts:
        distinct.setdefault(frozenset(prompt), prompt)
    return list(distinct.values())[: max(1, most)]


class NesWriter(Writer):
    """GPT-2 behind the prefix and the entities of a recollection. `model` holds the weights."""

    def __init__(self, model: PreTrainedModel, memory: Memory, processor: NesProcessor) -> None:
        self.model, self.memory, self.settings = model, memory, memory.settings
        self.processor, self.tokenizer = processor, processor.tokenizer

    def condition(self, recalled: Sequence[Recollection]) -> dict[str, torch.Tensor]:
        """Return recollections as the tensors that the model's `forward` takes in place of pixels."""
        prompts = [self.settings.prompt_template.replace("{}", ", ".join(one.kept) or "something") for one in recalled]
        prompt_ids, prompt_mask = pad_tokens(self.tokenizer(prompts, add_special_tokens=False)["input_ids"])
        features = torch.stack([one.photo.vector if one.mapper_input is None else one.mapper_input for one in recalled])
        inputs = {"features": features, "prompt_ids": prompt_ids, "prompt_mask": prompt_mask}
        if count := self.settings.fused_captions:
            rows = [(one.rows + [-1] * count)[:count] for one in recalled]
            inputs["retrieved_features"] = self.memory.captions.features_of(torch.tensor(rows))
            for padded, one in zip(inputs["retrieved_features"], recalled, strict=True):
                if one.fused_features is not None:
                    padded[: len(one.fused_features)] = one.fused_features[:count]
        if self.settings.suppresses:
            rejected = [self.memory.vocabulary[list(one.rejected)] for one in recalled]
            inputs["rejected_features"] = pad_sequence([*rejected, features[:1]], batch_first=True)[:-1]
        return inputs

    def generation_settings(self, options: Options) -> tuple[GenerationConfig, dict[str, Any]]:
        """Return the generation config under the caller's arguments, and the arguments left over."""
        arguments, settings = dict(options.generation), copy.deepcopy(self.model.generation_config)
        if given := arguments.pop("generation_config", None):
            arguments = {name: value for name, value in given.to_diff_dict().items() if name[0] != "_"} | arguments
        if "max_length" in arguments:  # the prompt is the model's own affair, so it does not count
            arguments.setdefault("max_new_tokens", arguments.pop("max_length"))
        if not arguments.get("do_sample") and (arguments.get("num_return_sequences") or 1) > (settings.num_beams or 1):
            arguments.setdefault("num_beams", arguments["num_return_sequences"])
        if arguments.get("do_sample") or arguments.get("num_beams") == 1:
            arguments = {"num_beams": 1, "length_penalty": None, "early_stopping": None} | arguments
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
        if not (self.settings.guidance_weight or self.settings.repeat_penalty):
            return None
        texts = list({entry.caption for one in recalled for entry in one.retrieved})
        tokens = dict(zip(texts, self._tokens(texts), strict=True))
        retrieved = [[tokens[entry.caption] for entry in one.retrieved] for one in recalled]
        return Guide(retrieved, self._token_rarity.to(self.model.device), self.tokenizer.eos_token_id, self.settings)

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
            return continue_prompts(model.decoder, prefix, *prompt, settings, self.guide(recalled), **arguments)

    def _prompts(self, draft: Draft, varied: bool) -> list[list[str]]:
        recalled, settings = draft.recalled, self.settings
        if not varied:
            return [list(recalled.kept)]
        barred = [name for name in recalled.rejected if draft.bars(name)]
        required = list(recalled.kept)[: len(draft.constraints.required)]
        others = varied_prompts(recalled, settings.candidate_prompts, settings.retrieved_captions, barred)
        return [required + prompt for prompt in others]

    def add_decoded(self, drafts: Sequence[Draft], options: Options, varied: bool = False) -> None:
        """Add what the decoder writes from each draft's kept entities or, if `varied`, from several prompts."""
        jobs = []
        for draft in drafts:
            for prompt in self._prompts(draft, varied):
                rejected = {name: score for name, score in draft.recalled.rejected.items() if name not in prompt}
                jobs.append((draft, replace(draft.recalled, kept=dict.fromkeys(prompt, 0.0), rejected=rejected)))
        ids = self.decode([recalled for _, recalled in jobs], options, [draft.constraints for draft, _ in jobs])
        texts = [" ".join(text.split()) for text in self.tokenizer.batch_decode(ids, skip_special_tokens=True)]
        each, ended = len(texts) // len(jobs), (ids == self.tokenizer.eos_token_id).any(1).tolist()
        for number, (draft, _) in enumerate(jobs):
            rows = range(number * each, (number + 1) * each)
            draft.add([texts[row] for row in rows])
            draft.cut |= {texts[row] for row in rows if not (ended[row] or texts[row].endswith((".", "!", "?")))}

    def write(self, drafts: Sequence[Draft], options: Options) -> None:
        """Give each draft its allowed candidates, from the decoder and from the retrieved captions."""
        wanted, choosing = self.wanted(options), self.writes_to_choose(options)
        nearest = self.settings.caption_from == "nearest"
        if choosing or options.verify:
            options = self.with_every_beam(options)
        if drafts and not nearest:
            self.add_decoded(drafts, options, varied=choosing)
        # A retrieved caption obeys no generation argument, so it competes only when none was given.
        if nearest or (choosing and options.generation.keys() <= {"num_beams", "num_return_sequences"}):
            for draft in drafts:
                draft.add([entry.caption for entry in draft.recalled.retrieved[: self.settings.retrieved_candidates]])
        for is_last_try in (False, True):  # with the words that the detector denies forbidden
            if short := [draft for draft in drafts if len(draft.candidates) < wanted]:
                for draft in short:
                    denied = draft.verdicts.denied_forms(is_last_try) if draft.verdicts else frozenset()
                    draft.constraints = draft.constraints.also_forbidding(denied)
                self.add_decoded(short, options)
        if not all(draft.candidates for draft in drafts):
            raise NesError(NO_CANDIDATE)
