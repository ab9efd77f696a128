"""A checkpoint's term list and its vectors, kept in step however terms.json has been reordered."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from .entities import Vocabulary
from .errors import NesError
from .storage import read_json, write_json
from .terms import TermList

EmbedTexts = Callable[[Sequence[str]], torch.Tensor]


def save_vocabulary(vocabulary: Vocabulary, folder: Path) -> None:
    """Write terms.json, and terms.safetensors with the name of each row."""
    write_json(folder / "terms.json", vocabulary.terms.forms)
    save_file(
        {"vectors": vocabulary.vectors.half()}, folder / "terms.safetensors", {"names": json.dumps(vocabulary.names)}
    )


def _row_names(names: list[str], sealed: list[str], fits: Callable[[list[str]], bool]) -> list[str]:
    """For vectors saved without names. The datastore's sealed list usually starts with the same terms."""
    same_terms = set(names) == set(sealed)
    if names == sealed or not (same_terms or names in (sorted(names), sorted(names, key=str.casefold))):
        return names
    return next(filter(fits, [sealed, names] if same_terms else [names]), [])


def load_vocabulary(folder: Path, templates: Sequence[str], embed_texts: EmbedTexts, sealed: TermList) -> Vocabulary:
    """Read a checkpoint's terms in the order of their vectors. `sealed` is its datastore's term list."""
    forms = read_json(folder / "terms.json")
    with safe_open(folder / "terms.safetensors", "pt") as file:
        vectors, stored_names = file.get_tensor("vectors").float(), (file.metadata() or {}).get("names")

    def fits(names: list[str]) -> bool:
        rows = torch.arange(0, len(names), len(names) // 32 + 1)
        sample = Vocabulary(TermList({names[row]: [] for row in rows}), templates, embed_texts).vectors
        cosines = sample @ vectors.T
        return bool((cosines[torch.arange(len(rows)), rows] >= cosines.amax(1) - 1e-3).float().mean() > 0.9)

    names = json.loads(stored_names) if stored_names else []
    if not stored_names and len(forms) == len(vectors):
        names = _row_names(list(forms), list(sealed.forms)[: len(forms)], fits)
    if set(names) != set(forms) or len(names) != len(vectors):
        raise NesError(
            f"{folder / 'terms.json'} does not match terms.safetensors: its terms were changed or reordered. "
            "Restore it; `nes-hf index --terms` adds terms."
        )
    return Vocabulary(TermList({name: forms[name] for name in names}), templates, embed_texts, vectors)
