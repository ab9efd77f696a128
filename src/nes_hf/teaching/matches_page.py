"""A page of each taught name's best matches among unlabelled photos."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

import torch

from nes_hf.data.pages import page_head, thumbnail
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.storage import replacing
from nes_hf.modeling.taught_names import TaughtNames
from nes_hf.teaching.checks import Findings

TITLE = "Each name's best matches"
MATCHES, MOST_NAMES, SIDE = 4, 300, 160


def write_matches_page(
    path: Path,
    names: TaughtNames,
    findings: Findings,
    photos: Sequence[Path],
    features: torch.Tensor,
    memory: Memory,
) -> None:
    """Save the page, with the names that the photos show most surely first."""
    chances = {
        (row, photo): chance
        for photo, matches in enumerate(names.recognise(features, memory.settings, memory.temperature))
        for row, chance in matches
    }
    logits = names.vectors @ features.T / memory.temperature
    for row in names.example_rows:
        if names.names[row].name in names.own:
            logits[row] = names.own_log_odds(features, row, memory.settings, memory.temperature)
        else:
            logits[row] += names.kind_bonus(features, row, memory.settings)
    best, nearest = logits.topk(min(MATCHES, len(photos)))
    notes = dict.fromkeys(findings.unknown, "The encoder seems to have no notion of it.")
    notes |= {name: f"Hard to tell from {other}." for pair in findings.alike for name, other in (pair, pair[::-1])}
    order = best[:, 0].argsort(descending=True)[:MOST_NAMES].tolist()
    page = [
        page_head(TITLE),
        f"<p>{len(order)} of {len(names.names)} names. Under each photo is the confidence that the name gets.",
    ]
    for row in order:
        name = names.names[row]
        note = f" <mark>{escape(notes[name.name])}</mark>" if name.name in notes else ""
        page.append(f"<h3>{escape(name.name)} <small>{escape(name.parent)}</small>{note}</h3><article>")
        for photo in nearest[row].tolist():
            label = f"{chances.get((row, photo), 0):.0%} <small>{escape(photos[photo].name)}</small>"
            picture = thumbnail(photos[photo], SIDE)
            page.append(f'<figure style="width:{SIDE}px">{picture}<figcaption>{label}</figcaption></figure>')
        page.append("</article>")
    with replacing(path) as draft:
        draft.write_text("\n".join(page), encoding="utf-8", errors="replace")
