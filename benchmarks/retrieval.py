"""Embedding captions and searching them."""

from typing import Any

import faiss
import torch
from common import Inputs, timed

from nes_hf import load_model
from nes_hf.features.embedding import embed_captions
from nes_hf.features.noise import Noise
from nes_hf.features.photos import photo_vectors
from nes_hf.modeling.datastore import build_index
from nes_hf.preparation.indexing import build_datastore, search_many


def recall(found: torch.Tensor, keys: torch.Tensor, queries: torch.Tensor) -> float:
    """The share of found rows that are as near as exact search's ninth. Captions repeat, so rows can tie."""
    ninth = (
        torch.cat([(queries @ block.float().T).topk(9).values for block in keys.split(65_536)], 1)
        .topk(9)
        .values[:, -1:]
    )
    return float(((keys[found].float() * queries[:, None]).sum(-1) >= ninth - 1e-5).float().mean())


def clip_text(inputs: Inputs) -> dict[str, Any]:
    import open_clip

    encoder, texts = inputs.random_clip("ViT-B-32-quickgelu"), inputs.captions[:512]
    tower, tokenizer = encoder.tower("both"), open_clip.get_tokenizer("ViT-B-32")
    encoder.embed_texts(texts[:8])
    fast_time, fast = timed(lambda: encoder.embed_texts(texts))
    with torch.no_grad():
        plain_time, plain = timed(lambda: tower.encode_text(tokenizer(texts[:128]), normalize=True))
    ratio = (len(texts) / fast_time) / (len(plain) / plain_time)
    return {"times_encode_text": ratio, "largest_difference": float((fast[: len(plain)] - plain).abs().max())}


def large_datastore(inputs: Inputs) -> dict[str, Any]:
    """The corpus and nine copies of it, each caption moved to a cosine of about 0.8 from itself; photos as queries."""
    encoder, generator = load_model().encoder, torch.Generator().manual_seed(0)
    tenth = embed_captions(encoder, inputs.captions)
    noise = Noise.like_corpus(0.75 / encoder.width**0.5, tenth)
    keys = torch.cat([tenth, *(noise(tenth.float(), generator).half() for _ in range(9))])
    queries = photo_vectors(encoder, inputs.photos(256))
    small_time, _ = timed(lambda: build_index(tenth, "approximate"))
    large_time, index = timed(lambda: build_index(keys, "approximate"))
    search_time, found = timed(lambda: [index.search(batch.numpy(), 9)[1] for batch in queries.split(32)])
    return {
        "captions": len(keys),
        "ms_per_photo": 1000 * search_time / len(queries),
        "recall_at_9": recall(torch.cat(list(map(torch.from_numpy, found))), keys, queries),
        "index_gb": faiss.serialize_index(index).nbytes / 1e9,
        "build_seconds": large_time,
        "build_times_a_tenth": large_time / small_time,
    }


def neighbours(inputs: Inputs) -> dict[str, Any]:
    """Noised queries, as in training. Exact search runs on every sixteenth, and its time is scaled up."""
    parts, captions = load_model().parts, inputs.captions
    store = build_datastore(
        parts.encoder, parts.retrieval_encoder, captions, [None] * len(captions), parts.memory.vocabulary.terms
    )
    keys = embed_captions(parts.encoder, captions)
    queries = Noise(parts.encoder.calibration.query_noise)(keys.float(), torch.Generator().manual_seed(0))
    fast_time, found = timed(lambda: search_many(store, queries, 9))
    store.search(queries[:1], 9)
    exact_time, _ = timed(lambda: store.search(queries[::16], 9))
    return {
        "seconds": fast_time,
        "times_exact": 16 * exact_time / fast_time,
        "recall_at_9": recall(found[::128], keys, queries[::128]),
    }
