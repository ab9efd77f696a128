"""Photos to pixel values, and captions to tokens and back."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .errors import NesError
from .hardware import FLOORS  # noqa: F401  (importing it refuses libraries that are too old)
from .photos import PhotoSource, View, load_photo
from .terms import check_length


def as_list(photos: PhotoSource | Sequence[PhotoSource]) -> list[PhotoSource]:
    """Return one photo or several as a list."""
    return list(photos) if isinstance(photos, Sequence) and not isinstance(photos, str | bytes) else [photos]  # type: ignore[list-item]


class NesProcessor(ProcessorMixin):
    """Makes the model's inputs. `views` has the fields of a `View` for each input of pixel values."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, views: dict[str, dict[str, Any]], **kwargs: Any) -> None:
        super().__init__(tokenizer)
        self.views = views
        self.auto_map = {"AutoProcessor": "processing_nes.NesProcessor"}

    @property
    def min_side(self) -> int:
        """Twice the encoders' size, at which a decoded JPEG is as good as the whole one."""
        return 2 * max(view["size"] for view in self.views.values())

    def __call__(
        self,
        images: PhotoSource | Sequence[PhotoSource] | None = None,
        text: str | Sequence[str] | None = None,
        return_tensors: str | None = "pt",
        **kwargs: Any,
    ) -> BatchFeature:
        """Inputs for `generate`; with `text`, also the `labels` for which `forward` returns a loss."""
        if images is None and text is None:
            raise NesError("Give the processor images, text or both.")
        inputs: dict[str, torch.Tensor] = {}
        if images is not None:
            photos = [load_photo(image, self.min_side) for image in as_list(images)]
            inputs |= {name: View(**view)(photos) for name, view in self.views.items()}
        if text is not None:
            rows = [torch.tensor(row) for row in self.encode([text] if isinstance(text, str) else text)]
            labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
            inputs |= {"input_ids": labels.where(labels >= 0, self.tokenizer.eos_token_id), "labels": labels}
            inputs["attention_mask"] = (labels >= 0).long()
        return BatchFeature(inputs, tensor_type=return_tensors)

    def post_process_image_text_to_text(self, generated_outputs: Any, **kwargs: Any) -> list[str]:
        """Return the texts of generated ids, for the stock `image-text-to-text` pipeline."""
        return self.tokenizer.batch_decode(generated_outputs, **{"skip_special_tokens": True} | kwargs)

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """Return each caption's tokens, with the end of text."""
        rows = self.tokenizer(
            list(map(check_length, captions)), add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return [[*row, self.tokenizer.eos_token_id] for row in rows["input_ids"]]
