"""NES and its baselines behind the captioner interface."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from nes_hf.features.embedding import embed_captions
from nes_hf.features.noise import Noise
from nes_hf.features.photos import CachedEncoding
from nes_hf.hub.loading import load_model
from nes_hf.modeling.datastore import image_mark, text_mark
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.judge import Description
from nes_hf.modeling.memory import Recollection
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.storage import digest
from nes_hf.modeling.terms import TermList
from nes_hf.modeling.writer import Options
from nes_hf.writers.base import Captioner, Prepared
from nes_hf.writers.remembering import RememberingWriter


class NesCaptioner(Captioner[Recollection]):
    """An NES model. A masked photo goes the whole way again: its own embedding, retrieval and entities."""

    model: NesModel

    def __init__(self, model: NesModel, held_out_heads: str | Path | None = None) -> None:
        super().__init__()
        self.model, self.tokenizer, self.end_token = model, model.tokenizer, model.tokenizer.eos_token_id
        self.held_out_heads, self._writer = held_out_heads, RememberingWriter(model)
        CachedEncoding.of(model, held_out_heads)  # which refuses another encoder's heads before any work

    @classmethod
    def load(cls, name: str | Path, held_out_heads: str | Path | None, peft_rank: int, **options: Any) -> Captioner:
        """Return a checkpoint, loaded with the options of `load_model`."""
        if peft_rank:
            raise NesError("peft_rank is for transformers' captioners. An NES model's adapter is its lora_rank.")
        if options.pop("instruction", None):
            raise NesError("An NES model takes no instruction. --prompt gives it opening words.")
        if options.pop("checker", None):
            raise NesError("An NES model checks its own captions, so it takes no --checker.")
        datastore = options.pop("datastore", None)
        model = load_model(name, **options)
        if datastore is not None:
            model.use_datastore(datastore, embed_captions)  # should it need embedding again, then through the cache
        return cls(model, held_out_heads)

    @property
    def nouns(self) -> TermList:
        """The model's terms, its datastore's, and COCO's objects."""
        return self.model.memory.nouns

    @property
    def language(self) -> str:
        """The tag of the language that it was trained in."""
        return self.model.config.language

    @property
    def checker(self) -> NesModel:
        """The model itself."""
        return self.model

    @property
    def detector_name(self) -> str:
        """The detector in the model's settings."""
        return self.model.config.detector

    def known_captions(self) -> Iterable[tuple[str, str | None]]:
        """Return the datastore's captions."""
        return ((entry.caption, entry.image_id) for entry in self.model.datastore.entries())

    def prepare(self, photo: PhotoSource, verify: bool = False) -> Prepared:
        """Find the photo in the cache, or make the encoders' pixel values. Only the detector needs it decoded."""
        pending = CachedEncoding.of(self.model).begin(photo)
        if not verify:
            return Prepared(None, photo, pending)
        image = load_photo(photo, self.model.min_side(verify=True))
        if (factor := min(image.size) // (2 * self.model.min_side(verify=True))) > 1:
            scale, image = image.info["reduced_by"] * factor, image.reduce(factor)
            image.info["reduced_by"] = scale
        return Prepared(image, image, pending)

    def encode_prepared(self, prepared: Sequence[Prepared]) -> list[Recollection]:
        """Encode what the cache lacked, retrieve captions and sort their entities."""
        pending = [one.pending for one in prepared if one.pending]
        return self.model.memory.recall(CachedEncoding.of(self.model).finish(pending))

    def features(self, photos: Sequence[PhotoSource], images: Sequence[str] = ()) -> list[PhotoFeatures]:
        """Return the photos' features through the cache, with their regions if the model judges."""
        return CachedEncoding.of(self.model, self.held_out_heads)(photos, images)

    def encode_photos(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> list[Recollection]:
        """Return what the model recalls for photos, whose features go through the cache."""
        return self.model.memory.recall(self.features(photos, images), [[image_mark(image)] for image in images])

    def encode_texts(self, texts: Sequence[str], captions: Sequence[str], images: Sequence[str]) -> list[Recollection]:
        """Embed texts with noise, the same for a caption with and without its phrase so that only that differs."""
        embedded = []
        for encoder, level in ((self.model.encoder, "input_noise"), (self.model.retrieval_encoder, "query_noise")):
            noise, vectors = Noise(getattr(encoder.calibration, level)), embed_captions(encoder, texts).float()
            seeds = (torch.Generator().manual_seed(int(digest(caption)[:8], 16)) for caption in captions)
            embedded.append(torch.stack([noise(vector, seed) for vector, seed in zip(vectors, seeds, strict=True)]))
        exclude = [[text_mark(caption), image_mark(image)] for caption, image in zip(captions, images, strict=True)]
        return self.model.memory.recall(list(map(PhotoFeatures, *embedded)), exclude)

    def describe(
        self, encodings: Sequence[Recollection], photos: Sequence[PhotoSource] | None = None, **options: Any
    ) -> list[list[Description]]:
        """Return the model's descriptions, with their entities and confidence."""
        if self._writer.memory is not self.model.memory:
            self._writer = RememberingWriter(self.model)
        return self.model.describe(encodings, Options.of(**options), photos, self._writer)

    def captions(self, encodings: Sequence[Recollection], **generation: Any) -> list[list[str]]:
        """Return the text of those descriptions."""
        return [[description.caption for description in found] for found in self.describe(encodings, **generation)]

    @torch.no_grad()
    def measurements(self, encodings: Sequence[Recollection]) -> list[dict[str, float]]:
        """Return the share of each prefix that is suppressed."""
        inputs = self.model.writer.condition(encodings)
        _, shares = self.model.suppress(self.model.map_to_prefix(inputs), inputs)
        return [{"suppressed_share": share} for share in shares.tolist()]

    def styled(self, caption: str) -> str:
        """Return the caption tidied, if the model was trained on tidied ones."""
        stages = self.model.parts.history.get("stages", [])
        is_tidy = all(stage["settings"].get("tidy_captions", True) for stage in stages)
        return self.model.memory.language.tidy(caption) if is_tidy else caption

    def logits(self, encodings: Sequence[Recollection], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the decoder's logits after each photo's prefix and prompt."""
        return self.model(input_ids=ids, attention_mask=mask, **self.model.writer.condition(encodings)).logits

    def save_pretrained(self, folder: Path) -> None:
        """Save the whole checkpoint."""
        self.model.save_pretrained(folder)
