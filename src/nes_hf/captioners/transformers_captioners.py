"""BLIP, BLIP-2 and VisionEncoderDecoder behind the captioner interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from nes_hf.captioners.base import Captioner
from nes_hf.modeling.devices import choose_device
from nes_hf.modeling.errors import NesError, loading, require
from nes_hf.modeling.hub_names import split_revision
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.preparation.cache import photo_file


def _first(token: int | list[int]) -> int:
    return token[0] if isinstance(token, list) else token


class TransformersCaptioner(Captioner[PhotoSource]):
    """A transformers model that reads pixel values, in float32 and with an optional LoRA adapter."""

    model_class: type[transformers.PreTrainedModel]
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
        if options.get("settings") or options.get("datastore") or held_out_heads:
            raise NesError(f"{name} is no NES model, so it takes no NES settings, datastore or held-out heads.")
        return cls(*split_revision(str(name), {}), options.get("device", "auto"), peft_rank)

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

    @torch.no_grad()
    def captions(self, encodings: Sequence[PhotoSource], **generation: Any) -> list[list[str]]:
        """Generate captions, by default with See or Guess's five beams and 20 tokens."""
        usual = {"num_beams": 1 if generation.get("do_sample") else 5, "max_new_tokens": 20}  # the paper's
        ids = self.model.generate(pixel_values=self._pixels(encodings), **usual | generation)
        ids = [
            [token for token in row if token != getattr(self.model.config, "image_token_id", None)]
            for row in ids.tolist()
        ]
        texts = [" ".join(text.split()) for text in self.tokenizer.batch_decode(ids, skip_special_tokens=True)]
        each = len(texts) // len(encodings)
        return [texts[start : start + each] for start in range(0, len(texts), each)]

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


class Blip(TransformersCaptioner):
    """BLIP."""

    model_class, language_model = transformers.BlipForConditionalGeneration, "text_decoder"

    def logits(self, encodings: Sequence[PhotoSource], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the text decoder's logits."""
        return self.model(pixel_values=self._pixels(encodings), input_ids=self._shifted(ids)).logits


class Blip2(TransformersCaptioner):
    """BLIP-2, whose vision tower and language model stay frozen."""

    model_class, language_model = transformers.Blip2ForConditionalGeneration, "language_model"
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


class EncoderDecoder(TransformersCaptioner):
    """Any VisionEncoderDecoder model."""

    model_class, language_model = transformers.VisionEncoderDecoderModel, "decoder"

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
