"""The prompts by which the starter tells screenshots, documents, charts and drawings from photos."""

import torch

from nes_hf.modeling.memory import ImageKinds
from nes_hf.modeling.parts import EmbedTexts

PHOTO_PROMPTS = ("a photo.", "a photograph of a scene.", "a snapshot taken with a camera.")
PROMPTS = {
    "A screenshot.": ("a screenshot.", "a screenshot of a web page.", "a screenshot of a computer program."),
    "A page of text.": ("a scanned document.", "a page of text.", "a printed form with a table."),
    "A chart.": ("a chart.", "a line graph.", "a bar chart.", "a pie chart.", "a diagram."),
    "A drawing.": ("a drawing.", "a cartoon.", "a line drawing.", "clip art.", "an icon.", "a logo."),
}
PHOTOS_PASSED = 0.995  # the share of photos whose lead stays under the margin


def fit_image_kinds(embed_texts: EmbedTexts, photos: torch.Tensor) -> ImageKinds:
    """Embed the prompts, and set the margin by the vectors (photos, width) of real photos."""
    prompts = {text: caption for caption, texts in ({"": PHOTO_PROMPTS} | PROMPTS).items() for text in texts}
    kinds = ImageKinds(list(prompts.values()), embed_texts(list(prompts)).half().float())
    kinds.margin = float(torch.tensor([kinds.lead(photo)[1] for photo in photos]).quantile(PHOTOS_PASSED))
    return kinds
