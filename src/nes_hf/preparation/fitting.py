"""Fitting a pretrained encoder's calibration and quick text tower, from captions and perhaps unlabelled photos."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch.nn.functional import normalize

from nes_hf.data.captions import Source, read_captions
from nes_hf.data.destinations import check_new_folder
from nes_hf.features.embedding import embed_captions
from nes_hf.features.photos import photo_vectors
from nes_hf.hub.loading import open_encoders
from nes_hf.modeling.encoders import TRUE_PAIR_SCORE, Calibration, Encoder, Moments, QuickTextTower, SentenceEncoder
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.language import Language
from nes_hf.modeling.parts import FITTED_SETTINGS, save_fitted
from nes_hf.modeling.photos import PhotoSource
from nes_hf.modeling.storage import saving_into
from nes_hf.modeling.terms import words_of
from nes_hf.preparation.hubness import sample_photos

logger = logging.getLogger(__name__)

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_SENTENCE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SAMPLE = 4000  # captions that go through the true text tower
LONG_CORPUS = 3 * SAMPLE  # below it, fitting a quick tower saves too little
FEWEST_CAPTIONS, MOST_PHOTOS = 30, 1000
RIVALS = 1000  # captions among which a noised one has to be found again
# How often it is, under the noise for the decoder's input and for the retrieval query.
INPUT_FOUND, QUERY_FOUND = 0.9, 0.6
WORDS = 300


def sentence_encoder_for(language: Language) -> str:
    """Return the sentence encoder that a quick text tower for a language is built on."""
    return SENTENCE_ENCODER if language.is_english else MULTILINGUAL_SENTENCE_ENCODER


def with_match_cosine(calibration: Calibration, match: float) -> Calibration:
    """Return the calibration moved to where photos have about this cosine with their own captions."""
    threshold = calibration.entity_threshold + match - TRUE_PAIR_SCORE / calibration.score_scale
    return replace(calibration, score_scale=TRUE_PAIR_SCORE / max(match, 0.01), entity_threshold=threshold)


def sample_captions(captions: Sequence[str], count: int) -> list[str]:
    """Return up to `count` distinct captions. A smaller sample is the beginning of a larger one."""
    distinct = list(dict.fromkeys(captions))
    random.Random(0).shuffle(distinct)
    return distinct[:count]


def noise_level(vectors: torch.Tensor, found: float) -> float:
    """Return the deviation of noise under which a share `found` of unit vectors are still nearest to themselves."""
    noise = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(0)) @ vectors.T
    cosines = vectors @ vectors.T
    lead, drift = cosines.diagonal()[:, None] - cosines, noise - noise.diagonal()[:, None]
    # Each vector is lost at the least deviation at which a rival's drift makes up its lead.
    lost_at = torch.where((drift > 0) & (lead > 1e-4), lead / drift, torch.inf).amin(1)
    return float(lost_at.clamp(max=1).quantile(1 - found))


def fit_ridge(features: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, float]:
    """Return a linear map with its bias as the last row, and its mean cosine on an eighth that it did not see."""
    mean, deviation = features.mean(0), features.std(0).clamp(min=1e-4)
    inputs, centre = ((features - mean) / deviation).double(), targets.mean(0)

    def solve(rows: slice, penalty: float) -> torch.Tensor:
        gram = inputs[rows].T @ inputs[rows] + penalty * torch.eye(inputs.shape[1])
        return torch.linalg.solve(gram, inputs[rows].T @ (targets[rows] - centre).double())

    def cosine(rows: slice, penalty: float) -> float:
        predicted = (inputs[rows] @ solve(slice(rows.stop, None), penalty)).float() + centre
        return float((normalize(predicted, dim=-1) * targets[rows]).sum(-1).mean())

    eighth = len(inputs) // 8  # the first is for the report, and the second for choosing the penalty
    penalty = max((1, 10, 100, 300, 1000), key=lambda penalty: cosine(slice(eighth, 2 * eighth), penalty))
    weights = solve(slice(None), penalty).float() / deviation[:, None]
    return torch.cat([weights, (centre - mean @ weights)[None]]), cosine(slice(0, eighth), penalty)


def fit_quick_text_tower(encoder: Encoder, sample: Sequence[str], sentence_encoder: str = SENTENCE_ENCODER) -> float:
    """Give an encoder a quick text tower fitted on these captions, and return its held-out cosine."""
    sentences = SentenceEncoder(sentence_encoder, encoder.hub)
    features = sentences.features(sample, encoder.device)  # first, since it is the quicker to fail
    weights, cosine = fit_ridge(features, embed_captions(encoder, sample, exact=True).float())
    encoder.quick_text_tower = QuickTextTower(sentences, weights.half(), round(cosine, 4))
    logger.info("The quick text tower has a mean cosine of %.3f with the true one, on held-out captions.", cosine)
    return encoder.quick_text_tower.held_out_cosine


def calibrate_encoder(encoder: Encoder, sample: Sequence[str], photos: Sequence[PhotoSource] = ()) -> None:
    """Fit an encoder's noise and synonym threshold to captions and, with photos, its other thresholds and moments."""
    texts = embed_captions(encoder, sample if photos else sample[:RIVALS], exact=True).float()
    words = Counter(word for text in sample for word in words_of(text)).most_common(WORDS)
    entities = embed_captions(encoder, [f"A photo of {word}" for word, _ in words], exact=True).float()
    calibration = replace(
        encoder.calibration,
        input_noise=noise_level(texts[:RIVALS], INPUT_FOUND),
        query_noise=noise_level(texts[:RIVALS], QUERY_FOUND),
        synonym_threshold=float((entities @ entities.T).fill_diagonal_(-1).amax(1).quantile(0.75)),
    )
    if photos:
        vectors = photo_vectors(encoder, photos)
        # Among some thousand captions, the nearest is about as near as a photo's own.
        calibration = with_match_cosine(calibration, float((vectors @ texts.T).amax(1).mean()))
        encoder.moments = Moments(vectors.mean(0), vectors.std(0), texts.mean(0), texts.std(0))
    encoder.take_calibration(calibration, {"captions": len(sample), "photos": len(photos)})


