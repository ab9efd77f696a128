"""A vision backbone and a sentence encoder, joined by a small fitted head."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import normalize
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedTokenizerBase

from .encoders import Calibration, Encoder
from .errors import loading
from .hub import Hub, auto_options, split_revision
from .int8 import use_int8
from .photos import View
from .storage import (
    ATTRIBUTES,
    FORMAT_VERSION,
    NO_CONVERSION,
    check_version,
    copy_files,
    digest,
    folder_digests,
    read_json,
    write_json,
)

SETTINGS = "aligned.json"
WEIGHTS = "head.safetensors"


class Head(nn.Module):
    """Maps the backbone's output into the sentence encoder's space."""

    def __init__(self, tower_width: int, hidden: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(tower_width)), nn.Buffer(torch.ones(tower_width))
        self.drop = nn.Dropout(dropout)
        self.inner, self.outer = nn.Linear(tower_width, hidden), nn.Linear(hidden, width)

    @classmethod
    def from_weights(cls, weights: dict[str, torch.Tensor]) -> "Head":
        """Return a frozen head with these weights."""
        hidden, tower_width = weights["inner.weight"].shape
        with torch.device("meta"):
            head = cls(tower_width, hidden, len(weights["outer.weight"]))
        head.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
        return head.eval().requires_grad_(False)

    def forward(self, tower_outputs: torch.Tensor) -> torch.Tensor:
        """Return unit vectors."""
        hidden = nn.functional.gelu(self.inner(self.drop((tower_outputs - self.mean) / self.deviation)))
        return normalize(self.outer(self.drop(hidden)).float(), dim=-1)


class AlignedEncoder(Encoder):
    """The `photo` and `text` models that `towers` names, joined by the head that `nes-hf align` fits."""

    kind = "aligned"
    head: Head
    has_int8 = True

    def __init__(self, towers: dict[str, str], view: View, pooling: str, width: int, hub: Hub | None = None) -> None:
        super().__init__(hub)
        self.names, self.view, self.pooling, self.width = towers, view, pooling, width
        self.name = " + ".join(Path(name).name for name in towers.values())
        ids = {role: folder_digests(Path(name)) if Path(name).is_dir() else [name] for role, name in towers.items()}
        self._tower_ids = [
            (digest(photo, asdict(view)), digest(text, pooling)) for photo in ids["photo"] for text in ids["text"]
        ]
        self.photo_tower_id, self.text_tower_id = self._tower_ids[0]

    @classmethod
    def recognises(cls, name: str, hub: Hub, checkpoint: Path) -> bool:
        """Return whether the name is a folder that `nes-hf align` made."""
        return os.path.isfile(checkpoint / name.removeprefix("local-dir:") / SETTINGS)

    @classmethod
    def open(cls, name: str, hub: Hub, checkpoint: Path) -> Encoder:
        """Return the encoder in the folder of that name."""
        return cls.load(checkpoint / name.removeprefix("local-dir:"), hub)

    @classmethod
    def load(cls, folder: Path, hub: Hub | None = None) -> "AlignedEncoder":
        """Read an encoder from its folder."""
        settings = read_json(folder / SETTINGS)
        check_version(settings.get("format_version"), folder)
        with loading(f"the encoder in {folder}"):
            towers = {
                role: str(folder / name) if name.startswith("./") else name for role, name in settings["towers"].items()
            }
            head = Head.from_weights(load_file(folder / WEIGHTS))
            encoder = cls(towers, View(**settings["view"]), settings["pooling"], head.outer.out_features, hub)
            encoder.name = settings["name"]
            encoder.finish(head, Calibration(**settings["calibration"]))
        return encoder

    def finish(self, head: Head, calibration: Calibration) -> None:
        """Take the fitted head and its calibration."""
        self.head, self.calibration = head, calibration
        self.fingerprints = [digest(*ids, head.outer.weight.half().numpy().tobytes()) for ids in self._tower_ids]
        self.fingerprint = self.fingerprints[0]

    def save(self, checkpoint: Path, folder: str) -> str:
        """Write the head, the settings and any local tower, and return the folder's name."""
        target, towers = checkpoint / folder, dict(self.names)
        target.mkdir(parents=True, exist_ok=True)
        for role, name in self.names.items():
            if Path(name).is_dir():
                copy_files(Path(name), target / role)
                towers[role] = f"./{role}"
        save_file({name: value.half() for name, value in self.head.state_dict().items()}, target / WEIGHTS)
        (target / ATTRIBUTES).write_text(NO_CONVERSION)
        settings = {"format_version": FORMAT_VERSION, "name": self.name, "towers": towers, "pooling": self.pooling}
        write_json(target / SETTINGS, settings | {"view": asdict(self.view), "calibration": asdict(self.calibration)})
        return folder

    def check_reachable(self) -> None:
        """Fetch each tower's config."""
        for name in self.names.values():
            repository, hub = split_revision(name, self.hub)
            with loading(f"the model {name}"):
                AutoConfig.from_pretrained(repository, **hub)

    def _load_tower(self, name: str) -> nn.Module:
        repository, hub = split_revision(self.names[name], self.hub)
        with loading(f"the model {self.names[name]}"):
            model = AutoModel.from_pretrained(repository, dtype=self.dtype_of(name), **auto_options(hub))
        if name == "text":
            return model
        model = getattr(model, "vision_model", model)
        return use_int8(model) if self.int8 else model

    def _run_photo_tower(self, pixel_values: torch.Tensor) -> torch.Tensor:
        tower = self.tower("photo")
        resizable = "interpolate_pos_encoding" in inspect.signature(tower.forward).parameters
        hidden = tower(pixel_values=pixel_values, **({"interpolate_pos_encoding": True} if resizable else {}))[0]
        if hidden.ndim == 4:  # a convolutional feature map
            return torch.cat([hidden.float().mean((2, 3)), hidden.float().amax((2, 3))], dim=-1)
        return torch.cat([hidden[:, 0].float(), hidden[:, 1:].float().mean(1)], dim=-1)

    @torch.no_grad()
    def project(self, tower_outputs: torch.Tensor) -> torch.Tensor:
        """Return the head's unit vectors."""
        with torch.autocast("cpu", enabled=False):
            return self.head(tower_outputs)

    @cached_property
    def _tokenizer(self) -> PreTrainedTokenizerBase:
        repository, hub = split_revision(self.names["text"], self.hub)
        with loading(f"the tokenizer of {repository}"):
            return AutoTokenizer.from_pretrained(repository, **hub)

    @property
    def max_tokens(self) -> int:
        """The longest text that the sentence encoder reads."""
        return min(self._tokenizer.model_max_length, getattr(self.tower("text").config, "max_position_embeddings", 512))

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the sentence encoder's tokens."""
        return self._tokenizer(list(texts), truncation=True, max_length=self.max_tokens)["input_ids"]

    def _run_text_tower(self, tokens: list[list[int]]) -> torch.Tensor:
        rows = [torch.tensor(row) for row in tokens]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0)
        mask = (torch.arange(ids.shape[1]) < torch.tensor([[len(row)] for row in tokens])).to(self.device)
        hidden = self.tower("text")(input_ids=ids.to(self.device), attention_mask=mask)[0].float()
        return hidden[:, 0] if self.pooling == "first" else (hidden * mask[..., None]).sum(1)
