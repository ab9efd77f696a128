"""BLIP, BLIP-2, GIT and VisionEncoderDecoder behind the captioner interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from nes_hf.features.cache import photo_file
from nes_hf.modeling.errors import NesError, loading, require
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.writer import Draft, Options
from nes_hf.writers.base import Captioner
from nes_hf.writers.transformers_writer import TransformersWriter, checker_options, locate_on_hub

LENGTH_SETTINGS: dict[str | None, dict[str, Any]] = {
    "short": {"length_penalty": 0.0},
    "full": {"min_new_tokens": 16, "max_new_tokens": 48},
}


def _first(token: int | list[int]) -> int:
    return token[0] if isinstance(token, list) else token


class PixelCaptioner(TransformersWriter[PhotoSource]):
    """A transformers model that reads pixel values, in float32 and with an optional LoRA adapter."""

    architecture: str  # a class of transformers, which is imported only when it is used
    language_model: str  # the submodule that a LoRA adapter goes into
    frozen: tuple[str, ...] = ()

    def __init__(self, name: str, hub: dict[str, Any], device: str, peft_rank: int) -> None:
        super().__init__()
        with loading(f"the model {name}"):
            self.model = self.model_class.from_pretrained(name, dtype=torch.float32, **hub).to(choose_device(device))
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **hub)
            self.image_processor = transformers.AutoImageProcessor.from_pretrained(name, **hub)
            self.processor = transformers.AutoProcessor.from_pretrained(name, **hub)
        self.start_token, self.end_token = self._special_tokens()
        for part in self.frozen:
            self.model.get_submodule(part).requires_grad_(False)
        self.adapted = peft_rank > 0
        if self.adapted:
            peft, language = require("peft", "lora"), self.model.get_submodule(self.language_model)
            peft.inject_adapter_in_model(peft.LoraConfig(r=peft_rank, target_modules="all-linear"), language)

    @classmethod
    def load(cls, name: str | Path, held_out_heads: str | Path | None, peft_rank: int, **options: Any) -> Captioner:
        """Return the model in float32, with a LoRA adapter of `peft_rank` if that is above 0."""
        checking = checker_options(name, held_out_heads, options)
        if options.get("instruction"):
            raise NesError(f"{name} takes no instruction. --prompt gives it opening words.")
        captioner = cls(*locate_on_hub(name, options), options.get("device", "auto"), peft_rank)
        captioner.checker_name, captioner.checker_options = checking
        return captioner

    @property
    def model_class(self) -> Any:
        """The class that loads the model."""
        return getattr(transformers, self.architecture)

    def _special_tokens(self) -> tuple[int, int]:
        text = self.model.config.text_config
        return text.bos_token_id, text.sep_token_id

    def encode_photos(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> list[PhotoSource]:
        """Return the photos as files, since these towers may train and so nothing is computed ahead."""
        return [photo_file(photo) if isinstance(photo, bytes) else photo for photo in photos]

    def _pixels(self, encodings: Sequence[PhotoSource]) -> torch.Tensor:
        photos = [load_photo(encoding) for encoding in encodings]
        return self.image_processor(photos, return_tensors="pt")["pixel_values"].to(self.model.device)

    def _shifted(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.cat([torch.full_like(ids[:, :1], self.start_token), ids[:, :-1]], 1)

    def photo_of(self, encoding: PhotoSource) -> PhotoSource:
        """Return the photo, which is its own encoding."""
        return encoding

    def generation_inputs(self, drafts: Sequence[Draft], options: Options) -> dict[str, Any]:
        """Return the pixels, with See or Guess's five beams and 20 tokens."""
        usual = {"num_beams": 1 if options.generation.get("do_sample") else 5, "max_new_tokens": 20}
        pixels = {"pixel_values": self._pixels([draft.encoding for draft in drafts])}
        return pixels | usual | LENGTH_SETTINGS.get(options.length, {})

    def save_pretrained(self, folder: Path) -> None:
        """Save the model, with any adapter merged, and its processor."""
        if self.adapted:  # merged, so that the result loads without peft
            layer = require("peft.tuners.lora", "lora").LoraLayer
            for name, module in list(self.model.named_modules()):
                if isinstance(module, layer):
                    module.merge()
                    self.model.set_submodule(name, module.get_base_layer())
            vars(self.model.get_submodule(self.language_model)).pop("peft_config", None)
            self.adapted = False
        for part in (self.model, self.tokenizer, self.image_processor, self.processor):
            part.save_pretrained(folder)


class Blip(PixelCaptioner):
    """BLIP."""

    architecture, language_model = "BlipForConditionalGeneration", "text_decoder"

    def logits(self, encodings: Sequence[PhotoSource], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the text decoder's logits."""
        return self.model(pixel_values=self._pixels(encodings), input_ids=self._shifted(ids)).logits


class Blip2(PixelCaptioner):
    """BLIP-2, whose vision tower and language model stay frozen."""

    architecture, language_model = "Blip2ForConditionalGeneration", "language_model"
    frozen = ("vision_model", "language_model")

    def _special_tokens(self) -> tuple[int, int]:
        text = self.model.config.text_config
        start = text.bos_token_id if self.model.config.use_decoder_only_language_model else text.decoder_start_token_id
        return start, _first(self.model.generation_config.eos_token_id or text.eos_token_id)

    def logits(self, encodings: Sequence[PhotoSource], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the language model's logits after the query tokens."""
        config, shifted = self.model.config, self._shifted(ids)
        image = ids.new_full((len(ids), config.num_query_tokens), config.image_token_id)
        if config.use_decoder_only_language_model:
            text = {"input_ids": torch.cat([image, shifted], 1)}
        else:  # as `generate` starts its encoder
            start = torch.full_like(ids[:, :1], config.text_config.bos_token_id)
            text = {"input_ids": torch.cat([image, start], 1), "decoder_input_ids": shifted}
        return self.model(pixel_values=self._pixels(encodings), **text).logits[:, -ids.shape[1] :]


class Git(PixelCaptioner):
    """GIT."""

    architecture, language_model = "GitForCausalLM", "git.encoder"

    def _special_tokens(self) -> tuple[int, int]:
        return self.model.config.bos_token_id, self.model.config.eos_token_id

    def logits(self, encodings: Sequence[PhotoSource], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the logits after the photo's tokens."""
        text = {"input_ids": self._shifted(ids), "attention_mask": torch.ones_like(ids)}
        return self.model(pixel_values=self._pixels(encodings), **text).logits[:, -ids.shape[1] :]


class EncoderDecoder(PixelCaptioner):
    """Any VisionEncoderDecoder model."""

    architecture, language_model = "VisionEncoderDecoderModel", "decoder"

    def _special_tokens(self) -> tuple[int, int]:
        if (pooler := getattr(self.model.encoder, "pooler", None)) is not None:
            pooler.requires_grad_(False)  # nothing reads it
        sources = (self.model.generation_config, self.model.config, self.tokenizer)
        start, end = (
            next(token for name in names for source in sources if (token := getattr(source, name, None)) is not None)
            for names in (("decoder_start_token_id", "bos_token_id"), ("eos_token_id", "sep_token_id"))
        )
        return start, _first(end)

    def logits(self, encodings: Sequence[PhotoSource], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the decoder's logits."""
        return self.model(pixel_values=self._pixels(encodings), decoder_input_ids=self._shifted(ids)).logits