def prepare_encoder(encoder: Encoder, captions: Sequence[str], language: Language = ENGLISH) -> None:
    """Fit, from a training corpus alone, whatever a pretrained encoder still lacks for it."""
    sample = sample_captions(captions, SAMPLE)
    quick = encoder.quick_text_tower
    if quick and quick.sentences.name == SENTENCE_ENCODER and not language.is_english:  # it was fitted to English
        encoder.quick_text_tower, encoder.is_calibrated = None, False
    saves_time = encoder.has_slow_text_tower and encoder.device.type == "cpu" and len(captions) >= LONG_CORPUS
    wanted = encoder.text_tower == "quick" or (encoder.text_tower == "auto" and saves_time)
    if wanted and not encoder.quick_text_tower:
        _check_sample(encoder, sample)
        fit_quick_text_tower(encoder, sample, sentence_encoder_for(language))
    if not encoder.is_calibrated and len(sample) >= FEWEST_CAPTIONS:
        calibrate_encoder(encoder, sample)
    elif not encoder.is_calibrated or encoder.quick_text_tower:  # so that the checkpoint stores it as it is
        encoder.take_calibration(encoder.calibration, encoder.fitted_on or {"captions": 0, "photos": 0})


def _check_sample(encoder: Encoder, sample: Sequence[str]) -> None:
    if encoder.kind == "aligned":
        raise NesError(f"{encoder.name} is an aligned encoder: it is calibrated, and its text tower is quick already.")
    if len(sample) < FEWEST_CAPTIONS:
        raise NesError(f"Fitting needs {FEWEST_CAPTIONS} different captions or more, and there are {len(sample)}.")


def fit_encoder(
    encoder: str,
    captions: Source | str | Path,
    output: str | Path,
    *,
    photos: str | Path | None = None,
    sentence_encoder: str = SENTENCE_ENCODER,
    sample: int = SAMPLE,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
) -> dict[str, float]:
    """Save a folder that stands for `encoder` with its calibration and a quick text tower, and return their figures."""
    check_new_folder(Path(output), FITTED_SETTINGS, overwrite, [Source.of(captions).name])
    texts = sample_captions([caption.text for caption in read_captions(captions)], sample)
    paths = sample_photos(photos, MOST_PHOTOS) if photos else []
    opened, _ = open_encoders(encoder, None, choose_device(device), precision)
    _check_sample(opened, texts)
    cosine = fit_quick_text_tower(opened, texts, sentence_encoder)
    calibrate_encoder(opened, texts, paths)
    with saving_into(Path(output)) as draft:
        save_fitted(opened, draft)
    return {"held_out_cosine": cosine, **(opened.fitted_on or {}), **asdict(opened.calibration)}
