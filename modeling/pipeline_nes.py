"""`pipeline("image-to-text", model=..., trust_remote_code=True)`."""

import base64
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from huggingface_hub import CommitInfo
from transformers import Pipeline
from transformers.image_utils import load_image

from .errors import NesError, loading
from .judge import Description
from .photos import PhotoSource, load_photo

ALWAYS_SHOWN = ("verified", "tags", "truncated")


class _Describer(Protocol):
    """What the pipeline needs of NesModel, whose own module imports this one."""

    def min_side(self, verify: bool = False) -> int: ...
    def describe_photos(self, photos: Sequence[PhotoSource], **options: Any) -> list[list[Description]]: ...
    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None: ...
    def push_to_hub(self, repo_id: str, **kwargs: Any) -> CommitInfo: ...


class NesPipeline(Pipeline):
    """Captions photos, with `return_details`, the `Options` and any generation argument."""

    model: _Describer

    _load_processor = True
    _load_image_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    def __call__(self, inputs: Any = None, *, images: Any = None, **kwargs: Any) -> Any:
        inputs = images if inputs is None else inputs
        if inputs is None:
            raise NesError("Give the pipeline a photo, or a list of them.")
        is_column = isinstance(inputs, Sequence) and not isinstance(inputs, str | bytes)
        if isinstance(inputs, list | tuple) or getattr(inputs, "ndim", 0) == 4:
            return super().__call__(list(inputs), **kwargs) if len(inputs) else []
        if is_column:  # of a dataset, whose photos are decoded only as they are reached
            return list(super().__call__((photo for photo in inputs), **kwargs))
        return super().__call__(inputs, **kwargs)

    def _sanitize_parameters(
        self, return_details: bool | None = None, generate_kwargs: dict[str, Any] | None = None, **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        reading = {name: options.pop(name) for name in ["timeout"] if name in options}
        reading |= {name: options[name] for name in ["verify"] if name in options}
        details = {} if return_details is None else {"return_details": return_details}
        return reading, options | (generate_kwargs or {}), details

    def preprocess(self, image: PhotoSource, verify: bool = False, timeout: float | None = None) -> dict[str, Any]:
        """Load one photo, which may be at a web address or in a data URI."""
        if isinstance(image, str) and image.startswith("data:image/"):
            with loading("the data URI"):
                image = base64.b64decode(image.partition(";base64,")[2])
        if isinstance(image, str) and image.startswith(("http://", "https://")):
            image = load_image(image, timeout=timeout)
        return {"photo": load_photo(image, self.model.min_side(verify))}

    def _forward(self, inputs: dict[str, Any], **options: Any) -> dict[str, Any]:
        batched = isinstance(inputs["photo"], list)
        described = self.model.describe_photos(inputs["photo"] if batched else [inputs["photo"]], **options)
        return {"descriptions": described if batched else described[0]}

    def postprocess(self, outputs: dict[str, Any], return_details: bool = False) -> list[dict[str, Any]]:
        """Return `generated_text` for each caption, with its details if they were asked for."""
        results = []
        for description in outputs["descriptions"]:
            details = {name: value for name, value in asdict(description).items() if value is not None}
            text = details.pop("caption")
            shown = details if return_details else {name: details[name] for name in ALWAYS_SHOWN if name in details}
            results.append({"generated_text": text, **shown})
        return results

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        """Save the whole checkpoint."""
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> CommitInfo:
        """Upload the whole checkpoint as the model does, to a private repository unless `private` is False."""
        return self.model.push_to_hub(repo_id, **kwargs)
