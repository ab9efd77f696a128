"""One HTML file with the scores, and each photo's captions, worst first."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from nes_hf.data.pages import page_head, thumbnail
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.chair import invented
from nes_hf.evaluation.comparison import compare, table_rows
from nes_hf.evaluation.tally import Tally
from nes_hf.modeling.storage import replacing
from nes_hf.modeling.terms import Mention

THUMBNAIL = 280
HEAD = page_head("Caption report")


def _highlight(caption: str, mentions: Sequence[Mention]) -> str:
    pieces, position = [], 0
    for _, start, end in mentions:
        pieces += [escape(caption[position:start]), f"<mark>{escape(caption[start:end])}</mark>"]
        position = end
    return "".join(pieces) + escape(caption[position:])


def write_report(
    path: Path,
    systems: dict[str, list[str]],
    tallies: dict[str, Tally],
    benchmark: Benchmark,
    photos: Sequence[Path] | None,
    most: int = 500,
) -> None:
    """Save the report, ordered by the first system's most invented objects and then lowest CIDEr."""
    items, first = benchmark.items, next(iter(systems))
    wrong = {
        name: [invented(text, item.truth, benchmark.objects) for text, item in zip(texts, items, strict=True)]
        for name, texts in systems.items()
    }
    ciders = {name: 100 * tally.metrics["cider"][0][:, 0] for name, tally in tallies.items()}
    order = sorted(range(len(items)), key=lambda row: (-len(wrong[first][row]), ciders[first][row]))[:most]
    header, *rows = ([escape(cell) for cell in row] for row in table_rows(compare(tallies)))
    page = [HEAD, f"<table><tr><th>{'<th>'.join(header)}", *(f"<tr><td>{'<td>'.join(row)}" for row in rows), "</table>"]
    page.append(
        "<p><small>95% intervals: [of the score], (of the difference from the first system).</small>"
        f"<p>The worst {len(order)} of {len(items)} images. <mark>Highlighted</mark> objects are not in the "
        f"image's {'references or instances' if benchmark.has_instances else 'references; no instances were given'}."
    )
    for row in order:
        page.append(f"<article><figure>{thumbnail(photos[row], THUMBNAIL) if photos else ''}<figcaption>")
        page.append(
            f"<small>{escape(items[row].label.file_name or items[row].image)}</small></figcaption></figure><div>"
        )
        for name, texts in systems.items():
            page.append(f"<p><small>{escape(name)}, CIDEr {ciders[name][row]:.0f}</small><br>")
            page.append(_highlight(texts[row], wrong[name][row]))
        page.append(f"<p><small>Present: {escape(', '.join(sorted(items[row].truth)) or 'no listed object')}</small>")
        references = "".join(f"<li>{escape(text)}" for text in items[row].references)
        page.append(f"<details><summary>References</summary><ul>{references}</ul></details></div></article>")
    with replacing(path) as draft:
        draft.write_text("\n".join(page), encoding="utf-8", errors="replace")
