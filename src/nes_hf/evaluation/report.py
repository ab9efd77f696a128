"""One HTML file with the scores, and each photo's captions, worst first."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from nes_hf.data.pages import marked, page_head, thumbnail
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.chair import invented
from nes_hf.evaluation.comparison import compare, table_rows
from nes_hf.evaluation.tally import Tally
from nes_hf.modeling.storage import replacing

THUMBNAIL = 280
HEAD = page_head("Caption report")
MEASURES = {
    "bleu4": ("BLEU-4", "runs of words shared with the references; higher is better"),
    "rouge_l": ("ROUGE-L", "word order shared with the references; higher is better"),
    "cider": ("CIDEr", "agreement with the references, rare words counting most; higher is better"),
    "clip_score": ("CLIPScore", "match with the photo; higher is better"),
    "chair_s": ("CHAIR, captions", "% of captions with an invented object; lower is better"),
    "chair_i": ("CHAIR, objects", "% of named objects that are invented; lower is better"),
    "recall": ("Recall", "% of the objects present that are named; higher is better"),
}


def _scores(tallies: dict[str, Tally]) -> str:
    """A row for each measure and a column for each system, which suits a narrow screen."""
    (_, *systems), *measures = zip(*table_rows(compare(tallies)), strict=True)
    rows = [f"<tr><th><th>{'<th>'.join(map(escape, systems))}"]
    for key, *cells in measures:
        name, meaning = MEASURES.get(key, (key, ""))
        rows.append(f"<tr><td><b>{escape(name)}</b><br><small>{meaning}</small><td>{'<td>'.join(cells)}")
    return f'<div class="wide"><table>{"".join(rows)}</table></div>'


def _order_switch(labels: Sequence[str]) -> str:
    """Radio buttons that reorder the articles by style alone, since the page runs no script."""
    rules = "".join(f"#by{n}:checked ~ main article {{ order: var(--by{n}) }}" for n in range(len(labels)))
    buttons = (
        f'<input type="radio" name="by" id="by{n}"{" checked" * (not n)}><label for="by{n}">{escape(label)}</label>'
        for n, label in enumerate(labels)
    )
    style = "main { display: flex; flex-direction: column; margin-top: 1em } label, th { overflow-wrap: anywhere }"
    return f"<style>{style}{rules}</style>Worst first for: {' '.join(buttons)}"


def write_report(
    path: Path,
    systems: dict[str, list[str]],
    tallies: dict[str, Tally],
    benchmark: Benchmark,
    photos: Sequence[Path] | None,
    most: int = 500,
) -> None:
    """Save the report, ordered by most invented objects and then lowest CIDEr, of all systems or of any one."""
    items, rows = benchmark.items, range(len(benchmark.items))
    wrong = {
        name: [invented(text, item.truth, benchmark.objects) for text, item in zip(texts, items, strict=True)]
        for name, texts in systems.items()
    }
    ciders = {name: 100 * tally.metrics["cider"][0][:, 0] for name, tally in tallies.items()}

    def places(names: Sequence[str]) -> dict[int, int]:
        def badness(row: int) -> tuple[int, float]:
            return -sum(len(wrong[name][row]) for name in names), sum(ciders[name][row] for name in names)

        return {row: place for place, row in enumerate(sorted(rows, key=badness))}

    orders = [places(list(systems)), *(places([name]) for name in systems if len(systems) > 1)]
    shown = sorted(sorted(rows, key=lambda row: min(order[row] for order in orders))[:most], key=orders[0].__getitem__)
    truth = "references or instances" if benchmark.has_instances else "references; no instances were given"
    page = [
        HEAD,
        _scores(tallies),
        "<p><small>95% intervals: [of the score], (of the difference from the first system).</small>"
        f"<p>The worst {len(shown)} of {len(items)} images.",
        f"<mark>Highlighted</mark> objects are not in the image's {truth}." * bool(benchmark.objects),
        "</p>",
        _order_switch(["all systems", *systems]) * (len(systems) > 1) + "<main>",
    ]
    for row in shown:
        style = ";".join(f"--by{number}:{order[row]}" for number, order in enumerate(orders))
        page.append(f'<article style="{style}"><figure>{thumbnail(photos[row], THUMBNAIL) if photos else ""}')
        label = escape(items[row].label.file_name or items[row].image)
        page.append(f"<figcaption><small>{label}</small></figcaption></figure><div>")
        for name, texts in systems.items():
            page.append(f"<p><small>{escape(name)}, CIDEr {ciders[name][row]:.0f}</small><br>")
            page.append(marked(texts[row], [(start, end) for _, start, end in wrong[name][row]]))
        if benchmark.objects:
            page.append(
                f"<p><small>Present: {escape(', '.join(sorted(items[row].truth)) or 'no listed object')}</small>"
            )
        references = "".join(f"<li>{escape(text)}" for text in items[row].references)
        page.append(f"<details><summary>References</summary><ul>{references}</ul></details></div></article>")
    with replacing(path) as draft:
        draft.write_text("\n".join([*page, "</main>"]), encoding="utf-8", errors="replace")
