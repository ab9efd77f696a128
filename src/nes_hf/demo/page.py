"""The page's parts and events. Each event first clears the last result, and a result that is overtaken is dropped."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nes_hf.demo.account import message_html, note_html, photos_html, progress_html
from nes_hf.demo.album import best_matches, caption_batch, correct
from nes_hf.demo.describing import NO_PHOTO, describe_canvas, knowing, word_options
from nes_hf.demo.languages import Languages
from nes_hf.demo.visit import Visit
from nes_hf.modeling.errors import NesError, require
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.writers.base import Captioner
from nes_hf.writers.nes import NesCaptioner

EXAMPLE = Path(__file__).with_name("example.jpg")  # by Stefan van der Walt, CC0
BATCH = 4
NAMES_HELP = "Between commas, or one a line with what it is after a comma. They count from the next caption on."
CORRECTION_HELP = "Put in a name, or take out what is wrong. Photos of the same thing follow."
WORKING = progress_html("Looking at the photo…")
# The editor ignores a file that the browser cannot show, so every drop goes to the upload button.
TAKE_DROPS = """() => { for (const name of ["dragover", "drop"]) window.addEventListener(name, event => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    if (name !== "drop") return;
    const input = document.querySelector("#buttons input[type=file]");
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("change", {bubbles: true}));
}, true); }"""


def build_demo(model: Captioner | NesModel, language: str | None = None, translator: str | None = None) -> Any:
    """Return the Gradio page for a captioner, which opens in a language."""
    gradio, captioner = require("gradio", "demo"), model if isinstance(model, Captioner) else NesCaptioner(model)
    languages = Languages(captioner, language, translator)

    def shown(text: str, visit: Visit, boxes: Any = None, gallery: Any = None, table: Any = None) -> list[Any]:
        extras = (gradio.update(value=value, visible=value is not None) for value in (boxes, gallery, table))
        tools = gradio.update(visible=table is not None and isinstance(captioner, NesCaptioner))
        return ["".join(map(message_html, visit.problems)) + text, *extras, tools]

    def begin(visit: Visit) -> list[Any]:
        visit.turn += 1
        return shown(WORKING if visit.photos else NO_PHOTO, visit)

    def take(visit: Visit, files: list[str] | None = None) -> list[Any]:
        visit.take(files or [])
        return undo(visit)

    def undo(visit: Visit) -> list[Any]:
        return [visit.photos[0].image if visit.photos else None, *begin(visit)]

    def steps(visit: Visit, tag: str, verify: bool, names: str, canvas: Any, **options: Any) -> Iterator[list[Any]]:
        """The page as it stands after each step: learning any names, the first photo, and each batch of them all."""
        photos, corrections, translate = visit.photos, visit.corrections, partial(languages.captions, tag)
        canvas = (canvas or {"layers": []}) | {"background": photos[0].image if photos else None}
        if (names.strip() or corrections) and photos:
            yield shown(progress_html("Learning the names…"), visit)
        with knowing(captioner, names, corrections):
            text, boxes = describe_canvas(captioner, canvas, verify, translate, **options)
        if len(photos) < 2:
            yield shown(text, visit, boxes)
            return
        for done in range(0, len(photos), BATCH):
            counted = f"Captioned {done} of {len(photos)} photos."
            yield shown(text, visit, boxes, progress_html(counted, done, len(photos)))
            with knowing(captioner, names, corrections):
                caption_batch(captioner, photos[done : done + BATCH], translate, verify=verify, **options)
        yield shown(text, visit, boxes, photos_html(enumerate(photos)), visit.write_table(tag, captioner.language))

    def offer(visit: Visit, place: int | None) -> list[Any]:
        """The list of photos to correct, and the caption of the chosen one."""
        place = place if place is not None and place < len(visit.photos) else 0
        labels = [(f"{number + 1}. {photo.name}", number) for number, photo in enumerate(visit.photos)]
        caption = visit.photos[place].best.caption if visit.photos else ""
        return [gradio.update(choices=labels, value=place if labels else None), caption]

    def take_correction(visit: Visit, place: int | None, caption: str) -> str:
        try:
            if place is None or place >= len(visit.photos) or not isinstance(captioner, NesCaptioner):
                raise NesError("Choose the photo to correct.")
            return note_html(correct(captioner, visit.photos[place], caption))
        except NesError as error:
            return message_html(str(error))

    def search(visit: Visit, names: str, query: str) -> list[str]:
        try:
            if not (query.strip() and visit.photos and isinstance(captioner, NesCaptioner)):
                return ["", photos_html(enumerate(visit.photos))]
            with knowing(captioner, names, visit.corrections):
                places = best_matches(captioner, visit.photos, query)
        except NesError as error:
            return [message_html(str(error)), gradio.skip()]
        said = note_html(f"The best {len(places)} of {len(visit.photos)} photos. Empty the box to see them all.")
        return [said, photos_html((place, visit.photos[place]) for place in places)]

    def describe(
        visit: Visit, tag: str, verify: bool, names: str, required: str, forbidden: str, canvas: Any = None
    ) -> Any:
        turn = visit.turn
        try:
            for result in steps(visit, tag, verify, names, canvas, **word_options(captioner, required, forbidden)):
                if turn != visit.turn:
                    break
                yield result
        except NesError as error:
            if turn == visit.turn:
                yield shown(message_html(str(error)), visit)

    with gradio.Blocks(title="nes-hf", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gradio.Markdown("## nes-hf\nDrop one photo or several. Paint over something, correct a caption, or search.")
        visit = gradio.State(Visit())
        with gradio.Row():
            with gradio.Column():
                brush = gradio.Brush(colors=["#000000"], color_mode="fixed", default_size=45)
                canvas = gradio.ImageEditor(
                    label="Photo",
                    type="pil",
                    brush=brush,
                    layers=False,
                    transforms=(),
                    sources=(),
                    height=400,
                    elem_id="canvas",
                )
                with gradio.Row(elem_id="buttons"):
                    upload = gradio.UploadButton("Upload", file_count="multiple", min_width=80)
                    unpaint = gradio.Button("Undo", min_width=80)
                    clear = gradio.Button("Clear", min_width=80)
                    button = gradio.Button("Caption", variant="primary", min_width=80)
            with gradio.Column():
                tag = gradio.Dropdown(languages.choices, value=languages.first, label="Language", filterable=False)
                description = gradio.HTML(NO_PHOTO)
        boxes = gradio.Image(label="Verified boxes", visible=False, interactive=False, height=300)
        with gradio.Column(visible=False) as tools:
            query = gradio.Textbox(label="Search these photos", placeholder="a dog on a beach", submit_btn="Search")
            with gradio.Row():
                chosen = gradio.Dropdown(label="Photo to correct", filterable=False, min_width=160)
                caption = gradio.Textbox(label="Its caption", info=CORRECTION_HELP, submit_btn="Correct", scale=3)
        note, gallery = gradio.HTML(), gradio.HTML(visible=False)
        table = gradio.DownloadButton("Download the captions as CSV", visible=False)
        with gradio.Row():
            with gradio.Column():
                verify = gradio.Checkbox(label="Verify with a detector")
                required, forbidden = (
                    gradio.Textbox(label=label, placeholder="dog, hot dog") for label in ("Require", "Forbid")
                )
            names = gradio.Textbox(label="Names to teach", lines=4, info=NAMES_HELP, placeholder="beagle\ntabby, cat")

        results, choices = [description, boxes, gallery, table, tools], [visit, tag, verify, names, required, forbidden]
        offered = {"fn": offer, "inputs": [visit, chosen], "outputs": [chosen, caption]}
        quick = {"trigger_mode": "multiple", "show_progress": "hidden", "concurrency_limit": None}
        slow = quick | {"concurrency_limit": 1, "concurrency_id": "model"}  # names are taught to the one model
        page.load(None, js=TAKE_DROPS)
        for event in (
            page.load(lambda visit: take(visit, [str(EXAMPLE)]), visit, [canvas, *results], **quick),
            upload.upload(take, [visit, upload], [canvas, *results], **quick),
            unpaint.click(undo, visit, [canvas, *results], **quick),
        ):
            event.then(lambda: ["", ""], None, [note, query], **quick)
            event.then(describe, choices, results, **slow).then(**offered, **quick)
        cleared = gradio.on([clear.click, canvas.clear], lambda visit: take(visit), visit, [canvas, *results], **quick)
        cleared.then(lambda: "", None, note, **quick)
        again = gradio.on(
            [button.click, tag.input, verify.input, required.submit, forbidden.submit], begin, visit, results, **quick
        )
        again.then(describe, [*choices, canvas], results, **slow).then(**offered, **quick)
        chosen.input(**offered, **quick)
        corrected = caption.submit(take_correction, [visit, chosen, caption], note, **slow)
        corrected.then(begin, visit, results, **quick).then(describe, choices, results, **slow).then(**offered, **quick)
        query.submit(search, [visit, names, query], [note, gallery], **slow)
    return page
