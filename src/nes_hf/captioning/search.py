"""Searching a folder of photos, by words or by a photo."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from nes_hf.captioning.queries import Query
from nes_hf.data.destinations import check_new_file
from nes_hf.data.folders import refuse_inside_library
from nes_hf.data.outputs import Row
from nes_hf.data.pages import check_page_path, page_head, thumbnail
from nes_hf.data.recipes import read_recipe
from nes_hf.features.folder_index import FolderIndex
from nes_hf.features.photos import CachedEncoding
from nes_hf.hub.loading import STARTER, load_model
from nes_hf.modeling.errors import NesError, printable
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import PhotoSource
from nes_hf.modeling.storage import replacing

TITLE, SIDE, MOST_SHOWN = "Search results", 250, 200
SHORTLIST = 200  # so many more photos than are asked for are scored in full


class Found(NamedTuple):
    """Rows of `file_name` and `score`, the best first, and the photos that could not be read."""

    rows: list[Row]
    skipped: list[str]


def _write_report(path: Path, folder: Path, rows: Sequence[Row], query: str, like: PhotoSource | None) -> None:
    page = [page_head(TITLE), f"<p>{escape(query)}</p>"]
    page += [] if like is None else [f"<p>Like this photo:</p><p>{thumbnail(like, SIDE // 2)}</p>"]
    page += [f"<p>The first {MOST_SHOWN} of {len(rows):,}.</p>"] * (len(rows) > MOST_SHOWN) + ["<article>"]
    for row in rows[:MOST_SHOWN]:
        label = f"{escape(printable(row['file_name']))} <small>{row['score']:.1f}</small>"
        picture = thumbnail(folder / row["file_name"], SIDE)
        page.append(f'<figure style="width:{SIDE}px">{picture}<figcaption>{label}</figcaption></figure>')
    with replacing(path) as draft:
        draft.write_text("\n".join([*page, "</article>"]), encoding="utf-8", errors="replace")


def search_photos(
    folder: str | Path,
    query: str = "",
    model: str | Path | NesModel = STARTER,
    *,
    top: int = 10,
    like: PhotoSource | None = None,
    report: str | Path | None = None,
    exclude: Sequence[str] | str = (),
    fast: bool = False,
    overwrite: bool = False,
    **loading: Any,
) -> Found:
    """Return the photos under a folder that best match some words, a photo or both. `loading` is for `load_model`."""
    if not Path(folder).is_dir():
        raise NesError(f"{folder} is no folder. Give the folder of photos first, and then what to search for.")
    if top < 1:
        raise NesError(f"--top is 1 or more, so it cannot be {top}.")
    if report:
        refuse_inside_library(Path(report))
        check_new_file(Path(report), True, [like] if isinstance(like, str | Path) else [])
        check_page_path(Path(report), TITLE, overwrite)
    if not isinstance(model, NesModel):
        settings = (read_recipe("fast") if fast else {}) | (loading.pop("settings", None) or {})
        model = load_model(model, settings=settings, **loading)
    encoding = CachedEncoding.of(model)
    asked = Query(model.memory, query, None if like is None else encoding.finish([encoding.begin(like)])[0].vector)
    probes, index = asked.probes(), FolderIndex(folder, encoding, [exclude] if isinstance(exclude, str) else exclude)
    names, vectors = index.nearest(probes, top + SHORTLIST)
    ranked = sorted(zip(names, asked.scores(vectors).tolist(), strict=True), key=lambda one: (-one[1], one[0]))
    rows: list[Row] = [{"file_name": name, "score": round(score, 3)} for name, score in ranked[:top]]
    if report:
        _write_report(Path(report), Path(folder), rows, query, like)
    return Found(rows, index.skipped)
