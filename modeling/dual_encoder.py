"""Dual encoders from transformers: CLIP, SigLIP and their like.

SigLIP's towers run layer by layer here, so that tokens can merge, regions get vectors and a CPU gets its quickest
operators.
"""

import logging
import math
import os
import re
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import nn
from torch.nn.functional import linear, normalize, scaled_dot_product_attention
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from transformers.utils import cached_file

from .encoders import Calibration, Encoder, calibration_from_logits
from .errors import NesError, loading
from .hardware import choose_dtype
from .hub import Hub, auto_options, split_revision
from .int8 import Int8Linear, use_int8
from .photos import View
from .storage import copy_files, digest, folder_digests, read_json

GRID = 7  # regions along each side; larger and overlapping ones told present from absent objects less well

# Classes that load one tower from the whole checkpoint. Any other model type is loaded whole.
_TOWER_CLASSES = {
    "clip": {"photo": "CLIPVisionModelWithProjection", "text": "CLIPTextModelWithProjection"},
    "siglip": {"photo": "SiglipVisionModel", "text": "SiglipTextModel"},
    "siglip2": {"photo": "Siglip2VisionModel", "text": "Siglip2TextModel"},
}
_HUB_ID = re.compile(r"(?!ViT-\w+/\d)\w[\w.-]*/[\w.-]+(@.+)?")  # ViT-B/32 is open_clip's
_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
CPU_TEXT_BATCH = 16  # as for photos, more at once outgrow the caches
MERGED_TEXT_TOKENS = 4  # in each layer, most of them padding


def merge_targets(keys: torch.Tensor, count: int) -> torch.Tensor:
    """Return each token's place, (photos, tokens), once `count` even ones join the odd ones with the nearest keys."""
    keys, (photos, tokens) = normalize(keys.float(), dim=-1), keys.shape[:2]
    cosines, partners = (keys[:, ::2] @ keys[:, 1::2].mT).max(-1)
    joining = cosines.topk(count).indices
    stays = torch.ones(photos, tokens, dtype=torch.bool, device=keys.device).scatter_(1, 2 * joining, False)
    places = stays.cumsum(1) - 1
    return places.scatter(1, 2 * joining, places.gather(1, 2 * partners.gather(1, joining) + 1))


def merge(tokens: torch.Tensor, sizes: torch.Tensor, places: torch.Tensor, left: int) -> tuple[torch.Tensor, ...]:
    """Return the weighted mean of the tokens (photos, tokens, width) at each of `left` places, and their sizes."""
    rows = (places + left * torch.arange(len(places), device=places.device)[:, None]).flatten()
    merged_sizes = sizes.new_zeros(len(places), left).scatter_add_(1, places, sizes)
    weighted = (tokens * (sizes / merged_sizes.gather(1, places))[..., None].to(tokens.dtype)).flatten(0, 1)
    merged = weighted.new_zeros(len(places) * left, tokens.shape[-1]).index_add_(0, rows, weighted)
    return merged.unflatten(0, (-1, left)), merged_sizes


def _attend(layer: Any, tokens: torch.Tensor, sizes: torch.Tensor | None, asking: slice) -> tuple[torch.Tensor, ...]:
    """The `asking` tokens after a layer's attention, and all tokens' keys."""
    attention, normed = layer.self_attn, layer.layer_norm1(tokens)
    queries, keys, values = (
        projected.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for projected in (attention.q_proj(normed[:, asking]), attention.k_proj(normed), attention.v_proj(normed))
    )
    # A token draws as much attention as those that it stands for would have.
    bias = None if sizes is None else sizes.log()[:, None, None].to(tokens.dtype)
    dtype = choose_dtype(tokens.device) if isinstance(attention.q_proj, Int8Linear) else tokens.dtype
    if tokens.is_cpu and dtype == torch.bfloat16:  # where the fused operator takes twice as long as two products
        scores = (queries * attention.scale).to(dtype) @ keys.to(dtype).mT
        attended = (scores if bias is None else scores.add_(bias)).softmax(-1) @ values.to(dtype)
    else:
        attended = scaled_dot_product_attention(queries, keys, values, bias)
    return tokens[:, asking] + attention.out_proj(attended.transpose(1, 2).flatten(2)), keys


def _tanh_gelu(inner: torch.Tensor) -> torch.Tensor:
    """The same function through a sigmoid, since a CPU's tanh is slow."""
    scale = 2 * math.sqrt(2 / math.pi)
    return inner.square().mul_(0.044715 * scale).add_(scale).mul_(inner).sigmoid_().mul_(inner)


