"""The table of captioners by model type, and loading one by its name."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from nes_hf.hub.loading import STARTER
from nes_hf.modeling.errors import NesError, loading
from nes_hf.writers.base import Captioner
from nes_hf.writers.image_text_to_text import ImageTextToText, adapter_base
from nes_hf.writers.nes import NesCaptioner
from nes_hf.writers.pixel_captioners import Blip, Blip2, EncoderDecoder, Git
from nes_hf.writers.transformers_writer import locate_on_hub

CAPTIONERS: dict[str, type[Captioner]] = {
    "nes": NesCaptioner,
    "blip": Blip,
    "blip-2": Blip2,
    "git": Git,
    "vision-encoder-decoder": EncoderDecoder,
}


def load_captioner(
    name: str | Path = STARTER, held_out_heads: str | Path | None = None, peft_rank: int = 0, **options: Any
) -> Captioner:
    """Return the captioner of whatever kind a folder or Hub id holds.

    `options` are those of `load_model` and, for transformers' captioners, `instruction` and `checker`.
    """
    repository, hub = locate_on_hub(name, options)
    with loading(f"the model {name}"):
        kind = PreTrainedConfig.get_config_dict(repository, **hub)[0].get("model_type")
        is_adapter = kind is None and adapter_base(repository, hub)
    generic = ImageTextToText if is_adapter or kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES else None
    if (chosen := generic if is_adapter else CAPTIONERS.get(kind or "nes", generic)) is None:
        raise NesError(f"{name} is no captioner: it is neither an NES model nor an AutoModelForImageTextToText.")
    return chosen.load(name, held_out_heads, peft_rank, **options)
