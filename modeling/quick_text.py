"""A quick stand-in for a slow text tower: a small sentence encoder, and a linear map to that tower's vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from .errors import loading
from .hub_names import Hub, auto_options, split_revision
from .onednn import onednn_matmul
from .storage import digest, folder_digest
from .terms import check_length

BATCH = 128
LONGEST = 128  # tokens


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
        longest = min(LONGEST, getattr(model.config, "max_position_embeddings", LONGEST))
        tokens = tokenizer(list(map(check_length, texts)), truncation=True, max_length=longest)["input_ids"]
        order = torch.tensor([len(row) for row in tokens]).argsort(stable=True)
        blocks = []
        with torch.autocast(device.type, enabled=False), onednn_matmul(device, torch.float32):
            for rows in order.split(BATCH):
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
