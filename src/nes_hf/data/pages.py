"""What the HTML pages that commands write have in common: their head, and photos inside the file."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.photos import PhotoSource, load_photo

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>TITLE</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse } td, th { padding: .3em .8em; border-bottom: 1px solid #ddd; text-align: left }
article { display: flex; flex-wrap: wrap; gap: 1.2em; padding: 1em 0; border-top: 1px solid #ddd }
figure { margin: 0; width: 280px; max-width: 100%; overflow-wrap: anywhere } img { max-width: 100% }
article div { flex: 1 1 260px; min-width: 0; overflow-wrap: anywhere } .wide { overflow-x: auto }
mark { background: #ffd2cc; color: #8a1100; font-weight: 600 } small, details { color: #666 } p { margin: 0 0 .6em }
.text { white-space: pre-line } del { color: #8a1100 } ins { color: #0b6124 }
</style><h1>TITLE</h1>"""


def page_head(title: str) -> str:
    """Return the opening of a page that can load nothing and run nothing."""
    return _HEAD.replace("TITLE", escape(title))


def check_page_path(path: Path, title: str, overwrite: bool = False) -> None:
    """Refuse, unless told, a path that holds anything but an earlier page of this title."""
    first_line = page_head(title).partition("\n")[0].encode()
    if path.exists() and not overwrite and not path.read_bytes().startswith(first_line):
        raise NesError(f"{path} is where the page would go. Move it, or name another output.")


def marked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Return a text as HTML, with these spans of it highlighted."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [escape(text[position:start]), f"<mark>{escape(text[start:end])}</mark>"]
        position = end
    return "".join(pieces) + escape(text[position:])


def thumbnail(path: PhotoSource, side: int) -> str:
    """Return an image element that holds a small copy of a photo, or a note if that cannot be read."""
    try:
        photo, buffer = load_photo(path, side), io.BytesIO()
    except NesError:
        return "<small>The photo cannot be read.</small>"
    photo.thumbnail((side, side))
    photo.save(buffer, "JPEG", quality=75)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
