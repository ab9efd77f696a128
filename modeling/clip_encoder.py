"""Encoders from open_clip."""

import importlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from torch import nn

from .encoders import Calibration, Encoder, calibration_from_logits
from .errors import NesError, loading
from .hub import Hub, split_revision
from .photos import View
from .storage import copy_files, digest, folder_digests, read_json

CONFIG = "open_clip_config.json"
# For OpenAI's CLIP: the CLIPScore scale, the NES paper's threshold, and ViECap's and IFCap's noise.
CLIP = Calibration(
    score_scale=2.5,
    entity_threshold=0.2,
    synonym_threshold=0.95,
    temperature=0.01,
    input_noise=0.016**0.5,
    query_noise=0.04**0.5,
)
PUBLISHED_CALIBRATIONS = {"openai": CLIP}  # by open_clip's tag for the weights


class ClipEncoder(Encoder):
    """An open_clip model: `ARCHITECTURE` (OpenAI's), `ARCHITECTURE:TAG`, `hf-hub:ID` or `local-dir:PATH`."""

    kind = "open_clip"

    def __init__(self, name: str, hub: Hub | None = None) -> None:
        super().__init__(hub)
        # By importlib, because transformers would otherwise import it, slowly, for checkpoints that never use it.
        self.library = importlib.import_module("open_clip")
        self.name = name
        with loading(f"the encoder {name}"):
            if name.startswith(("local-dir:", "hf-hub:")):
                self.repository = name.partition(":")[2]
                folder = Path(self.repository) if self.is_local else self._fetch(CONFIG).parent
                settings = read_json(folder / CONFIG)
                self.architecture = f"local-dir:{folder}"
                model, preprocess = settings["model_cfg"], settings.get("preprocess_cfg", {})
            else:
                model, preprocess = self._find_pretrained()
        self.width, tag = model["embed_dim"], self.name.rpartition(":")[2]
        if tag in PUBLISHED_CALIBRATIONS:
            self.calibration = PUBLISHED_CALIBRATIONS[tag]
        self.is_calibrated = tag in PUBLISHED_CALIBRATIONS
        size = model["vision_cfg"].get("image_size", 224)
        self.view = View(
            size=size if isinstance(size, int) else size[0],
            mean=list(preprocess.get("mean") or self.library.OPENAI_DATASET_MEAN),
            std=list(preprocess.get("std") or self.library.OPENAI_DATASET_STD),
            resize_mode=preprocess.get("resize_mode") or "shortest",
            interpolation=preprocess.get("interpolation") or "bicubic",
        )
        self.fingerprints = folder_digests(Path(self.repository)) if self.is_local else [digest(self.name)]
        self.photo_tower_id = self.text_tower_id = self.fingerprint = self.fingerprints[0]

    @classmethod
    def recognises(cls, name: str, hub: Hub, checkpoint: Path) -> bool:
        """Take any name, and leave it to open_clip to say which it knows."""
        return True

    @classmethod
    def open(cls, name: str, hub: Hub, checkpoint: Path) -> Encoder:
        """Return the encoder of that name, which for a local folder may lack its `local-dir:`."""
        folder = checkpoint / name.removeprefix("local-dir:")
        is_local = name.startswith("local-dir:") or os.path.isfile(folder / CONFIG)
        return cls(f"local-dir:{folder.resolve()}" if is_local else name, hub)

    @cached_property
    def calibration(self) -> Calibration:  # type: ignore[override]
        """What the model's own logit scale and bias say of its cosines, until captions or photos refine it."""
        model = self.tower("both")
        bias = None if getattr(model, "logit_bias", None) is None else float(model.logit_bias)
        return calibration_from_logits(float(model.logit_scale), bias, self.width)

    @property
    def is_local(self) -> bool:
        """Whether its weights are in a folder."""
        return self.name.startswith("local-dir:")

    def _find_pretrained(self) -> tuple[dict[str, Any], dict[str, Any]]:
        architecture, _, tag = self.name.replace("/", "-").partition(":")
        tag = tag or "openai"
        pretrained = self.library.get_pretrained_cfg(architecture, tag)
        if not pretrained.get("hf_hub"):
            raise NesError(
                f"Unknown encoder {self.name!r}. Give a folder made by `nes-hf align`, or an open_clip name such as "
                "RN50, ViT-B-32:laion2b_s34b_b79k, hf-hub:ID or local-dir:PATH."
            )
        # Weights trained with QuickGELU load into the plain architecture with only a warning, and embed wrongly.
        if pretrained.get("quick_gelu") and not architecture.endswith("-quickgelu"):
            architecture += "-quickgelu"
        self.name, self.architecture = f"{architecture}:{tag}", architecture
        self.repository = pretrained["hf_hub"].rstrip("/")
        return self.library.get_model_config(architecture), pretrained

    def _fetch(self, file_name: str) -> Path:
        """open_clip's own download takes no token, revision or offline flag."""
        repository, hub = split_revision(self.repository, self.hub)
        return Path(hf_hub_download(repository, file_name, **hub))

    @cached_property
    def _weights(self) -> str | None:
        if self.is_local:
            return None
        with loading(f"the weights of the encoder {self.name} from {self.repository}"):
            try:
                return str(self._fetch("open_clip_model.safetensors"))
            except EntryNotFoundError:
                return str(self._fetch("open_clip_pytorch_model.bin"))

    def check_reachable(self) -> None:
        """Load the model."""
        self.tower("both")

    def _load_tower(self, name: str) -> nn.Module:
        weights = self._weights
        with loading(f"the encoder {self.name}"):
            model = self.library.create_model(
                self.architecture,
                pretrained=None if ":" in self.architecture else weights,
                cache_dir=self.hub.get("cache_dir"),
                require_pretrained=True,
            )
        # BatchNorm's running statistics stay whole: small variances vanish in float16, and large ones overflow.
        for module in model.modules():
            if not isinstance(module, nn.BatchNorm2d):
                for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                    if tensor.is_floating_point() and tensor.ndim:  # nor is the logit scale rounded
                        tensor.data = tensor.data.to(self.dtype)
        return model

    @cached_property
    def _tokenizer(self) -> Any:
        name = self.name if self.name.startswith("hf-hub:") and self._needs_tokenizer_files else self.architecture
        with loading(f"the tokenizer of {self.name}"):
            return self.library.get_tokenizer(name.partition("@")[0], cache_dir=self.hub.get("cache_dir"))

    @property
    def _needs_tokenizer_files(self) -> bool:
        return "hf_tokenizer_name" in read_json(self._fetch(CONFIG))["model_cfg"]["text_cfg"]

    @property
    def max_tokens(self) -> int:
        """Its context length."""
        return int(self._tokenizer.context_length)

    @property
    def _is_causal(self) -> bool:
        model = self.tower("both")
        return type(model).__name__ == "CLIP" and model.attn_mask is not None and model.text_pool_type == "argmax"

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return open_clip's tokens, without their padding where the tower is causal."""
        tokens = self._tokenizer(list(texts))
        if not self._is_causal:  # such a tower reads its padding too
            return tokens.tolist()
        return [row[: end + 1] for row, end in zip(tokens.tolist(), tokens.argmax(-1).tolist(), strict=True)]

    def count_overlong(self, texts: Sequence[str]) -> int:
        """Return how many of the texts fill the context."""
        return int((self._tokenizer(list(texts))[:, -2] != self._tokenizer([""])[0, -2]).sum())

    def _run_text_tower(self, tokens: list[list[int]]) -> torch.Tensor:
        model = self.tower("both")
        ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in tokens], batch_first=True).to(self.device)
        if not self._is_causal:
            return model.encode_text(ids)
        # A causal tower's last token never sees the padding behind it, so the tower runs on the text alone.
        length = ids.shape[1]
        hidden = model.token_embedding(ids) + model.positional_embedding[:length]
        hidden = model.transformer(hidden, attn_mask=model.attn_mask[:length, :length])
        pooled = model.ln_final(hidden[torch.arange(len(ids)), ids.argmax(-1)])
        projection = model.text_projection
        if projection is None:
            return pooled
        return projection(pooled) if isinstance(projection, nn.Linear) else pooled @ projection

    def _run_photo_tower(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.tower("both").encode_image(pixel_values)

    def save(self, checkpoint: Path, folder: str) -> str:
        """Copy a local model's files, and return the name that finds it."""
        if not self.is_local:
            return self.name
        copy_files(Path(self.repository), checkpoint / folder)
        return f"local-dir:{folder}"
