"""From a claim's signals to its chance: by its word alone, and where that leaves doubt, by its sentence too."""

from collections.abc import Sequence

from nes_hf.checking.signals import Weighed, with_sentence_signals
from nes_hf.modeling.confidence import Weights, calibrated
from nes_hf.modeling.encoders import Encoder

WEIGHTS = "checking"  # the entry of a config's `confidence`
MODELS = ("object", "noun", "attribute")  # and each again with `IN_SENTENCE` after its name
IN_SENTENCE = "_in_sentence"
SURELY_FALSE = 0.03  # a chance by the word alone, below which its sentence is not read


def model_of(weighed: Weighed) -> str:
    """Return the name of the logistic model that judges a claim by its word."""
    return weighed.claim.kind if weighed.claim.kind in MODELS else "noun"


def word_chance(weights: Weights, weighed: Weighed) -> float | None:
    """Return a claim's chance by its word alone, or None if no such claims were fitted."""
    return calibrated(weights, name, weighed.signals) if (name := model_of(weighed)) in weights else None


def is_unsure(weights: Weights, chance: float | None) -> bool:
    """Return whether a chance by the word alone is worth two passes of the text tower."""
    return chance is not None and SURELY_FALSE < chance < weights["unsure_below"]


def claim_chances(weights: Weights, claims: Sequence[Weighed], encoder: Encoder) -> list[float | None]:
    """Return the chance of each claim that the weights can judge."""
    chances = [word_chance(weights, weighed) for weighed in claims]
    unsure = [
        row
        for row, weighed in enumerate(claims)
        if is_unsure(weights, chances[row]) and model_of(weighed) + IN_SENTENCE in weights
    ]
    for row, weighed in zip(unsure, with_sentence_signals([claims[row] for row in unsure], encoder), strict=True):
        chances[row] = calibrated(weights, model_of(weighed) + IN_SENTENCE, weighed.signals)
    return chances
