"""Building datastores, and finding each training caption's neighbours in one."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from nes_hf.data.captions import Source, load_captions
from nes_hf.data.destinations import check_new_folder
from nes_hf.features.cache import cached_file
from nes_hf.features.embedding import embed_captions
from nes_hf.hub.loading import STARTER, load_model
from nes_hf.modeling.datastore import APPROXIMATE_FROM, Datastore, Entry, build_index
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.parts import encoder_record
from nes_hf.modeling.storage import digest
from nes_hf.modeling.terms import TermList
from nes_hf.preparation.entities import find_entities
from nes_hf.preparation.hubness import correct_for_hubs, sample_photos
from nes_hf.preparation.languages import check_language

EXACT_PAIRS = 2e9  # queries times captions, up to which building an approximate index does not pay
QUERY_BATCH = 8192


def build_datastore(
    encoder: Encoder,
    retrieval_encoder: Encoder,
    captions: Sequence[str],
    images: Sequence[str | None],
    terms: TermList,
    kind: str = "auto",
) -> Datastore:
    """Embed captions, find their entities, and return them as a datastore."""
    keys = embed_captions(retrieval_encoder, captions)
    features = None if retrieval_encoder is encoder else embed_captions(encoder, captions)
    entries = (Entry(caption, terms.find(caption), image) for caption, image in zip(captions, images, strict=True))
    lines = b"".join(entry.to_line() for entry in entries)
    return Datastore(lines, build_index(keys, kind), features, terms, encoder_record(encoder, retrieval_encoder))


def search_many(
    store: Datastore, queries: torch.Tensor, count: int, exclude: Sequence[Collection[int]] | None = None
) -> torch.Tensor:
    """Return the nearest captions' rows, (queries, count), through an approximate index if that is quicker."""
    index = None
    if len(queries) * len(store) > EXACT_PAIRS and len(store) < APPROXIMATE_FROM:
        index = build_index(torch.from_numpy(store.index.reconstruct_n(0, len(store))), "approximate")
    starts = range(0, len(queries), QUERY_BATCH)
    found = [
        store.search(
            queries[start : start + QUERY_BATCH], count, exclude and exclude[start : start + QUERY_BATCH], index
        )[1]
        for start in tqdm(starts, "Finding neighbours", disable=len(starts) < 3)
    ]
    return torch.cat(found)


def cached_neighbours(
    store: Datastore, queries: torch.Tensor, count: int, exclude: Sequence[Collection[int]], name: str
) -> torch.Tensor:
    """Return `search_many` through the cache, where `name` stands for the datastore and exclusions."""
    key = digest(name, queries.numpy().tobytes(), count)
    path = cached_file(f"neighbours-{key}", lambda: search_many(store, queries, count, exclude).int().numpy().tobytes())
    return torch.from_numpy(np.fromfile(path, np.int32)).view(len(queries), count)


def index(
    captions: Source | str | Path,
    output: str | Path,
    model: str | Path = STARTER,
    *,
    terms: str | Path | None = None,
    fresh_terms: bool = False,
    spacy_model: str | None = None,
    kind: str = "auto",
    photos: str | Path | None = None,
    overwrite: bool = False,
    **loading: Any,
) -> Datastore:
    """Save a datastore for any checkpoint with `model`'s encoders, corrected for hubs among unlabelled `photos`."""
    check_new_folder(Path(output), "index.faiss", True, [Source.of(captions).name, terms])
    corpus, unlabelled = load_captions(captions).to_dict(), sample_photos(photos) if photos else []
    parts = load_model(model, **loading).parts
    known, language = parts.memory.vocabulary.terms, parts.memory.language
    check_language(corpus["caption"], language.code, is_named=not language.is_english)
    if terms or fresh_terms:
        known |= find_entities(corpus["caption"], language.code, terms, spacy_model)[1]
    if Path(output, "index.faiss").exists() and not overwrite:
        store = Datastore.load(Path(output))
        parts.check_encoders(store.encoders, str(output), "nes-hf index --overwrite")
        rows = list(zip(corpus["caption"], corpus["image_id"], strict=True))
        if [(entry.caption, entry.image_id) for entry in store.entries()] != rows or store.terms.forms != known.forms:
            raise NesError(f"{output} holds another datastore. Name another folder, or pass --overwrite.")
        if not unlabelled:
            return store
    else:
        store = build_datastore(
            parts.encoder, parts.retrieval_encoder, corpus["caption"], corpus["image_id"], known, kind
        )
    if unlabelled:
        correct_for_hubs(store, parts.retrieval_encoder, unlabelled)
    store.save(Path(output))
    return store
