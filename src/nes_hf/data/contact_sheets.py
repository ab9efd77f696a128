"""Contact sheets: labelled pictures in a grid."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from nes_hf.modeling.storage import replacing


def write_sheet(
    path: Path, cells: Sequence[tuple[Image.Image, str]], columns: int = 6, side: int = 220, legend: str = ""
) -> None:
    """Save pictures in a grid, each above its label, and any legend under all."""
    columns, width, height = max(1, min(columns, len(cells))), side + 8, side + 56
    bottom, notes = max(1, -(-len(cells) // columns)) * height, textwrap.wrap(legend, columns * width // 7)
    sheet = Image.new("RGB", (columns * width, bottom + 19 * len(notes)), "white")
    ImageDraw.Draw(sheet).multiline_text((4, bottom - 6), "\n".join(notes), fill="#444444", font_size=13)
    for number, (picture, label) in enumerate(cells):
        left, top = number % columns * width + 4, number // columns * height + 4
        sheet.paste(ImageOps.pad(picture, (side, side), color="#eeeeee"), (left, top))
        lines = "\n".join(textwrap.wrap(label, side // 6, max_lines=3))
        ImageDraw.Draw(sheet).multiline_text((left, top + side + 2), lines, fill="black", font_size=12, spacing=2)
    with replacing(path) as draft:
        sheet.save(draft, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")
