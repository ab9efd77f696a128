"""The page's parts and events. Each event first clears the last result, and a result that is overtaken is dropped."""

import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from nes_hf.captioning.jobs import DETAILS
from nes_hf.data.outputs import Csv
from nes_hf.demo.account import message_html, photos_html, progress_html
from nes_hf.demo.describing import NO_PHOTO, describe_canvas, knowing_names, word_options
from nes_hf.modeling.errors import NesError, printable, require
from nes_hf.modeling.judge import Description
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import load_photo
from nes_hf.writers.base import Captioner
from nes_hf.writers.nes import NesCaptioner

EXAMPLE = Path(__file__).with_name("example.jpg")  # by Stefan van der Walt, CC0
MOST_PHOTOS, SIDE, BATCH = 100, 1024, 4
NAMES_HELP = "Between commas, or one a line with what it is after a comma. They count from the next caption on."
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


@dataclass
class Visit:
    """One visitor's photos, the files that could not be read, and a count of what they have asked for."""

    photos: list[tuple[str, Image.Image]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    turn: int = 0
    folder: tempfile.TemporaryDirectory | None = None

    def take(self, files: list[str]) -> None:
        """Replace the photos by those of these files."""
        self.turn += 1
        photos, problems = [], [f"Only the first {MOST_PHOTOS} photos are taken."] * (len(files) > MOST_PHOTOS)
        for path in map(Path, files[:MOST_PHOTOS]):
            try:
                (photo := load_photo(path, SIDE)).thumbnail((SIDE, SIDE))
                photo.info.pop("reduced_by")  # so that boxes are of the photo as it is shown
                photos.append((path.name, photo))
            except NesError as error:
                problems.append(str(error).replace(printable(path), printable(path.name)))
        self.photos, self.problems = photos, problems

    def write_table(self, rows: list[dict[str, Any]]) -> str:
        """Write the rows as CSV, in place of the last such file, and return its path."""
        self.folder = tempfile.TemporaryDirectory()
        Csv(path := Path(self.folder.name, "captions.csv")).add(rows)
        return str(path)


def _row(name: str, best: Description) -> dict[str, Any]:
    kept = {key: value for key, value in asdict(best).items() if value is not None and key not in DETAILS}
    return {"file_name": name} | kept


def build_demo(model: Captioner | NesModel) -> Any:
    """Return the Gradio page for a captioner."""
    gradio, captioner = require("gradio", "demo"), model if isinstance(model, Captioner) else NesCaptioner(model)

    def shown(text: str, visit: Visit, boxes: Any = None, gallery: Any = None, table: Any = None) -> list[Any]:
        extras = (gradio.update(value=value, visible=value is not None) for value in (boxes, gallery, table))
        return ["".join(map(message_html, visit.problems)) + text, *extras]

    def begin(visit: Visit) -> list[Any]:
        visit.turn += 1
        return shown(WORKING if visit.photos else NO_PHOTO, visit)

    def take(visit: Visit, files: list[str] | None = None) -> list[Any]:
        visit.take(files or [])
        return undo(visit)

    def undo(visit: Visit) -> list[Any]:
        return [visit.photos[0][1] if visit.photos else None, *begin(visit)]

    def steps(visit: Visit, verify: bool, names: str, canvas: Any, **options: Any) -> Iterator[list[Any]]:
        """The page as it stands after each step: learning any names, the first photo, and each batch of them all."""
        photos, described = visit.photos, list[Description]()
        canvas = (canvas or {"layers": []}) | {"background": photos[0][1] if photos else None}
        if names.strip() and photos:
            yield shown(progress_html("Learning the names…"), visit)
        with knowing_names(captioner, names):
            text, boxes = describe_canvas(captioner, canvas, verify, **options)
        while len(described) < len(photos) > 1:
            counted = f"Captioned {len(described)} of {len(photos)} photos."
            yield shown(text, visit, boxes, progress_html(counted, len(described), len(photos)))
            prepared = [captioner.prepare(photo, verify) for _, photo in photos[len(described) :][:BATCH]]
            with knowing_names(captioner, names):
                described += captioner.describe_prepared(prepared, verify=verify, **options)
        if not described:
            yield shown(text, visit, boxes)
            return
        files, images = zip(*photos, strict=True)
        table = visit.write_table(list(map(_row, files, described)))
        yield shown(text, visit, boxes, photos_html(zip(images, described, strict=True)), table)

    def describe(visit: Visit, verify: bool, names: str, required: str, forbidden: str, canvas: Any = None) -> Any:
        turn = visit.turn
        try:
            for result in steps(visit, verify, names, canvas, **word_options(captioner, required, forbidden)):
                if turn != visit.turn:
                    break
                yield result
        except NesError as error:
            if turn == visit.turn:
                yield shown(message_html(str(error)), visit)

    with gradio.Blocks(title="nes-hf", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gradio.Markdown("## nes-hf\nDrop one photo or several. Paint over something, and caption it again.")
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
                description = gradio.HTML(NO_PHOTO)
        boxes = gradio.Image(label="Verified boxes", visible=False, interactive=False, height=300)
        gallery = gradio.HTML(visible=False)
        table = gradio.DownloadButton("Download the captions as CSV", visible=False)
        with gradio.Row():
            with gradio.Column():
                verify = gradio.Checkbox(label="Verify with a detector")
                required, forbidden = (
                    gradio.Textbox(label=label, placeholder="dog, hot dog") for label in ("Require", "Forbid")
                )
            names = gradio.Textbox(label="Names to teach", lines=4, info=NAMES_HELP, placeholder="beagle\ntabby, cat")

        results, choices = [description, boxes, gallery, table], [visit, verify, names, required, forbidden]
        quick = {"trigger_mode": "multiple", "show_progress": "hidden", "concurrency_limit": None}
        slow = quick | {"concurrency_limit": 1, "concurrency_id": "model"}  # names are taught to the one model
        page.load(None, js=TAKE_DROPS)
        for event in (
            page.load(lambda visit: take(visit, [str(EXAMPLE)]), visit, [canvas, *results], **quick),
            upload.upload(take, [visit, upload], [canvas, *results], **quick),
            unpaint.click(undo, visit, [canvas, *results], **quick),
        ):
            event.then(describe, choices, results, **slow)
        gradio.on([clear.click, canvas.clear], lambda visit: take(visit), visit, [canvas, *results], **quick)
        again = gradio.on(
            [button.click, verify.input, required.submit, forbidden.submit], begin, visit, results, **quick
        )
        again.then(describe, [*choices, canvas], results, **slow)
    return page
