"""What every encoder offers: photos and texts as unit vectors of one space."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from .errors import NesError, loading
from .hardware import choose_dtype, choose_int8, onednn_matmul
from .hub import Hub, auto_options, split_revision
from .photos import View
from .storage import digest, folder_digest
from .terms import check_length

SENTENCE_BATCH = 128
LONGEST_SENTENCE = 128  # tokens

TRUE_PAIR_SCORE = 0.8  # the mean CLIPScore in Table 11 of the NES paper
CLIP_MATCH_LOGIT = 32  # the logit of a true pair under OpenAI's CLIP
# Logits by which the entity threshold lies below a true pair: the paper's for CLIP, and what did best for SigLIP.
SOFTMAX_MARGIN, SIGMOID_MARGIN = 12, 6
SHORT_LIST = 1000  # texts, up to which the true tower is quick enough
TEXT_BATCH = 128
CPU_PHOTO_BATCH = 4  # more photos at once are slower, since their activations outgrow the caches


@dataclass
class SentenceEncoder:
    """A transformers text model, read at three depths, since the lower ones keep the very words of a text."""

    name: str
    hub: Hub = field(default_factory=dict)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        repository, hub = split_revision(self.name, self.hub)
        with loading(f"the sentence encoder {self.name}"), torch.inference_mode(False), torch.random.fork_rng([]):
            model = AutoModel.from_pretrained(repository, dtype=torch.float32, **auto_options(hub))
            return model.eval(), AutoTokenizer.from_pretrained(repository, **hub)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of its files, or its name on the Hub."""
        return folder_digest(Path(self.name)) if Path(self.name).is_dir() else self.name

    @torch.no_grad()
    def features(self, texts: Sequence[str], device: torch.device) -> torch.Tensor:
        """Return each text's mean token at the first, middle and last layer, side by side."""
        model, tokenizer = self._parts
        longest = min(LONGEST_SENTENCE, getattr(model.config, "max_position_embeddings", LONGEST_SENTENCE))
        tokens = tokenizer(list(map(check_length, texts)), truncation=True, max_length=longest)["input_ids"]
        order = torch.tensor([len(row) for row in tokens]).argsort(stable=True)
        blocks = []
        with torch.autocast(device.type, enabled=False), onednn_matmul(device, torch.float32):
            for rows in order.split(SENTENCE_BATCH):
                inputs = tokenizer.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt").to(device)
                layers = model.to(device)(**inputs, output_hidden_states=True).hidden_states
                weights = normalize(inputs["attention_mask"].float(), p=1)[:, None]
                blocks.append(
                    torch.cat([(weights @ layers[depth])[:, 0] for depth in (0, len(layers) // 2, -1)], -1).cpu()
                )
        return torch.cat(blocks)[order.argsort()]


@dataclass
class QuickTextTower:
    """A sentence encoder and its map, whose last row is the bias, with its mean cosine to the true tower."""

    sentences: SentenceEncoder
    weights: torch.Tensor
    held_out_cosine: float

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the sentence encoder and the map, which names its cache."""
        return digest(self.sentences.fingerprint, self.weights.numpy().tobytes())

    def embed_texts(self, texts: Sequence[str], device: torch.device) -> torch.Tensor:
        """Return unit vectors in the true tower's space, (texts, width)."""
        features, weights = self.sentences.features(texts, device), self.weights.float()
        with torch.autocast("cpu", enabled=False):
            return normalize(features @ weights[:-1] + weights[-1], dim=-1)


@dataclass(frozen=True)
class Calibration:
    """The figures that depend on an encoder's geometry. A setting of the same name in NesConfig overrides one."""

    score_scale: float  # times a cosine gives CLIPScore, near 0.8 for a true pair
    entity_threshold: float  # the cosine above which a retrieved entity is kept (equation 5)
    synonym_threshold: float  # the cosine above which two entities count as one
    temperature: float  # of the softmax over cosines
    input_noise: float  # deviation, per dimension, added to a caption's unit vector in training
    query_noise: float  # the same for its retrieval query


def calibration_from_logits(log_scale: float | None, bias: float | None, width: int) -> Calibration:
    """Return what a model's logit scale and bias imply, which for OpenAI's CLIP is the published figures."""
    temperature, spread = 0.01 if log_scale is None else math.exp(-log_scale), (512 / width) ** 0.5
    noise = {"input_noise": spread * 0.016**0.5, "query_noise": spread * 0.04**0.5}
    # A sigmoid loss puts a true pair just past a logit of zero. A softmax fixes no level, so it is taken as CLIP's.
    logit, margin = (-bias, SIGMOID_MARGIN) if bias and bias < 0 else (CLIP_MATCH_LOGIT, SOFTMAX_MARGIN)
    scale, threshold = TRUE_PAIR_SCORE / (logit * temperature), (logit - margin) * temperature
    return Calibration(scale, threshold, synonym_threshold=0.95, temperature=temperature, **noise)


class Moments(NamedTuple):
    """The mean and deviation of photos' and of captions' vectors, in each dimension."""

    photo_mean: torch.Tensor
    photo_deviation: torch.Tensor
    text_mean: torch.Tensor
    text_deviation: torch.Tensor


class Encoder(ABC):
    """A frozen encoder. It is no `nn.Module`, so that no checkpoint, optimiser or `train()` call reaches it.

    Towers load on first use: captioning seldom needs the text tower, and training never needs the other.
    """

    kind: str | None = None  # its key in the table of encoders, which a checkpoint stores
    name: str
    width: int
    view: View
    calibration: Calibration
    fingerprint: str  # equal for encoders whose datastores are interchangeable
    fingerprints: Sequence[str] = ()  # others that stored data may hold for the same files
    photo_tower_id: str  # these two name the caches
    text_tower_id: str
    has_int8 = False
    can_merge_tokens = False
    merged_tokens = 0  # the setting of that name
    has_slow_text_tower = False
    has_regions = False  # whether `encode_regions` gives more than the whole photo
    is_calibrated = True  # False while `calibration` only follows from the logit scale
    fitted_on: dict[str, int] | None = None  # how many captions and photos, once anything was fitted for it
    moments: Moments | None = None
    quick_text_tower: QuickTextTower | None = None
    text_tower = "auto"  # the setting of that name

    def __init__(self, hub: Hub | None = None) -> None:
        self.hub = hub or {}
        self._towers: dict[str, Any] = {}
        self.device, self.dtype, self.int8 = torch.device("cpu"), torch.float32, False

    @classmethod
    def recognises(cls, name: str, hub: Hub, checkpoint: Path) -> bool:
        """Return whether a name that a user gave is of this kind."""
        return False

    @classmethod
    def open(cls, name: str, hub: Hub, checkpoint: Path) -> "Encoder":
        """Return the encoder of that name, which is what the table of encoders calls."""
        raise NotImplementedError

    def place(self, device: torch.device, precision: str = "auto") -> "Encoder":
        """Set the device and precision of the towers, and return the encoder."""
        if precision == "int8" and not (self.has_int8 and device.type == "cpu"):
            raise NesError(f"int8 is for aligned and transformers encoders on a CPU, not for {self.name} on {device}.")
        wanted = device, choose_dtype(device, precision), self.has_int8 and choose_int8(device, precision)
        if wanted != (self.device, self.dtype, self.int8):
            self.device, self.dtype, self.int8 = wanted
            self.unload()  # casting back would not undo the rounding
        return self

    @property
    def arithmetic(self) -> str:
        """What else than its weights decides the photo tower's output, for the name of a cache."""
        return f"{'int8' if self.int8 else self.dtype}-{self.merged_tokens}"

    def dtype_of(self, tower: str) -> torch.dtype:
        """Return the type of a tower's activations. Those between int8 products are float32."""
        return torch.float32 if self.int8 and tower == "photo" else self.dtype

    def merging(self, count: int) -> "Encoder":
        """Set how many tokens the photo tower merges in each layer, and return the encoder."""
        if count and not self.can_merge_tokens:
            raise NesError(f"merged_tokens is for SigLIP's photo tower, not for {self.name}.")
        self.merged_tokens = count
        return self

    def take_calibration(self, calibration: Calibration, fitted_on: dict[str, int]) -> None:
        """Use a fitted calibration, which from now on is saved with the encoder."""
        self.calibration, self.fitted_on, self.is_calibrated = calibration, fitted_on, True

    def quick_tower_for(self, count: int) -> QuickTextTower | None:
        """Return the quick text tower if so many texts should go through it, as a long list does on a CPU."""
        if self.text_tower == "quick" and not self.quick_text_tower:
            raise NesError(f"{self.name} has no quick text tower. `nes-hf fit-encoder` makes one.")
        saves_time = self.text_tower == "auto" and self.device.type == "cpu" and count > SHORT_LIST
        return self.quick_text_tower if saves_time or self.text_tower == "quick" else None

    def unload(self) -> None:
        """Free the towers, which load again on their next use."""
        self._towers.clear()

    def tower(self, name: str) -> Any:
        """Return a tower by its name, loading it if need be."""
        if name not in self._towers:
            with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
                self._towers[name] = self._load_tower(name).eval().requires_grad_(False).to(self.device)
        return self._towers[name]

    @torch.no_grad()
    def _in_batches(self, run: Callable[[torch.Tensor], torch.Tensor], pixel_values: torch.Tensor) -> torch.Tensor:
        batches = pixel_values.split(CPU_PHOTO_BATCH) if self.device.type == "cpu" else [pixel_values]
        dtype = self.dtype_of("photo")
        with torch.autocast(self.device.type, enabled=False), onednn_matmul(self.device, dtype):
            return torch.cat([run(batch.to(self.device, dtype)) for batch in batches]).float().cpu()

    def encode_pixels(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return the photo tower's output, the costly half of `embed_photos` and the one worth caching."""
        return self._in_batches(self._run_photo_tower, pixel_values)

    def encode_regions(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return that output and then one for each region of the photo, (photos, 1 + regions, width), in one pass."""
        return self._in_batches(self._run_on_regions, pixel_values)

    def _run_on_regions(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self._run_photo_tower(pixel_values)[:, None]

    def project(self, tower_outputs: torch.Tensor) -> torch.Tensor:
        """Return unit vectors from the photo tower's output."""
        return normalize(tower_outputs, dim=-1)

    def embed_photos(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return a unit vector for each photo's pixel values."""
        return self.project(self.encode_pixels(pixel_values))

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str], rough: bool = False) -> torch.Tensor:
        """Return unit vectors, (texts, width). With `rough`, a tower may merge tokens to save time."""
        vectors = torch.empty(len(texts), self.width)
        run = self._run_rough_text_tower if rough else self._run_text_tower
        if not texts:
            return vectors
        tokens = self.tokenize(list(map(check_length, texts)))
        order = sorted(range(len(texts)), key=lambda row: len(tokens[row]))  # to save padding
        with torch.autocast(self.device.type, enabled=False), onednn_matmul(self.device, self.dtype):
            for start in range(0, len(order), TEXT_BATCH):
                rows = order[start : start + TEXT_BATCH]
                vectors[rows] = run([tokens[row] for row in rows]).float().cpu()
        return normalize(vectors, dim=-1)

    def _run_rough_text_tower(self, tokens: list[list[int]]) -> torch.Tensor:
        return self._run_text_tower(tokens)

    def count_overlong(self, texts: Sequence[str]) -> int:
        """Return how many of the texts reach `max_tokens`."""
        return sum(len(tokens) >= self.max_tokens for tokens in self.tokenize(texts))

    @abstractmethod
    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, cut at `max_tokens`."""

    @property
    @abstractmethod
    def max_tokens(self) -> int:
        """The longest text that the encoder reads."""

    @abstractmethod
    def check_reachable(self) -> None:
        """Fail now, with a short message, if the weights cannot be had."""

    @abstractmethod
    def save(self, checkpoint: Path, folder: str) -> str:
        """Copy whatever is local into `checkpoint / folder`, and return the name that finds the encoder again."""

    @abstractmethod
    def _load_tower(self, name: str) -> nn.Module: ...

    @abstractmethod
    def _run_photo_tower(self, pixel_values: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _run_text_tower(self, tokens: list[list[int]]) -> torch.Tensor: ...
