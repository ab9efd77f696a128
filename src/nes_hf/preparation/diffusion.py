"""Drawing with a diffusers pipeline: reproducibly, and within the memory there is."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from nes_hf.modeling.errors import NesError, loading, require
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.hub import split_revision
from nes_hf.modeling.storage import digest

logger = logging.getLogger(__name__)

Drawn = tuple[Image.Image, bool]  # and whether the safety checker blanked it


def diffusion_dtype(device: torch.device, precision: str) -> torch.dtype:
    """Return a diffusion model's precision, which for `auto` is float16 on any accelerator."""
    if precision == "int8":
        raise NesError("int8 is for encoders, not for diffusion models.")
    return choose_dtype(device, precision if precision != "auto" else "float32" if device.type == "cpu" else "float16")


def _is_out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "can't allocate memory")  # MPS and the CPU raise a plain RuntimeError
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


class Diffuser:
    """A diffusers pipeline that draws or inpaints at one size."""

    def __init__(
        self,
        name: str,
        size: int = 512,
        steps: int = 20,
        guidance: float | None = None,
        seed: int = 0,
        batch_size: int = 8,
        device: str = "auto",
        precision: str = "auto",
        inpainting: bool = False,
    ) -> None:
        diffusers, place = require("diffusers", "synthesis"), choose_device(device)
        dtype = diffusion_dtype(place, precision)
        loader = diffusers.AutoPipelineForInpainting if inpainting else diffusers.AutoPipelineForText2Image
        repository, hub = split_revision(name, {})
        with loading(f"the generator {name}"):
            self.pipeline = loader.from_pretrained(repository, dtype=dtype, **hub).to(place)
        self.pipeline.set_progress_bar_config(disable=True)
        self.size, self.seed, self.batch_size = size, seed, batch_size
        self.options: dict[str, Any] = {"height": size, "width": size, "num_inference_steps": steps}
        self.options |= {} if guidance is None else {"guidance_scale": guidance}

    def seed_of(self, caption: str) -> int:
        """Return the seed of a caption's image."""
        return int(digest(self.seed, caption)[:15], 16)

    def _draw_batch(self, prompts: Sequence[str], seeds: Sequence[int], **options: Any) -> list[Drawn]:
        # One generator an image, on the CPU: the noise then depends on neither the batch nor the device.
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        result = self.pipeline(prompt=list(prompts), generator=generators, **self.options, **options)
        flags = getattr(result, "nsfw_content_detected", None) or getattr(result, "nsfw_detected", None)
        return [(image, bool(flag)) for image, flag in zip(result.images, flags or [False] * len(prompts), strict=True)]

    def draw(self, prompts: Sequence[str], seeds: Sequence[int], **options: Any) -> list[Drawn]:
        """Draw an image for each prompt and seed, halving the batch whenever memory runs out."""
        drawn: list[Drawn] = []
        while len(drawn) < len(prompts):
            batch = slice(len(drawn), len(drawn) + self.batch_size)
            try:
                drawn += self._draw_batch(prompts[batch], seeds[batch], **options)
                continue
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if len(prompts[batch]) == 1:
                    raise NesError("Out of memory for a single image. Free some, or lower --size.") from error
            # Outside the handler, where the traceback no longer holds the failed batch's tensors.
            self.batch_size = len(prompts[batch]) // 2
            logger.warning("Out of memory; going on with batches of %d.", self.batch_size)
            torch.cuda.empty_cache()
        return drawn
