"""Images that are no photos: blank ones, known by their pixels, and screenshots, documents, charts and drawings."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

KINDS_FILE = "image_kinds.safetensors"
BLANK = "A blank image."
BLANK_RANGE = 0.06  # of normalised pixel values, which is about eight levels in 255
PHOTO_PROMPTS = ("a photo.", "a photograph of a scene.", "a snapshot taken with a camera.")
PROMPTS = {
    "A screenshot.": ("a screenshot.", "a screenshot of a web page.", "a screenshot of a computer program."),
    "A page of text.": ("a scanned document.", "a page of text.", "a printed form with a table."),
    "A chart.": ("a chart.", "a line graph.", "a bar chart.", "a pie chart.", "a diagram."),
    "A drawing.": ("a drawing.", "a cartoon.", "a line drawing.", "clip art.", "an icon.", "a logo."),
}
PHOTOS_PASSED = 0.995  # the share of photos whose lead stays under the margin


def are_blank(pixel_values: torch.Tensor) -> list[bool]:
    """Return whether each image of pixel_values (images, 3, height, width) is of one colour."""
    values = pixel_values.flatten(2)
    return ((values.amax(2) - values.amin(2)).amax(1) < BLANK_RANGE).tolist()


@dataclass(eq=False)
class ImageKinds:
    """The vectors of prompts, each with the caption that it stands for. That is empty for a photo's prompts."""

    captions: list[str]
    vectors: torch.Tensor  # (prompts, width)
    margin: float = 0.0  # by which a kind has to lead the photo's prompts

    @classmethod
    def fit(cls, embed_texts: Callable[[Sequence[str]], torch.Tensor], photos: torch.Tensor) -> "ImageKinds":
        """Embed the prompts, and set the margin by the features (photos, width) of real photos."""
        prompts = {text: caption for caption, texts in ({"": PHOTO_PROMPTS} | PROMPTS).items() for text in texts}
        kinds = cls(list(prompts.values()), embed_texts(list(prompts)).half().float())
        kinds.margin = float(torch.tensor([kinds.lead(photo)[1] for photo in photos]).quantile(PHOTOS_PASSED))
        return kinds

    def lead(self, features: torch.Tensor) -> tuple[str, float]:
        """Return the caption of an image's likeliest kind, and how far its cosine lies past the margin."""
        cosines = list(zip((self.vectors @ features).tolist(), self.captions, strict=True))
        best, caption = max(pair for pair in cosines if pair[1])
        return caption, best - max(cosine for cosine, caption in cosines if not caption) - self.margin

    def save(self, folder: Path) -> None:
        """Write the file into a checkpoint's folder."""
        facts = json.dumps({"captions": self.captions, "margin": self.margin})
        save_file({"vectors": self.vectors.half()}, folder / KINDS_FILE, {"kinds": facts})

    @classmethod
    def load(cls, folder: Path) -> "ImageKinds":
        """Read the file from a checkpoint's folder."""
        with safe_open(folder / KINDS_FILE, "pt") as file:
            return cls(vectors=file.get_tensor("vectors").float(), **json.loads(file.metadata()["kinds"]))
