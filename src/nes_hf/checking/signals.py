"""What speaks for a claim: the photo's regions, its retrieved captions, and what the word adds to its sentence."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

import torch

from nes_hf.checking.claims import Claim
from nes_hf.modeling.confidence import Evidence, Signals, object_of
from nes_hf.modeling.entities import Reading, Vocabulary
from nes_hf.modeling.selection import COLOURS
from nes_hf.modeling.terms import words_of

REGION_SOFTNESS = 2.0  # times the encoder's temperature, in finding the regions that a noun is in


def without_claim(caption: str, claim: Claim) -> str:
    """Return the claim's sentence with its word taken out."""
    return " ".join((caption[claim.sentence[0] : claim.start] + caption[claim.end : claim.sentence[1]]).split())


class ClaimEvidence:
    """The evidence in one photo. `words` and `sentences` hold the vectors of the terms and texts to be judged."""

    def __init__(
        self,
        reading: Reading,
        vocabulary: Vocabulary,
        temperature: float,
        words: Mapping[str, torch.Tensor],
        sentences: Mapping[str, torch.Tensor],
        usual_shares: Mapping[str, float],
    ) -> None:
        self.nouns = Evidence(reading, [], vocabulary, None, temperature)
        self.reading, self.temperature = reading, temperature
        self.words, self.sentences, self.usual_shares = words, sentences, usual_shares

    @cached_property
    def _shares(self) -> Counter[str]:
        """The share of retrieved captions with each word or term."""
        retrieved = self.reading.retrieved
        counts = Counter(word for entry in retrieved for word in {*words_of(entry.caption), *entry.entities})
        return Counter({word: count / len(retrieved) for word, count in counts.items()})

    def _attribute_signals(self, claim: Claim) -> Signals:
        vectors = self.nouns.regions.vectors
        where = (vectors @ self.words[claim.noun] / (REGION_SOFTNESS * self.temperature)).softmax(0) @ vectors
        signals = {"cosine_at_noun": float(where @ self.words[claim.term]), "is_colour": float(claim.term in COLOURS)}
        colours = sorted(COLOURS)
        logits = torch.stack([where, vectors[0]]) @ torch.stack([self.words[name] for name in colours]).T
        shares = (logits / self.temperature).log_softmax(1)
        at_noun, in_whole = shares[:, colours.index(claim.term)].tolist() if claim.term in COLOURS else (0.0, 0.0)
        return signals | {"colour_log_share_at_noun": at_noun, "colour_log_share": in_whole}

    def signals(self, caption: str, claim: Claim) -> Signals:
        """Return the signals of one claim, which are the same for all claims of its kind."""
        photo, vector = self.reading.features, self.words[claim.term]
        whole = float(self.sentences[caption[slice(*claim.sentence)]] @ photo)
        in_whole, in_region, region_cosine = self.nouns.regions.of(vector[None])
        signals = {
            "gain": whole - float(self.sentences[without_claim(caption, claim)] @ photo),
            "sentence_cosine": whole,
            "word_cosine": float(vector @ photo),
            "word_whole_log_share": in_whole,
            "word_region_log_share": in_region,
            "word_region_cosine": region_cosine,
            "word_log_share": math.log(self._shares[claim.term] + 0.01),
            "usual_log_share": math.log(self.usual_shares.get(claim.term, 0.0) + 1e-4),
        } | self.nouns.photo_signals()
        if claim.kind == "attribute":
            return signals | self._attribute_signals(claim)
        if object_of(claim.term):
            of_class = self.nouns.noun_signals(claim.term)
            return signals | {
                name: of_class[name] for name in ("log_wide_share", "whole_log_share", "region_log_share")
            }
        return signals
