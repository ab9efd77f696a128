"""A Gradio page: drop a photo, read its caption and the reasons, paint something out, and see what changes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from PIL import Image, ImageDraw

from nes_hf.captioners.base import Captioner
from nes_hf.captioners.kinds import load_captioner
from nes_hf.captioners.nes import NesCaptioner
from nes_hf.counterfactual.regions import outline
from nes_hf.data.name_lists import parse_names
from nes_hf.hub.loading import STARTER
from nes_hf.modeling.description import Description
from nes_hf.modeling.errors import NesError, require
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import load_photo
from nes_hf.teaching.run import add_lessons

MOST_NAMES = 200
NAMES_HELP = "One a line, with what it is after a comma if you like. They count from the next caption on."
CSS = """
.said { font-size: 1.45em; line-height: 1.3; margin: 0 0 .2em } .account h4 { margin: .9em 0 .25em }
.account h4 { font-size: 1em } .account ol { margin: 0; padding-left: 1.4em } .account li { margin: 0 }
.chip { display: inline-block; margin: 2px; padding: 1px 9px; border-radius: 1em; background: #8882 }
.kept { background: #2a94 } .rejected { background: #e543 }
"""


def _chips(scores: Iterable[tuple[str, float]], kind: str) -> str:
    return " ".join(f'<span class="chip {kind}">{escape(name)} {score:.2f}</span>' for name, score in scores) or "none"


def description_html(described: Description, before: Description | None = None) -> str:
    """Return a description as HTML, escaped since captions come from a user's corpus."""
    parts = [f'<p class="said">{escape(described.caption)}</p>']
    if described.confidence is not None:
        parts.append(
            f"<p>Confidence {described.confidence:.0%} {_chips((described.noun_confidence or {}).items(), '')}</p>"
        )
    if described.taught_names:
        chances = ((found["name"], found["confidence"]) for found in described.taught_names)
        parts.append(f"<h4>Taught names</h4>{_chips(chances, '')}")
    if before:
        parts.append(f"<h4>Before painting</h4><p>{escape(before.caption)}</p>")
    for kind, names in (("kept", described.entities), ("rejected", described.rejected_entities)):
        parts.append(
            f"<h4>{kind.title()} entities</h4>{_chips(((name, described.entity_scores[name]) for name in names), kind)}"
        )
    if described.verified is not None:
        parts.append(
            f"<h4>Verified</h4>{_chips(((found['noun'], found['score']) for found in described.verified), 'kept')}"
        )
    retrieved = "".join(f"<li>{escape(text)}</li>" for text in described.retrieved_captions)
    return f'<div class="account">{"".join(parts)}<h4>Retrieved captions</h4><ol>{retrieved}</ol></div>'


def _with_boxes(photo: Image.Image, described: Description) -> Image.Image:
    size = max(12, max(photo.size) // 30)
    for verdict in described.verified or ():
        photo = outline(photo, verdict["boxes"])
        for left, top, *_ in verdict["boxes"]:
            ImageDraw.Draw(photo).text(
                (left + 4, top + 2), verdict["noun"], "white", font_size=size, stroke_width=2, stroke_fill="black"
            )
    return photo


def describe_canvas(
    captioner: Captioner, canvas: dict[str, Any] | None, verify: bool
) -> tuple[str, Image.Image | None]:
    """The description of the photo as painted, and, if it was verified, the photo with its boxes."""
    if not canvas or canvas["background"] is None or canvas["background"].getbbox() is None:
        return "<p>Drop a photo first.</p>", None
    original = load_photo(canvas["background"])
    painted = [load_photo(canvas["composite"])] if any(layer.getbbox() for layer in canvas["layers"]) else []
    photos = [*painted, original]
    described = captioner.describe_prepared([captioner.prepare(photo, verify) for photo in photos], verify=verify)
    return description_html(*described), _with_boxes(photos[0], described[0]) if verify else None


@contextmanager
def knowing_names(captioner: Captioner, text: str) -> Iterator[None]:
    """Have a captioner know the names in a text for the length of a `with` block, so that no other visitor does."""
    if not text.strip():
        yield
        return
    if not isinstance(captioner, NesCaptioner):
        raise NesError("Only an NES model can be taught names.")
    if len(names := parse_names(text)) > MOST_NAMES:
        raise NesError(f"The box takes {MOST_NAMES} names. `nes-hf teach` takes more.")
    parts = captioner.model.parts
    earlier, parts.lessons = parts.lessons, add_lessons(captioner.model, [Lesson("demo", names)])
    try:
        yield
    finally:
        parts.lessons = earlier


def build_demo(model: Captioner | NesModel) -> Any:
    """Return the Gradio page for a captioner."""
    gradio, captioner = require("gradio", "demo"), model if isinstance(model, Captioner) else NesCaptioner(model)

    def update(canvas: dict[str, Any] | None, verify: bool, names: str) -> tuple[str, Any]:
        try:
            with knowing_names(captioner, names):
                text, boxes = describe_canvas(captioner, canvas, verify)
        except NesError as error:
            raise gradio.Error(escape(str(error)), print_exception=False) from error
        return text, gradio.update(value=boxes, visible=boxes is not None)

    with gradio.Blocks(title="nes-hf", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gradio.Markdown("## nes-hf\nDrop a photo. Then paint over something and caption it again.")
        with gradio.Row():
            with gradio.Column():
                brush = gradio.Brush(colors=["#000000"], color_mode="fixed", default_size=45)
                canvas = gradio.ImageEditor(
                    label="Photo", type="pil", brush=brush, layers=False, transforms=(), sources=["upload"], height=400
                )
                names = gradio.Textbox(
                    label="Names to teach", lines=3, info=NAMES_HELP, placeholder="beagle\ntabby, cat"
                )
                verify = gradio.Checkbox(label="Verify with a detector")
                button = gradio.Button("Caption", variant="primary")
                boxes = gradio.Image(label="Verified boxes", visible=False, interactive=False, height=300)
            with gradio.Column():
                description = gradio.HTML("<p>The caption appears here.</p>")
        gradio.on([button.click, canvas.upload], update, [canvas, verify, names], [description, boxes])
    return page


def launch(port: int | None = None, **options: Any) -> None:
    """Serve on 127.0.0.1; only in a Hugging Face Space, where the host is a proxy, on every address."""
    require("gradio", "demo")
    host = "0.0.0.0" if os.environ.get("SPACE_ID") else "127.0.0.1"
    page = build_demo(load_captioner(options.pop("model", STARTER), **options))
    page.launch(server_name=host, server_port=port, css=CSS, share=False, ssr_mode=False)
