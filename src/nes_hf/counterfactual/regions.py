"""Boxes on photos: placing, masking, inpainting and drawing them."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

from nes_hf.modeling.errors import NesError
from nes_hf.preparation.diffusion import Diffuser

Box = list[float]  # [x1, y1, x2, y2]
EDGE = 0.02  # of the photo's side: annotations overshoot by rounding, which is no error


def place_box(box: object, drawn_on: tuple[float, float], orientation: int, size: tuple[int, int]) -> Box:
    """Move a box drawn on `drawn_on` pixels of EXIF `orientation` onto the upright photo of `size`."""
    if not isinstance(box, Sequence) or len(box) != 4 or not all(isinstance(value, int | float) for value in box):
        raise NesError("malformed box")
    across, down = [box[0] / drawn_on[0], box[2] / drawn_on[0]], [box[1] / drawn_on[1], box[3] / drawn_on[1]]
    if not (across[0] < across[1] and down[0] < down[1]):
        raise NesError("empty box")
    if (
        min(across[0], down[0]) < -EDGE
        or max(across[1], down[1]) > 1 + EDGE
        or max(across[0], down[0]) >= 1
        or min(across[1], down[1]) <= 0
    ):
        raise NesError("box outside the photo")
    if orientation >= 5:
        across, down = down, across
    if orientation in (2, 3, 6, 7):
        across = [1 - across[1], 1 - across[0]]
    if orientation in (3, 4, 7, 8):
        down = [1 - down[1], 1 - down[0]]
    corners = zip((across[0], down[0], across[1], down[1]), size * 2, strict=True)
    return [round(min(max(share, 0.0), 1.0) * side, 1) for share, side in corners]


def region_mask(size: tuple[int, int], boxes: Sequence[Box]) -> Image.Image:
    """Return a mask that is white inside the boxes."""
    mask = Image.new("L", size)
    for left, top, right, bottom in (map(round, box) for box in boxes):
        mask.paste(255, (left, top, max(right, left + 1), max(bottom, top + 1)))
    return mask


def black_out(photo: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    """Return the photo with the boxes in black."""
    return Image.composite(Image.new("RGB", photo.size), photo, region_mask(photo.size, boxes))


def inpaint(photo: Image.Image, boxes: Sequence[Box], phrase: str, diffuser: Diffuser) -> Image.Image:
    """Return the photo with the boxes painted over by a diffusion model, and its other pixels unchanged."""
    mask, square = region_mask(photo.size, boxes), (diffuser.size, diffuser.size)
    options = {"image": photo.resize(square), "mask_image": mask.resize(square), "negative_prompt": [phrase]}
    ((painted, _),) = diffuser.draw(["an empty background"], [diffuser.seed_of(phrase)], **options)
    return Image.composite(painted.resize(photo.size), photo, mask)


def outline(photo: Image.Image, boxes: Sequence[Box], colour: str = "#ff3b30") -> Image.Image:
    """Return the photo with the boxes drawn on it."""
    drawn = photo.copy()
    for box in boxes:
        ImageDraw.Draw(drawn).rectangle(box, outline=colour, width=max(2, max(photo.size) // 150))
    return drawn


def png(photo: Image.Image) -> bytes:
    """Return a photo's lossless bytes, so that a masked one differs from its original in the mask alone."""
    buffer = io.BytesIO()
    photo.save(buffer, "PNG", compress_level=1, icc_profile=None)
    return buffer.getvalue()
