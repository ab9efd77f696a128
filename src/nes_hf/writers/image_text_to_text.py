"""Any `AutoModelForImageTextToText` that reads a prompt with the photo, chat-style or not, such as SmolVLM."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageOps
from safetensors.torch import load_file, save
from torch.nn.functional import pad
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.utils import find_adapter_config_file

from nes_hf.data.digests import content_digest, photo_digest
from nes_hf.features.cache import cached_file, photo_file
from nes_hf.modeling.errors import loading, require
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.storage import digest, read_json
from nes_hf.modeling.terms import check_length
from nes_hf.modeling.writer import Draft, Options
from nes_hf.writers.base import Captioner, Prepared
from nes_hf.writers.families import family_of
from nes_hf.writers.transformers_writer import TransformersWriter, checker_options, locate_on_hub

INSTRUCTIONS = {
    None: "Describe this photo in one sentence.",
    "short": "Write a very short caption for this photo.",
    "full": "Describe this photo in a few sentences.",
}
HINT = "This is a photo of {}. "
NEW_TOKENS = {None: 64, "short": 48, "full": 160}
SIDE = 1024  # at which a large JPEG is decoded
Inputs = dict[str, torch.Tensor]


@dataclass(eq=False)
class PromptedPhoto:
    """A photo, what the frozen vision tower gave for it if that can be kept, and its tokens under each instruction."""

    photo: PhotoSource
    features: torch.Tensor | None = None
    prompts: dict[str, Inputs] = field(default_factory=dict)


def adapter_base(name: str, hub: dict[str, Any]) -> str | None:
    """Return the name of the model that a peft adapter is for, or None for a whole model."""
    path = find_adapter_config_file(name, **hub)
    return read_json(Path(path))["base_model_name_or_path"] if path else None


class ImageTextToText(TransformersWriter[PromptedPhoto]):
    """Only its language model trains, whole or through a LoRA adapter, so its photos are encoded once."""

    def __init__(self, name: str, hub: dict[str, Any], dtype: torch.dtype, instruction: str | None = None) -> None:
        super().__init__()
        with loading(f"the model {name}"):
            base = adapter_base(name, hub)
            source, options = (base, {}) if base else (name, hub)
            source = str(Path(source).resolve()) if Path(source).is_dir() else source  # which an adapter will name
            self.model = transformers.AutoModelForImageTextToText.from_pretrained(source, dtype=dtype, **options)
            has_own = not base or any(Path(name).glob("*processor_config.json"))
            self.processor = transformers.AutoProcessor.from_pretrained(
                name if has_own else source, **(hub if has_own else {})
            )
            self.model.requires_grad_(False).get_decoder().requires_grad_(True)
            # A list, so that the wrapper does not become a second owner of the weights.
            self._adapter = (
                [require("peft", "lora").PeftModel.from_pretrained(self.model, name, is_trainable=True, **hub)]
                if base
                else []
            )
        self.tokenizer, self.instruction = self.processor.tokenizer, instruction and check_length(instruction)
        self.tokenizer.padding_side = "left"
        if getattr(self.processor.image_processor, "do_image_splitting", False):
            self.processor.image_processor.do_image_splitting = False  # a dozen tiles cost a dozen passes
        self.family = family_of(self.model.config.model_type, self.processor.image_processor.model_input_names)
        self.is_chat = self.reads_names = bool(getattr(self.processor, "chat_template", None))
        self.lead = " " * (self.is_chat and not self._text("")[-1].isspace())
        self.end_token = self._end_token()
        self._arguments = inspect.signature(self.model.forward).parameters
        self._tower_name = digest(content_digest(source) or [source, options.get("revision")], dtype)
        self.redoes_whole_batch = not (self.family.join_features and "mm_encoder_outputs" in self._arguments)

    @classmethod
    def load(cls, name: str | Path, held_out_heads: str | Path | None, peft_rank: int, **options: Any) -> Captioner:
        """Return the model, with a new LoRA adapter of `peft_rank` if that is above 0."""
        checking = checker_options(name, held_out_heads, options)
        device, precision = choose_device(options.get("device", "auto")), options.get("precision", "auto")
        # A new adapter is kept in float32 by peft, so the frozen weights need not be.
        dtype = torch.float32 if options.get("trainable") and not peft_rank else choose_dtype(device, precision)
        captioner = cls(*locate_on_hub(name, options), dtype, options.get("instruction"))
        captioner.checker_name, captioner.checker_options = checking
        if peft_rank and not captioner._adapter:
            captioner._add_adapter(peft_rank)
        return captioner.to(device).eval()

    def _add_adapter(self, rank: int) -> None:
        peft, trained = require("peft", "lora"), set(self.model.get_decoder().modules())
        layers = [
            name for name, part in self.model.named_modules() if part in trained and type(part) is torch.nn.Linear
        ]
        settings = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers)
        self._adapter = [peft.get_peft_model(self.model, settings)]

    def _end_token(self) -> int:
        """A reply ends as the user's turn does, which for Gemma 3 is not with the tokenizer's end of text."""
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [self.tokenizer.eos_token_id if ends is None else ends]
        asked = self.tokenizer.encode(self._text(""), add_special_tokens=False)
        return next(token for token in (*reversed(asked), self.tokenizer.eos_token_id, *ends) if token in ends)

    def _instruction(self, length: str | None) -> str:
        return self.instruction or self.family.tasks.get(length, INSTRUCTIONS[length] if self.is_chat else "")

    def _text(self, instruction: str) -> str:
        if not self.is_chat:
            return self.family.opening + instruction
        content = [{"type": "image"}, {"type": "text", "text": instruction}]
        return self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def _image(self, photo: PhotoSource) -> Image.Image:
        image, side = load_photo(photo, SIDE), self.family.longest_side
        return ImageOps.contain(image, (side, side)) if side and max(image.size) > side else image

    def _process(self, photos: Sequence[PhotoSource], instructions: Sequence[str]) -> Inputs:
        images, texts = list(map(self._image, photos)), list(map(self._text, instructions))
        has_start = bool(self.tokenizer.bos_token and texts[0].startswith(self.tokenizer.bos_token))
        inputs = self.processor(
            images=[[image] for image in images] if self.is_chat else images,
            text=texts,
            padding=True,
            return_tensors="pt",
            **{"add_special_tokens": False} if has_start else {},
            **self.family.processing,
        )
        inputs.pop("labels", None)  # PaliGemma's processor adds them unasked
        if self.model.config.is_encoder_decoder:
            settings = self.model.generation_config
            starts = [settings.decoder_start_token_id, settings.forced_bos_token_id]
            inputs["decoder_input_ids"] = torch.tensor([[token for token in starts if token is not None]] * len(images))
        return dict(inputs.to(self.model.device, self.model.dtype))

    def _prompt(self, encoding: PromptedPhoto, instruction: str, inputs: Inputs | None = None) -> Inputs:
        """The inputs that have a value for each token."""
        if instruction not in encoding.prompts:
            inputs = inputs or self._process([encoding.photo], [instruction])
            shape = inputs["input_ids"].shape
            encoding.prompts[instruction] = {name: value[0] for name, value in inputs.items() if value.shape == shape}
        return encoding.prompts[instruction]

    @torch.no_grad()
    def _features(self, encoding: PromptedPhoto) -> torch.Tensor:
        inputs = self._process([encoding.photo], [self._instruction(None)])
        self._prompt(encoding, self._instruction(None), inputs)
        encode = self.model.base_model.get_image_features
        wanted = {name: value for name, value in inputs.items() if name in inspect.signature(encode).parameters}
        return encode(**wanted, return_dict=True).pooler_output[0].cpu().contiguous()

    def prepare(self, photo: PhotoSource, verify: bool = False) -> Prepared:
        """Decode the photo."""
        return Prepared(load_photo(photo, SIDE), photo)

    def encode_prepared(self, prepared: Sequence[Prepared]) -> list[PromptedPhoto]:
        """Run its own vision tower, whose output for one use is not worth caching."""
        encodings = [PromptedPhoto(one.photo) for one in prepared if one.photo]
        for encoding in () if self.redoes_whole_batch else encodings:
            encoding.features = self._features(encoding)
        return encodings

    def encode_photos(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> list[PromptedPhoto]:
        """Run the vision tower through the cache."""
        encodings = [PromptedPhoto(photo_file(photo) if isinstance(photo, bytes) else photo) for photo in photos]
        for encoding in () if self.redoes_whole_batch else encodings:
            name = f"features-{self._tower_name}/{photo_digest(encoding.photo)}"
            path = cached_file(name, lambda: save({"features": self._features(encoding)}))  # noqa: B023
            encoding.features = load_file(path)["features"]
        return encodings

    def photo_of(self, encoding: PromptedPhoto) -> PhotoSource:
        """Return the photo that was encoded."""
        return encoding.photo

    def _inputs(self, encodings: Sequence[PromptedPhoto], instructions: Sequence[str]) -> dict[str, Any]:
        """A batch, padded on the left. Beams expand the features in place, so each call gets its own."""
        if self.redoes_whole_batch or not (join := self.family.join_features):
            return self._process([encoding.photo for encoding in encodings], instructions)
        prompts = list(map(self._prompt, encodings, instructions))
        longest, blank = max(len(prompt["input_ids"]) for prompt in prompts), self.tokenizer.pad_token_id or 0
        inputs: dict[str, Any] = {
            name: torch.stack(
                [pad(one[name], (longest - len(one[name]), 0), value=blank * (name == "input_ids")) for one in prompts]
            )
            for name in prompts[0]
        }
        features = [encoding.features.to(self.model.device) for encoding in encodings if encoding.features is not None]
        return inputs | {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=join(features))}}

    def generation_inputs(self, drafts: Sequence[Draft], options: Options) -> dict[str, Any]:
        """Return the prompts, with beams only where several texts or a required word need them."""
        requires = any(draft.constraints.required for draft in drafts)
        beams = max(options.generation.get("num_return_sequences", 1), 3 * requires)
        usual: dict[str, Any] = {"max_new_tokens": NEW_TOKENS[options.length], "do_sample": False}
        usual |= {"forced_eos_token_id": None}  # or a caption that the limit cut would pass for a whole one
        usual |= {} if options.generation.get("do_sample") else {"num_beams": beams}
        hints = (HINT.format(draft.told.phrase) if draft.told and self.reads_names else "" for draft in drafts)
        instructions = [hint + self._instruction(options.length) for hint in hints]
        return self._inputs([draft.encoding for draft in drafts], instructions) | usual

    def tokenize(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return a reply's tokens, with any space that it opens with, and the characters that each covers."""
        tokens, offsets = super().tokenize(self.lead + text)
        return tokens, [(max(0, start - len(self.lead)), end - len(self.lead)) for start, end in offsets]

    def logits(self, encodings: Sequence[PromptedPhoto], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the logits of a reply's tokens alone."""
        inputs = self._inputs(encodings, [self._instruction(None)] * len(encodings))
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.cat([inputs["decoder_input_ids"], ids[:, :-1]], 1)
            return self.model(**inputs).logits[:, -ids.shape[1] :]
        shape, ones = inputs["input_ids"].shape, torch.ones_like(ids[:, 1:])
        reply = {"input_ids": ids[:, :-1], "attention_mask": ones, "token_type_ids": ones * self.family.reply_type}
        for name in [name for name, value in inputs.items() if torch.is_tensor(value) and value.shape == shape]:
            inputs[name] = torch.cat([inputs[name], reply.get(name, torch.zeros_like(ones))], 1)
        last = {"logits_to_keep": ids.shape[1], "use_cache": False}
        return self.model(**inputs, **{name: last[name] for name in last if name in self._arguments}).logits[
            :, -ids.shape[1] :
        ]

    def save_pretrained(self, folder: Path) -> None:
        """Save the adapter alone if there is one, or else the model, and the processor."""
        for part in (*(self._adapter or [self.model]), self.processor):
            part.save_pretrained(folder)
