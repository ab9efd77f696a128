"""A description as HTML, escaped since captions come from a user's corpus."""

from collections.abc import Iterable
from html import escape

from PIL import Image, ImageDraw

from nes_hf.counterfactual.regions import outline
from nes_hf.data.pages import thumbnail
from nes_hf.demo.visit import Photo
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.judge import Description
from nes_hf.modeling.language import Language
from nes_hf.modeling.terms import TermList
from nes_hf.preparation.tagging import SYNONYMS

CSS = """
.said { font-size: 1.45em; line-height: 1.3; margin: 0 0 .2em; overflow-wrap: anywhere }
.account h4 { margin: .9em 0 .25em; font-size: 1em } .account ol { margin: 0; padding-left: 1.4em }
.account li { margin: 0 } .account small { font-weight: 400; opacity: .75 }
.chip { display: inline-block; margin: 2px; padding: 1px 9px; border-radius: 1em; background: #8882 }
.said span { border-radius: .25em; padding: 0 .1em } .problem { padding: .6em .8em; border-radius: .4em }
.photos { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, minmax(min(150px, 100%), 1fr)) }
.photos figure { margin: 0; overflow-wrap: anywhere } .photos img { width: 100%; height: 150px; object-fit: contain }
.working progress { width: 100% }
/* The editor's own history reaches back to earlier photos, so the page has its own Undo. */
#canvas button[aria-label=Undo], #canvas button[aria-label=Redo] { display: none }
.kept, .likely { background: #2a95 } .unsure { background: #fb26 } .rejected, .unlikely, .problem { background: #e544 }
"""
LEVELS = ((0.75, "likely"), (0.4, "unsure"), (0.0, "unlikely"))
VERDICTS = ((0.9, "Sure"), (0.75, "Fairly sure"), (0.5, "Unsure"), (0.0, "Doubtful"))
THUMBNAIL = 300


def _grade(chance: float, grades: Iterable[tuple[float, str]]) -> str:
    return next(name for least, name in grades if chance >= least)


def _chances(chances: Iterable[tuple[str, float]]) -> str:
    chips = (
        f'<span class="chip {_grade(chance, LEVELS)}">{escape(name)} {chance:.0%}</span>' for name, chance in chances
    )
    return " ".join(chips) or "none"


def _coloured(caption: str, nouns: dict[str, float], language: Language) -> str:
    forms = {noun: [noun, *language.plurals(noun), *SYNONYMS.forms.get(noun, ())] for noun in nouns}
    pieces, position = [], 0
    for noun, start, end in TermList(forms).mentions(caption):
        level = _grade(nouns[noun], LEVELS)
        pieces += [escape(caption[position:start]), f'<span class="{level}">{escape(caption[start:end])}</span>']
        position = end
    return "".join(pieces) + escape(caption[position:])


def _heading(title: str, meaning: str) -> str:
    return f"<h4>{title} <small>{meaning}</small></h4>"


def _verdict(described: Description) -> str:
    """A caption is no likelier than its least likely noun, and is never shown as certain."""
    chance = min([described.confidence or 0.0, 0.99, *(described.noun_confidence or {}).values()])
    return f"<b>{_grade(chance, VERDICTS)}:</b> {chance:.0%} likely to be right."


def progress_html(text: str, done: int | None = None, total: int = 1) -> str:
    """Return a line on what is being done, above a bar. Without `done`, the bar only shows that work goes on."""
    value = "" if done is None else f' value="{done}" max="{total}"'
    return f'<p class="working" role="status">{escape(text)}<progress{value}></progress></p>'


def photos_html(photos: Iterable[tuple[int, Photo]]) -> str:
    """Return small copies of numbered photos with their whole captions, in as many columns as fit the screen."""
    figures = []
    for place, photo in photos:
        note = "Your caption." if photo.corrected else "" if photo.best.confidence is None else _verdict(photo.best)
        note = f"{escape(photo.best.caption)}<br>{note}" if photo.translated else note
        figures.append(
            f"<figure>{thumbnail(photo.image.copy(), THUMBNAIL)}<figcaption>"
            f'<span dir="auto">{escape(photo.translated or photo.best.caption)}</span><br>'
            f"<small>{note}<br>{place + 1}. {escape(photo.name)}</small></figcaption></figure>"
        )
    return f'<div class="photos">{"".join(figures)}</div>'


def note_html(text: str) -> str:
    """Return a line on what was done."""
    return f'<p class="note" role="status">{escape(text)}</p>'


def message_html(text: str) -> str:
    """Return a message about something that went wrong."""
    return f'<p class="problem" role="alert">{escape(text)}</p>'


def description_html(
    described: Description,
    before: Description | None = None,
    translated: str | None = None,
    language: Language = ENGLISH,
) -> str:
    """Return a description, with its confidence in words and each noun coloured by its own."""
    nouns = described.noun_confidence or {}
    parts = [f'<p class="said" dir="auto">{escape(translated)}</p>'] if translated else []
    parts += [_heading("Translated from", "the caption that was judged")] if translated else []
    parts.append(f'<p class="said" dir="auto">{_coloured(described.caption, nouns, language)}</p>')
    if described.truncated:
        parts.append(message_html("The token limit cut this caption."))
    if described.confidence is not None:
        parts.append(f"<p>{_verdict(described)}</p>")
        parts += [_heading("Nouns", "green is likely there, amber unsure, red unlikely"), _chances(nouns.items())]
    if described.taught_names:
        chances = ((found["name"], found["confidence"]) for found in described.taught_names)
        parts += [_heading("Taught names", "the chance that each is the right one"), _chances(chances)]
    if before:
        parts.append(f"<h4>Before painting</h4><p>{escape(before.caption)}</p>")
    if described.verified is not None:
        scores = ((found["noun"], found["score"]) for found in described.verified)
        parts += [_heading("Verified", "the detector's score"), _chances(scores)]
    for kind, names, meaning in (
        ("kept", described.entities, "what the caption was built from"),
        ("rejected", described.rejected_entities, "suggested, but passed over"),
    ):
        chips = " ".join(f'<span class="chip">{escape(name)}</span>' for name in names)
        parts += [_heading(f"{kind.title()} entities", meaning), chips or "none"]
    retrieved = "".join(f"<li>{escape(text)}</li>" for text in described.retrieved_captions)
    parts += [_heading("Retrieved captions", "the nearest in the datastore"), f"<ol>{retrieved}</ol>"]
    return f'<div class="account">{"".join(parts)}</div>'


def with_boxes(photo: Image.Image, described: Description) -> Image.Image:
    """Return the photo with the detector's boxes drawn and named."""
    size = max(12, max(photo.size) // 30)
    for verdict in described.verified or ():
        photo = outline(photo, verdict["boxes"])
        for left, top, *_ in verdict["boxes"]:
            ImageDraw.Draw(photo).text(
                (left + 4, top + 2), verdict["noun"], "white", font_size=size, stroke_width=2, stroke_fill="black"
            )
    return photo
