"""A checkpoint as a Hub repository, in a folder or uploaded."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HfHubHTTPError

from nes_hf.data.destinations import check_new_folder
from nes_hf.hub.cards import revise_card, sections_of, stored_sections, write_card
from nes_hf.hub.loading import STARTER, load_model
from nes_hf.modeling.errors import NesError, reason_for
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import read_card
from nes_hf.modeling.storage import is_user_edited, read_json, replacing

logger = logging.getLogger(__name__)


def privacy_choice(private: bool | None, public: bool) -> bool:
    """Return whether an upload is to be private, from the two ways of asking."""
    if private and public:
        raise NesError("The repository cannot be both private and public. Leave out one of the two.")
    return not public and private is not False


def save_checkpoint(model: NesModel, folder: Path, half: bool = False) -> None:
    """Save a checkpoint. If its folder has a card that the user edited, only that card's tables change."""
    card = read_card(folder) if is_user_edited(folder, "README.md") else None
    revised = card and revise_card(card, stored_sections(folder), sections_of(model))
    model.save_pretrained(folder, half=half)
    if revised and revised != (folder / "README.md").read_text("utf-8", "surrogateescape"):
        with replacing(folder / "README.md") as draft:
            draft.write_text(revised, "utf-8", "surrogateescape")


@contextmanager
def uploading(repo_id: str) -> Iterator[None]:
    """Shorten a failure of the Hub to one line."""
    try:
        yield
    except NesError:
        raise
    except Exception as error:
        refused = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403)
        advice = " Log in with `hf auth login`, with a token that may write there." if refused else ""
        raise NesError(f"Cannot upload to {repo_id}: {reason_for(error)}{advice}") from error


def _prepared(
    name: str | Path, datastore: str | Path | None, scores: Sequence[str | Path], settings: dict[str, Any] | None
) -> NesModel:
    model = load_model(name, None, "cpu", settings=settings)
    history, before = model.parts.history, sections_of(model)
    if datastore:
        model.use_datastore(datastore)
    if datastore or settings:
        history.pop("scores", None)
        logger.warning("Earlier scores are left out of the card. Check whether its other text still holds.")
    for path in map(Path, scores):
        figures = read_json(path)
        if not isinstance(figures, dict) or "cider" not in figures:
            raise NesError(f"{path} is not the output of `nes-hf evaluate` for one system.")
        history.setdefault("scores", {})[path.name] = {key: value for key, value in figures.items() if key != "domains"}
    if model.parts.card:
        model.parts.card = revise_card(model.parts.card, before, sections_of(model))
    else:
        write_card(model)
    return model


def export(
    output: str | Path,
    model: str | Path = STARTER,
    *,
    datastore: str | Path | None = None,
    scores: Sequence[str | Path] = (),
    settings: dict[str, Any] | None = None,
    half: bool = False,
    overwrite: bool = False,
) -> Path:
    """Save a complete repository with today's code. `scores` are files from `nes-hf evaluate`, for the card."""
    check_new_folder(Path(output), "modeling_nes.py", overwrite, scores)
    save_checkpoint(_prepared(model, datastore, scores, settings), Path(output), half)
    return Path(output)


def push(
    repo_id: str,
    model: str | Path = STARTER,
    *,
    datastore: str | Path | None = None,
    scores: Sequence[str | Path] = (),
    settings: dict[str, Any] | None = None,
    private: bool | None = None,
    public: bool = False,
    **upload: Any,
) -> str:
    """Upload what `export` saves, privately unless `public`, and return the commit's address."""
    upload["private"] = privacy_choice(private, public)
    loaded = _prepared(model, datastore, scores, settings)
    with uploading(repo_id):
        return str(loaded.push_to_hub(repo_id, **upload).commit_url)
