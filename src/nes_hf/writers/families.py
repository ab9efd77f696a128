"""What each tested family of image-text-to-text models needs. Any other gets its pixels on every call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True)
class Family:
    """How one `model_type` is asked for a caption."""

    join_features: Callable[[list[torch.Tensor]], Any] | None = None  # the form in which it takes kept features
    tasks: dict[str | None, str] = field(default_factory=dict)  # its own words for each length of caption
    opening: str = ""  # what stands for the photo in a prompt without a chat template
    longest_side: int | None = None  # for a model whose tokens grow with the photo
    processing: dict[str, Any] = field(default_factory=dict)
    reply_type: int = 0  # the `token_type_ids` of a reply


FAMILIES = {
    "florence2": Family(tasks={None: "<CAPTION>", "short": "<CAPTION>", "full": "<MORE_DETAILED_CAPTION>"}),
    "gemma3": Family(torch.stack),
    "idefics3": Family(list),
    "internvl": Family(torch.stack, processing={"crop_to_patches": False}),
    "llava": Family(list),
    "llava_next": Family(list),
    # Its tokens of type 0 all see each other, which would show a reply its own future.
    "paligemma": Family(
        torch.stack, {None: "caption en", "short": "caption en", "full": "describe en"}, "<image>", reply_type=1
    ),
    "qwen2_5_vl": Family(longest_side=640),
    "smolvlm": Family(list),
}


def family_of(model_type: str, pixel_inputs: list[str]) -> Family:
    """Return a model's family. One that describes a photo by a grid, as Qwen2.5-VL does, is treated as that is."""
    return FAMILIES.get(model_type, FAMILIES["qwen2_5_vl"] if "image_grid_thw" in pixel_inputs else Family())