def _feed_forward(layer: Any, tokens: torch.Tensor) -> torch.Tensor:
    mlp, normed = layer.mlp, layer.layer_norm2(tokens)
    if not tokens.is_cpu or mlp.config.hidden_act != "gelu_pytorch_tanh":
        return tokens + mlp(normed)
    is_rounded = tokens.dtype == torch.bfloat16 or isinstance(mlp.fc1, Int8Linear)  # then the exact GELU is as near
    return tokens + mlp.fc2((torch.ops.aten.gelu_ if is_rounded else _tanh_gelu)(mlp.fc1(normed)))


def run_photo_tower(tower: Any, pixel_values: torch.Tensor, count: int) -> torch.Tensor:
    """Return the last hidden states, (photos, patches, width), with `count` tokens merged in each layer."""
    tokens = tower.embeddings(pixel_values).contiguous()
    sizes = torch.ones(tokens.shape[:2], device=tokens.device)
    token_of_patch = torch.arange(tokens.shape[1], device=tokens.device).expand(len(tokens), -1)
    for layer in tower.encoder.layers:
        tokens, keys = _attend(layer, tokens, sizes if count else None, slice(None))
        if joining := min(count, tokens.shape[1] // 2):
            places = merge_targets(keys.mean(1), joining)
            tokens, sizes = merge(tokens, sizes, places, tokens.shape[1] - joining)
            token_of_patch = places.gather(1, token_of_patch)
        tokens = _feed_forward(layer, tokens)
    tokens = tower.post_layernorm(tokens)
    return tokens.take_along_dim(token_of_patch[..., None], 1) if count else tokens


def run_text_tower(tower: Any, input_ids: torch.Tensor, count: int = 0) -> torch.Tensor:
    """Return a vector for each padded text, with `count` tokens merged in each layer. The last token gives it."""
    tokens, (*layers, last) = tower.embeddings(input_ids).to(tower.head.weight.dtype), tower.encoder.layers
    sizes = torch.ones(tokens.shape[:2], device=tokens.device)
    for layer in layers:
        tokens, _ = _attend(layer, tokens, sizes if count else None, slice(None))
        if joining := min(count, (tokens.shape[1] - 1) // 2):
            left, places = tokens.shape[1] - 1 - joining, merge_targets(tokens[:, :-1], joining)
            tokens, sizes = merge(tokens, sizes, torch.nn.functional.pad(places, (0, 1), value=left), left + 1)
        tokens = _feed_forward(layer, tokens)
    tokens, _ = _attend(last, tokens, sizes if count else None, slice(-1, None))
    return tower.head(tower.final_layer_norm(_feed_forward(last, tokens)[:, 0]))


@cache
def region_masks(side: int) -> torch.Tensor:
    """Return which of a square's patches the whole and each region hold, (1 + regions, side * side)."""
    bands = torch.arange(side) * (count := min(GRID, side)) // side
    regions = (bands[:, None] * count + bands).flatten() == torch.arange(count**2)[:, None]
    return torch.cat([torch.ones_like(regions[:1]), regions])


def pool_regions(head: Any, patches: torch.Tensor) -> torch.Tensor:
    """Run SigLIP's head on all patches (photos, patches, width) and on each region: (photos, 1 + regions, width).

    Regions differ only in what the head may attend to, so the patches' logits and values are made once.
    """
    attention, masks = head.attention, region_masks(math.isqrt(patches.shape[1])).to(patches.device)
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    query = linear(head.probe[0, 0], weights[0], biases[0]).view(attention.num_heads, -1)
    # The keys' bias adds the same to every logit of a head, so the query can pass through their weights first.
    directions = torch.einsum("hd,hdw->hw", query, weights[1].unflatten(0, query.shape)) * query.shape[1] ** -0.5
    logits = (patches @ directions.T).mT[:, :, None].masked_fill(~masks, -torch.inf)
    values = linear(patches, weights[2], biases[2]).unflatten(-1, query.shape).transpose(1, 2)
    pooled = attention.out_proj((logits.softmax(-1) @ values).transpose(1, 2).flatten(2))
    return pooled + head.mlp(head.layernorm(pooled))


# SigLIP's config gets CLIP's token ids by default, and transformers warns of them. Its text tower reads neither.
logging.getLogger("transformers.configuration_utils").addFilter(
    lambda record: not re.search(r"_token_id must be .* got 4940[67]\b", record.getMessage())
)


class DualEncoder(Encoder):
    """A transformers model with a photo tower and a text tower, by its Hub id or folder."""

    kind = "transformers"
    is_calibrated = False
    has_slow_text_tower = True

    def __init__(self, name: str, hub: Hub | None = None) -> None:
        super().__init__(hub)
        self.name, (self.repository, self.options) = name, split_revision(name, self.hub)
        with loading(f"the encoder {name}"):
            self.config = config = transformers.AutoConfig.from_pretrained(self.repository, **self.options)
            model = transformers.MODEL_MAPPING.get(type(config), None)
            if not all(hasattr(model, f"get_{side}_features") for side in ("image", "text")):
                raise NesError(
                    f"{name} is a {config.model_type} model, with no towers for both photos and texts. "
                    "`nes-hf align` joins a vision backbone to a sentence encoder."
                )
            pixels = transformers.ImageProcessingMixin.get_image_processor_dict(self.repository, **self.options)[0]
        self.is_siglip = self.has_regions = config.model_type.startswith("siglip")
        self.can_merge_tokens = config.model_type == "siglip"
        self.has_int8 = config.model_type in _TOWER_CLASSES
        self.width = config.vision_config.hidden_size if self.is_siglip else config.projection_dim
        self.view = self._view(pixels)
        self.fingerprints = folder_digests(Path(name)) if Path(name).is_dir() else [digest(self.kind, name)]
        self.photo_tower_id = self.text_tower_id = self.fingerprint = self.fingerprints[0]

    @classmethod
    def recognises(cls, name: str, hub: Hub, checkpoint: Path) -> bool:
        """Return whether the name is a Hub id, or a folder with a transformers config and no open_clip one."""
        if os.path.isdir(folder := checkpoint / name):
            return (folder / "config.json").is_file() and not (folder / "open_clip_config.json").is_file()
        return bool(_HUB_ID.fullmatch(name))

    @classmethod
    def open(cls, name: str, hub: Hub, checkpoint: Path) -> Encoder:
        """Return the encoder in the folder of that name, or else on the Hub."""
        return cls(str(checkpoint / name) if os.path.isdir(checkpoint / name) else name, hub)

    def _view(self, pixels: dict[str, Any]) -> View:
        """SigLIP 2's NaFlex, which takes any shape, is given the square that fills its budget of patches."""
        vision, siglip = self.config.vision_config, self.is_siglip
        naflex = self.config.model_type == "siglip2"
        return View(
            size=int(pixels.get("max_num_patches", 256) ** 0.5) * vision.patch_size if naflex else vision.image_size,
            mean=list(pixels.get("image_mean") or ([0.5] * 3 if siglip else OPENAI_CLIP_MEAN)),
            std=list(pixels.get("image_std") or ([0.5] * 3 if siglip else OPENAI_CLIP_STD)),
            resize_mode="shortest" if pixels.get("do_center_crop", not siglip) else "squash_unless_strip",
            interpolation=_INTERPOLATIONS.get(pixels.get("resample", 3), "bicubic"),
        )

    def _weights_file(self, tensor: str) -> str | None:
        """The safetensors file that would hold a tensor, or None if the weights are in another format."""
        for name in ("model.safetensors", "model.safetensors.index.json"):
            try:
                path = cached_file(self.repository, name, **self.options)
            except OSError:
                continue
            shard = read_json(Path(path))["weight_map"].get(tensor) if name.endswith(".json") else name
            return shard and cached_file(self.repository, shard, **self.options)
        return None

    def _stored_number(self, name: str) -> float | None:
        if (path := self._weights_file(name)) is None:
            return None
        with loading(f"the encoder {self.name}"), safe_open(path, "pt") as file:
            return float(file.get_tensor(name)) if name in file.keys() else None  # noqa: SIM118

    @cached_property
    def calibration(self) -> Calibration:  # type: ignore[override]
        """What the model's own logit scale and bias say of its cosines, until captions or photos refine it."""
        return calibration_from_logits(
            self._stored_number("logit_scale"), self._stored_number("logit_bias"), self.width
        )

    def check_reachable(self) -> None:
        """Fetch the weights, or load a tower if they are not in safetensors."""
        if self._weights_file("logit_scale") is None:
            self.tower("text")

    def _load_tower(self, name: str) -> nn.Module:
        with loading(f"the encoder {self.name}"):
            if (classes := _TOWER_CLASSES.get(self.config.model_type)) is None:
                options = auto_options(self.options)
                loaded = next(iter(self._towers.values()), None)
                return loaded or transformers.AutoModel.from_pretrained(self.repository, dtype=self.dtype, **options)
            config = self.config.vision_config if name == "photo" else self.config.text_config
            config.projection_dim = self.width  # CLIP keeps it in the whole model's config alone
            other_tower = ["^logit_", "^text_" if name == "photo" else "^vis"]  # whose weights are no surprise
            # SigLIP 2's table of tokens is most of its text tower. Unconverted, only the rows in use are read.
            unconverted = ["token_embedding"] * (self.is_siglip and self.device.type == "cpu")
            settings = {"_keys_to_ignore_on_load_unexpected": other_tower, "_keep_in_fp32_modules_strict": unconverted}
            tower: Any = type(classes[name], (getattr(transformers, classes[name]),), settings)
            tower.__module__ = tower.__base__.__module__  # by which transformers finds how to rename its weights
            model, report = tower.from_pretrained(
                self.repository, config=config, dtype=self.dtype_of(name), output_loading_info=True, **self.options
            )
            if report["missing_keys"]:
                raise NesError(
                    f"The encoder {self.name} lacks weights of its {name} tower, such as {min(report['missing_keys'])}."
                )
        return use_int8(model, spared=("visual_projection",)) if self.int8 and name == "photo" else model

    def _photo_tower_output(self, pixel_values: torch.Tensor) -> Any:
        tower, kind = self.tower("photo"), self.config.model_type
        if kind == "siglip2":
            patch = self.config.vision_config.patch_size
            patches = pixel_values.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
            shapes = torch.tensor([patches.shape[1:3]] * len(patches), device=self.device)
            patches = patches.flatten(3).flatten(1, 2)
            mask = torch.ones(patches.shape[:2], dtype=torch.int32, device=self.device)
            return tower(pixel_values=patches, pixel_attention_mask=mask, spatial_shapes=shapes)
        return (tower if kind in _TOWER_CLASSES else tower.get_image_features)(pixel_values=pixel_values)

    def _run_photo_tower(self, pixel_values: torch.Tensor) -> torch.Tensor:
        if self.can_merge_tokens:
            return self._run_on_regions(pixel_values)[:, 0]
        output = self._photo_tower_output(pixel_values)
        return output.image_embeds if self.config.model_type == "clip" else output.pooler_output

    def _run_on_regions(self, pixel_values: torch.Tensor) -> torch.Tensor:
        if not self.has_regions:
            return super()._run_on_regions(pixel_values)
        tower = self.tower("photo")
        tower = getattr(tower, "vision_model", tower)  # transformers dropped that level within version 5
        if self.can_merge_tokens:
            return pool_regions(tower.head, run_photo_tower(tower, pixel_values, self.merged_tokens))
        return pool_regions(tower.head, self._photo_tower_output(pixel_values).last_hidden_state)

    @cached_property
    def _tokenizer(self) -> transformers.PreTrainedTokenizerBase:
        with loading(f"the tokenizer of {self.name}"):
            return transformers.AutoTokenizer.from_pretrained(self.repository, **self.options)

    @property
    def max_tokens(self) -> int:
        """The text tower's number of positions."""
        return min(self._tokenizer.model_max_length, self.config.text_config.max_position_embeddings)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the text tower's tokens; for SigLIP of lower case, which not all its tokenizers apply."""
        cased = [text.lower() for text in texts] if self.is_siglip else list(texts)
        return self._tokenizer(cased, truncation=True, max_length=self.max_tokens, padding=False)["input_ids"]

    def _run_siglip_text_tower(self, tokens: list[list[int]], merged: int) -> torch.Tensor:
        """It reads its padding too, and gives a wrong vector if that is cut or masked."""
        tower = self.tower("text")
        padded = self._tokenizer.pad({"input_ids": tokens}, "max_length", self.max_tokens, return_tensors="pt")
        batches = (
            padded["input_ids"].to(self.device).split(CPU_TEXT_BATCH if self.device.type == "cpu" else len(tokens))
        )
        return torch.cat([run_text_tower(getattr(tower, "text_model", tower), ids, merged) for ids in batches])

    def _run_rough_text_tower(self, tokens: list[list[int]]) -> torch.Tensor:
        return (
            self._run_siglip_text_tower(tokens, MERGED_TEXT_TOKENS) if self.is_siglip else self._run_text_tower(tokens)
        )

    def _run_text_tower(self, tokens: list[list[int]]) -> torch.Tensor:
        if self.is_siglip:
            return self._run_siglip_text_tower(tokens, 0)
        tower, kind = self.tower("text"), self.config.model_type
        inputs = self._tokenizer.pad({"input_ids": tokens}, return_attention_mask=True, return_tensors="pt")
        output = (tower if kind in _TOWER_CLASSES else tower.get_text_features)(**inputs.to(self.device))
        return output.text_embeds if kind == "clip" else output.pooler_output

    def save(self, checkpoint: Path, folder: str) -> str:
        """Copy a local model's files, and return the name that finds it."""
        if not Path(self.name).is_dir():
            return self.name
        copy_files(Path(self.name), checkpoint / folder)
        return folder
