"""A vision backbone and a sentence encoder, joined by a small fitted head."""

import inspect
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import normalize
from transformers import AutoConfig, AutoModel, AutoTokenizer

from .encoders import Calibration, Encoder, Hub, auto_options, split_revision
from .errors import loading
from .int8 import use_int8
from .ownership import ATTRIBUTES, NO_CONVERSION
from .photos import View
from .storage import FORMAT_VERSION, check_version, copy_files, digest, folder_digests, read_json, write_json

SETTINGS = "aligned.json"
WEIGHTS = "head.safetensors"


class Head(nn.Module):
    """From the backbone's output to the sentence encoder's space."""

    def __init__(self, looks: int, hidden: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(looks)), nn.Buffer(torch.ones(looks))
        self.drop = nn.Dropout(dropout)
        self.inner, self.outer = nn.Linear(looks, hidden), nn.Linear(hidden, width)

    @classmethod
    def from_weights(cls, weights: dict[str, torch.Tensor]) -> "Head":
        hidden, looks = weights["inner.weight"].shape
        with torch.device("meta"):
            head = cls(looks, hidden, len(weights["outer.weight"]))
        head.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
        return head.eval().requires_grad_(False)

    def forward(self, looks: torch.Tensor) -> torch.Tensor:
        hidden = nn.functional.gelu(self.inner(self.drop((looks - self.mean) / self.deviation)))
        return normalize(self.outer(self.drop(hidden)).float(), dim=-1)


class AlignedEncoder(Encoder):
    """`towers` names the `photo` and the `text` model. `nes-hf align` sets `head` and `calibration`."""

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
    def load(cls, folder: Path, hub: Hub | None = None) -> "AlignedEncoder":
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
        self.head, self.calibration = head, calibration
        self.fingerprints = [digest(*ids, head.outer.weight.half().numpy().tobytes()) for ids in self._tower_ids]
        self.fingerprint = self.fingerprints[0]

    def save(self, checkpoint: Path, folder: str) -> str:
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
        for name in self.names.values():
            repository, hub = split_revision(name, self.hub)
            with loading(f"the model {name}"):
                AutoConfig.from_pretrained(repository, **hub)

    def _load_tower(self, name: str) -> nn.Module:
        repository, hub = split_revision(self.names[name], self.hub)
        with loading(f"the model {self.names[name]}"):
            model = AutoModel.from_pretrained(repository, dtype=self.dtype, **auto_options(hub))
        if name == "text":
            return model
        model = getattr(model, "vision_model", model)
        return use_int8(model) if self.int8 else model

    def _look(self, pixel_values: torch.Tensor) -> torch.Tensor:
        tower = self.tower("photo")
        resizable = "interpolate_pos_encoding" in inspect.signature(tower.forward).parameters
        hidden = tower(pixel_values=pixel_values, **({"interpolate_pos_encoding": True} if resizable else {}))[0]
        if hidden.ndim == 4:  # a convolutional feature map
            return torch.cat([hidden.float().mean((2, 3)), hidden.float().amax((2, 3))], dim=-1)
        return torch.cat([hidden[:, 0].float(), hidden[:, 1:].float().mean(1)], dim=-1)

    @torch.no_grad()
    def project(self, looks: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            return self.head(looks)

    @cached_property
    def _tokenizer(self) -> Any:
        repository, hub = split_revision(self.names["text"], self.hub)
        with loading(f"the tokenizer of {repository}"):
            return AutoTokenizer.from_pretrained(repository, **hub)

    @property
    def max_tokens(self) -> int:
        return min(self._tokenizer.model_max_length, getattr(self.tower("text").config, "max_position_embeddings", 512))

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(list(texts), truncation=True, max_length=self.max_tokens)["input_ids"]

    def _read(self, tokens: list[list[int]]) -> torch.Tensor:
        rows = [torch.tensor(row) for row in tokens]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0)
        mask = (torch.arange(ids.shape[1]) < torch.tensor([[len(row)] for row in tokens])).to(self.device)
        hidden = self.tower("text")(input_ids=ids.to(self.device), attention_mask=mask)[0].float()
        return hidden[:, 0] if self.pooling == "first" else (hidden * mask[..., None]).sum(1)
