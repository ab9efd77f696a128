"""What captioning, evaluation, counterfactuals and the demo need of a captioner."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from PIL import Image
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from nes_hf.features.photos import Pending
from nes_hf.modeling.decoder import pad_tokens
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.judge import Description
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.objects import OBJECT_NAMES
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.terms import TermList
from nes_hf.modeling.writer import Options

Encoding = TypeVar("Encoding")  # a photo, after all that a captioner's frozen parts do with it


class Prepared(NamedTuple):
    """A photo as it was given and, where later steps need it, decoded or read for NES's encoder."""

    photo: Image.Image | None
    source: PhotoSource
    pending: Pending | None = None


def token_log_probs(log_probs: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Return each token's log-probability: log_probs (rows, length, vocabulary), ids (rows, length)."""
    return log_probs.gather(-1, ids[..., None]).squeeze(-1)


class Captioner(torch.nn.Module, ABC, Generic[Encoding]):
    """A writer with its encoder and its judge, which can also score captions."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    end_token: int

    @classmethod
    def load(cls, name: str | Path, held_out_heads: str | Path | None, peft_rank: int, **options: Any) -> "Captioner":
        """Return the captioner in a folder or on the Hub, which is what the table of captioners calls."""
        raise NotImplementedError

    @abstractmethod
    def encode_photos(self, photos: Sequence[PhotoSource], images: Sequence[str]) -> list[Encoding]:
        """Encode photos for repeated use. `images` are their ids, whose own captions they must not see, or empty."""

    @abstractmethod
    def logits(self, encodings: Sequence[Encoding], ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return (batch, length, vocabulary), where [:, j] has seen the photo and the tokens before j."""

    @abstractmethod
    def captions(self, encodings: Sequence[Encoding], **generation: Any) -> list[list[str]]:
        """Return `num_return_sequences` captions for each photo, best first."""

    @abstractmethod
    def save_pretrained(self, folder: Path) -> None:
        """Save the captioner as an ordinary model of its kind."""

    @property
    def nouns(self) -> TermList:
        """The nouns that can be recognised in its captions."""
        return OBJECT_NAMES

    @property
    def language(self) -> str:
        """The tag of the language that it writes."""
        return "en"

    @property
    def checker(self) -> NesModel | None:
        """The model that judges its captions, if it has one."""
        return None

    @property
    def detector_name(self) -> str | None:
        """The detector that `verify` would use."""
        return None

    def known_captions(self) -> Iterable[tuple[str, str | None]]:
        """Return the captions that it can look up, each with its image id."""
        return ()

    def prepare(self, photo: PhotoSource, verify: bool = False) -> Prepared:
        """Do the work on one photo that can run in a background thread."""
        return Prepared(load_photo(photo), photo)

    def encode_prepared(self, prepared: Sequence[Prepared]) -> list[Encoding]:
        """Encode photos for one use."""
        return self.encode_photos([one.photo for one in prepared if one.photo], [])

    def encode_texts(self, texts: Sequence[str], captions: Sequence[str], images: Sequence[str]) -> list[Encoding]:
        """Encode texts in place of photos. Each is one of `captions`, whole or with a phrase removed."""
        raise NesError("Counterfactuals from text alone need an NES model; this captioner can only read photos.")

    def describe(
        self, encodings: Sequence[Encoding], photos: Sequence[PhotoSource] | None = None, **options: Any
    ) -> list[list[Description]]:
        """Return `num_return_sequences` descriptions of each photo, best first, under `Options` given by name."""
        if asked := Options.of(**options).asked:
            raise NesError(f"--{asked[0]} needs an NES model or a transformers captioner.")
        return [list(map(Description, texts)) for texts in self.captions(encodings, **Options.of(**options).generation)]

    def describe_prepared(self, prepared: Sequence[Prepared], **options: Any) -> list[Description]:
        """Return the best description of each photo."""
        described = self.describe(self.encode_prepared(prepared), [one.source for one in prepared], **options)
        return [best for best, *_ in described]

    def measurements(self, encodings: Sequence[Encoding]) -> list[dict[str, float]]:
        """Return figures on how the captioner treats each photo, for experiments."""
        return [{} for _ in encodings]

    def styled(self, caption: str) -> str:
        """Return the caption as this model writes captions."""
        return caption

    def tokenize(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the tokens with the end of text, and the characters that each of the others covers."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [*encoded["input_ids"], self.end_token], encoded["offset_mapping"]

    def log_probs(self, encodings: Sequence[Encoding], tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the log-softmax of `logits` for rows of tokens."""
        ids, mask = (part.to(self.model.device) for part in pad_tokens(tokens, self.end_token))
        return self.logits(encodings, ids, mask).float().log_softmax(-1)
