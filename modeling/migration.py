"""Datastores made with the aligned encoder that the starter had in version 0.1, which later models embed again."""

import logging
from collections.abc import Callable, Sequence

import torch

from .datastore import Datastore, build_index
from .encoders import Encoder

logger = logging.getLogger(__name__)

ALIGNED_STARTER = "starter-aligned"
ALIGNED_STARTER_FINGERPRINT = "aaacb247a294f84453af852720bb1b43"

EmbedCorpus = Callable[[Encoder, Sequence[str]], torch.Tensor]


def is_of_aligned_starter(encoders: dict[str, dict[str, str]]) -> bool:
    """Return whether a record of encoders names the aligned starter's."""
    return encoders["feature"]["fingerprint"] == ALIGNED_STARTER_FINGERPRINT


def embed_corpus(encoder: Encoder, texts: Sequence[str]) -> torch.Tensor:
    """Return the texts' vectors, through the quick text tower if they are many."""
    quick = encoder.quick_tower_for(len(texts))
    return quick.embed_texts(texts, encoder.device) if quick else encoder.embed_texts(texts)


def embed_again(
    store: Datastore,
    encoder: Encoder,
    retrieval_encoder: Encoder,
    record: dict[str, dict[str, str]],
    embed: EmbedCorpus,
) -> Datastore:
    """Return a datastore of the same captions and terms for other encoders, whose `record` it takes."""
    logger.warning(
        "The datastore was made with the earlier starter's encoder, so its %d captions are embedded again. Its folder "
        "is unchanged; `nes-hf index --captions FOLDER/captions.jsonl --output NEW` saves one for this model.",
        len(store),
    )
    captions = [entry.caption for entry in store.entries()]
    features = None if retrieval_encoder is encoder else embed(encoder, captions)
    return Datastore(store.lines, build_index(embed(retrieval_encoder, captions)), features, store.terms, record)
