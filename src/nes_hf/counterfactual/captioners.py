"""What stage two needs of a captioner, chiefly the log-probabilities of tokens given an image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig

from nes_hf.hub.loading import load_model, locate
from nes_hf.modeling.datastore import image_mark, text_mark
from nes_hf.modeling.decoder import pad_tokens
from nes_hf.modeling.encoders import split_revision
from nes_hf.modeling.entities import Reading
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import PhotoSource
from nes_hf.modeling.processing_nes import tidy
from nes_hf.modeling.storage import digest
from nes_hf.preparation.embedding import embed_captions
from nes_hf.preparation.pictures import PhotoEmbedder
from nes_hf.training.noise import Noise

Sight = Any  # a photo, after all that a captioner can do with it before training


class Captioner(torch.nn.Module, ABC):
    model: Any
    tokenizer: Any
    end_token: int

    @abstractmethod
    def see(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> list[Sight]:
        """`images` are the ids of the photos, or of those they were made from."""

    @abstractmethod
    def logits(self, sights: Sequence[Sight], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """(batch, length, vocabulary), where [:, j] has seen the photo and the tokens before j."""

    @abstractmethod
    def captions(self, sights: Sequence[Sight], **generation: Any) -> list[list[str]]:
        """`num_return_sequences` captions for each photo, best first."""

    @abstractmethod
    def save_pretrained(self, folder: Path) -> None:
        """As an ordinary model of its kind."""

    def imagine(self, texts: Sequence[str], captions: Sequence[str], images: Sequence[str]) -> list[Sight]:
        """Texts in place of photos. Each is a training caption, whole or with a phrase removed."""
        raise NesError("Counterfactuals from text alone need an NES model; this captioner can only read photos.")

    def styled(self, caption: str) -> str:
        """The caption as this model writes captions."""
        return caption

    def tokenize(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Tokens with the end of text, and the characters that each of the others covers."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [*encoded["input_ids"], self.end_token], encoded["offset_mapping"]

    def log_probs(self, sights: Sequence[Sight], tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        ids, mask = (part.to(self.model.device) for part in pad_tokens(tokens, self.end_token))
        return self.logits(sights, ids, mask).float().log_softmax(-1)


class NesCaptioner(Captioner):
    """NES and its baselines. A masked photo goes the whole way again: its own embedding, retrieval and entities."""

    def __init__(self, model: NesModel, held_out_heads: str | Path | None = None) -> None:
        super().__init__()
        self.model, self.tokenizer, self.end_token = model, model.tokenizer, model.tokenizer.eos_token_id
        self.embed = PhotoEmbedder(model.encoder, model.retrieval_encoder, held_out_heads)

    def see(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> list[Reading]:
        return self.model.read(*self.embed(photos, images), [[image_mark(image)] for image in images])

    def imagine(self, texts: Sequence[str], captions: Sequence[str], images: Sequence[str]) -> list[Reading]:
        """A caption gets the same noise with and without its phrase, so that only the phrase differs."""
        embedded = []
        for encoder, level in ((self.model.encoder, "input_noise"), (self.model.retrieval_encoder, "query_noise")):
            noise, vectors = Noise(getattr(encoder.calibration, level)), embed_captions(encoder, texts).float()
            seeds = (torch.Generator().manual_seed(int(digest(caption)[:8], 16)) for caption in captions)
            embedded.append(torch.stack([noise(vector, seed) for vector, seed in zip(vectors, seeds, strict=True)]))
        own = [[text_mark(caption), image_mark(image)] for caption, image in zip(captions, images, strict=True)]
        return self.model.read(embedded[0], embedded[1], own)

    def styled(self, caption: str) -> str:
        stages = self.model.parts.history.get("stages", [])
        return tidy(caption) if all(stage["settings"].get("tidy_captions", True) for stage in stages) else caption

    def logits(self, sights: Sequence[Reading], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=mask, **self.model.condition(sights)).logits

    def captions(self, sights: Sequence[Reading], **generation: Any) -> list[list[str]]:
        return [[own.caption for own in described] for described in self.model.describe(sights, **generation)]

    def save_pretrained(self, folder: Path) -> None:
        self.model.save_pretrained(folder)


def load_captioner(
    name: str | Path, held_out_heads: str | Path | None = None, peft_rank: int = 0, **options: Any
) -> Captioner:
    """An NES checkpoint, or a BLIP, BLIP-2 or VisionEncoderDecoder model. `options` are those of `load_model`."""
    repository, hub = split_revision(locate(name), {})
    with loading(f"the model {name}"):
        kind = PreTrainedConfig.get_config_dict(repository, **hub)[0].get("model_type")
    if kind == "nes":
        if peft_rank:
            raise NesError("peft_rank is for transformers' captioners. An NES model's adapter is its lora_rank.")
        return NesCaptioner(load_model(name, **options), held_out_heads)

    from nes_hf.counterfactual.transformers_captioners import KINDS

    if kind not in KINDS:
        raise NesError(f"{name} is no captioner that nes-hf knows. Those are: nes, {', '.join(KINDS)}.")
    if options.get("settings") or options.get("datastore") or held_out_heads:
        raise NesError(f"{name} is a {kind} model, which takes no NES settings, datastore or held-out heads.")
    return KINDS[kind](repository, hub, options.get("device", "auto"), peft_rank)
