"""Embedding taught sentences in minutes: a few by the true text tower, and many by a quick one fitted to them."""

import logging
from collections.abc import Sequence

import torch

from nes_hf.features.embedding import embed_captions, embed_quickly
from nes_hf.modeling.encoders import Encoder, QuickTextTower, SentenceEncoder
from nes_hf.modeling.language import Language
from nes_hf.modeling.lessons import TaughtSentences
from nes_hf.preparation.fitting import fit_ridge, sample_captions, sentence_encoder_for

logger = logging.getLogger(__name__)

MOST_EXACT = 2000  # sentences that the true tower reads on a CPU; of more, it reads a sample
SAMPLE = 1000


def _embed(encoder: Encoder, texts: Sequence[str], language: Language) -> torch.Tensor:
    is_slow = encoder.has_slow_text_tower and encoder.device.type == "cpu" and encoder.text_tower != "exact"
    if not is_slow or len(texts) <= MOST_EXACT:
        return embed_captions(encoder, texts, exact=True)
    sample, known = sample_captions(texts, SAMPLE), encoder.quick_text_tower
    reader = known.sentences if known else SentenceEncoder(sentence_encoder_for(language), encoder.hub)
    weights, cosine = fit_ridge(
        reader.features(sample, encoder.device), embed_captions(encoder, sample, exact=True).float()
    )
    logger.info("A quick text tower fitted to these sentences has a mean cosine of %.2f with the true one.", cosine)
    return embed_quickly(encoder, QuickTextTower(reader, weights.half(), cosine), texts)


def prepare_sentences(encoder: Encoder, counts: dict[str, int], language: Language) -> TaughtSentences:
    """Embed sentences, given with their counts."""
    return TaughtSentences(counts, _embed(encoder, list(counts), language).float(), torch.zeros(len(counts)))
