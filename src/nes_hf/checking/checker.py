"""The chance that each claim of a caption holds, and that all do."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from nes_hf.checking.chances import WEIGHTS, claim_chances
from nes_hf.checking.claims import Claim, find_claims
from nes_hf.checking.signals import ClaimEvidence, Weighed, Word
from nes_hf.features.embedding import embed_captions
from nes_hf.hub.loading import STARTER, load_model
from nes_hf.modeling.confidence import Evidence
from nes_hf.modeling.datastore import Entry
from nes_hf.modeling.detection import Verdicts
from nes_hf.modeling.drafts import Draft
from nes_hf.modeling.entities import Reading
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.selection import COLOURS
from nes_hf.modeling.taught_names import LEAST_CHANCE, LEAST_LISTED
from nes_hf.modeling.taught_sentences import DOMAIN_LEAD, nearness
from nes_hf.modeling.terms import words_of

logger = logging.getLogger(__name__)

COMMON = 5e-4  # the share of captions with a word, above which it would be a known noun if it were a noun
DETECTOR_SAY = 4.0  # the most that a detector moves a claim's log odds
UNFITTED_DOUBT = 0.1


@dataclass
class Check:
    """A caption with the chance of each of its claims, and those of them that are doubtful."""

    caption: str
    chances: dict[Claim, float]
    doubted: list[Claim]

    def word(self, claim: Claim) -> str:
        """Return a claim's word as the caption has it."""
        return self.caption[claim.start : claim.end]

    @property
    def confidence(self) -> float:
        """The chance that every claim holds, counting a repeated one once; 0 if there is nothing to check."""
        distinct = {(claim.term, claim.noun): chance for claim, chance in self.chances.items()}
        return round(math.prod(distinct.values()), 4) if distinct else 0.0

    def row(self) -> dict[str, Any]:
        """Return what `nes-hf check` writes of it."""
        nouns: dict[str, float] = {}
        attributes: dict[str, float] = {}
        for claim, chance in self.chances.items():
            is_noun = claim.kind != "attribute"
            scores, name = (nouns, claim.term) if is_noun else (attributes, f"{claim.term} {claim.noun}")
            scores[name] = min(scores.get(name, 1.0), round(chance, 3))
        doubtful = list(dict.fromkeys(map(self.word, self.doubted)))
        scored = {"noun_confidence": nouns, "attribute_confidence": attributes, "doubtful": doubtful}
        return {"caption": self.caption, "confidence": self.confidence} | scored


def _log_odds(chance: float) -> float:
    chance = min(max(chance, 1e-4), 1 - 1e-4)
    return math.log(chance / (1 - chance))


def with_detector(chance: float, claim: Claim, verdicts: Verdicts) -> float:
    """Return a noun's chance, moved by how far the detector's score lies from where it denies."""
    finding = next(iter(verdicts.on(claim.term).values()), None)
    if finding is None or claim.kind == "attribute":
        return chance
    most = 0.0 if claim.kind in ("person", "name") else DETECTOR_SAY  # it tells no man from a woman, nor one breed
    shift = min(max(_log_odds(finding.score) - _log_odds(verdicts.detector.denied), -DETECTOR_SAY), most)
    return 1 / (1 + math.exp(-_log_odds(chance) - shift))


class Checker:
    """Judges captions with an NES model's encoder, datastore and lessons. Its decoder is not used."""

    def __init__(self, model: NesModel) -> None:
        self.model, self.lessons = model, model.parts.lessons

    @classmethod
    def load(cls, name: str | Path = STARTER, **options: Any) -> "Checker":
        """Return the checker of a checkpoint, loaded with the options of `load_model`."""
        return cls.of(load_model(name, **options))

    @classmethod
    def of(cls, model: NesModel) -> "Checker":
        """Return the checker of a model that does nothing else from now on."""
        model.config.change(caption_from="candidates")  # to retrieve widely, and to keep the regions
        (checker := cls(model)).warn_of_calibration()
        return checker

    def start_drafts(self, photos: Sequence[PhotoSource], verify: bool = False) -> list[Draft]:
        """Return each photo's reading and, with `verify`, the detector's verdicts."""
        loaded = [load_photo(photo, self.model.min_side(verify)) for photo in photos]
        return self.model.start_drafts(self.model.read_pixels(**self.model.processor(loaded)), loaded, verify)

    @property
    def weights(self) -> dict[str, Any] | None:
        """The logistic models of claims, which `nes-hf calibrate` fits."""
        return (self.model.config.confidence or {}).get(WEIGHTS)

    def warn_of_calibration(self) -> None:
        """Say if the chances are not what they are meant to be."""
        self.model.warn_of_calibration()
        if self.weights is None:
            logger.warning("The model is not calibrated for checking, so it judges known nouns only. See `calibrate`.")

    @cached_property
    def _usual_shares(self) -> dict[str, float]:
        entries = list(self.model.datastore.entries(20_000))
        counts = Counter(word for entry in entries for word in {*words_of(entry.caption), *entry.entities})
        return {word: count / len(entries) for word, count in counts.items()}

    @cached_property
    def _common(self) -> set[str]:
        return {word for word, share in self._usual_shares.items() if share > COMMON}

    def claims(self, caption: str) -> list[Claim]:
        """Return what a caption claims."""
        names = self.lessons and self.lessons.names
        return find_claims(caption, self.model.nouns, self._common, names.terms if names else None)

    def _words(self, terms: Iterable[str]) -> dict[str, Word]:
        """From the vocabulary, or else from the true text tower, since single words are where the quick one errs."""
        vocabulary, template = self.model.vocabulary, self.model.config.entity_templates[0]
        known = {term: vocabulary.terms.lookup(term) for term in terms}
        new = [term for term, name in known.items() if name is None]
        embedded = embed_captions(self.model.encoder, [template.replace("{}", term) for term in new], exact=True)
        vectors = {term: vocabulary[[name]][0] for term, name in known.items() if name}
        vectors |= zip(new, embedded.float(), strict=True)
        return {term: Word.among(vector, vocabulary) for term, vector in vectors.items()}

    def _in_its_domain(self, reading: Reading) -> Reading:
        """The reading with taught sentences as its retrieved captions, if the photo is of their domain."""
        if not (self.lessons and self.lessons.sentences):
            return reading
        logit, count = self.model.calibration.temperature, self.model.config.consensus_captions
        near = self.lessons.sentences.retrieve(reading.features, logit)
        if not self.lessons.domain_only and nearness(near.cosines) < nearness(reading.cosines) + DOMAIN_LEAD * logit:
            return reading
        return replace(reading, retrieved=[Entry(text, self.model.nouns.find(text)) for text in near.texts[:count]])

    def weigh(self, readings: Sequence[Reading], captions: Sequence[Sequence[str]]) -> list[list[list[Weighed]]]:
        """Return the claims of each of each photo's captions, with the signals of their words."""
        claims = {text: self.claims(text) for texts in captions for text in texts}
        found = list(chain.from_iterable(claims.values()))
        colours = sorted(COLOURS) if any(claim.kind == "attribute" for claim in found) else []
        words = self._words([*(claim.term for claim in found), *colours])
        shared = (self.model.vocabulary, self.model.calibration.temperature, words, self._usual_shares)
        results = []
        for reading, texts in zip(readings, captions, strict=True):
            evidence = ClaimEvidence(self._in_its_domain(reading), *shared)
            results.append([[evidence.weigh(text, claim) for claim in claims[text]] for text in texts])
        return results

    def _unfitted_chances(self, reading: Reading, texts: Sequence[str]) -> list[dict[Claim, float]]:
        """The chances that captioning gives its own nouns, with the nearest captions standing for candidates."""
        model, reading = self.model, self._in_its_domain(reading)
        nearest = [entry.entities for entry in reading.retrieved[: model.config.retrieved_candidates]]
        evidence = Evidence(reading, nearest, model.vocabulary, model.config.confidence, model.calibration.temperature)
        known = (
            [claim for claim in self.claims(text) if claim.kind not in ("attribute", "rare_noun")] for text in texts
        )
        return [{claim: evidence.noun_chance(claim.term) for claim in claims} for claims in known]

    def _chances(
        self, readings: Sequence[Reading], captions: Sequence[Sequence[str]]
    ) -> list[list[dict[Claim, float]]]:
        if (weights := self.weights) is None:
            return list(map(self._unfitted_chances, readings, captions))
        photos = self.weigh(readings, captions)
        claims = [one for photo in photos for caption in photo for one in caption if one.claim.kind != "name"]
        chances = iter(claim_chances(weights, claims, self.model.encoder))

        def judged(caption: list[Weighed]) -> dict[Claim, float]:
            found = {one.claim: 0.0 if one.claim.kind == "name" else next(chances) for one in caption}
            return {claim: chance for claim, chance in found.items() if chance is not None}

        return [list(map(judged, photo)) for photo in photos]

    def _name_chances(self, reading: Reading) -> dict[str, float]:
        if not (self.lessons and (names := self.lessons.names)):
            return {}
        temperature = self.model.calibration.temperature
        (matches,) = names.recognise(reading.features[None], temperature, self.lessons.domain_only)
        return {names.names[row].name: chance for row, chance in matches}

    @torch.no_grad()
    def check(
        self,
        readings: Sequence[Reading],
        captions: Sequence[Sequence[str]],
        verdicts: Sequence[Verdicts | None] = (),
    ) -> list[list[Check]]:
        """Return a check of each of each photo's captions. `verdicts` are a detector's, on the same photos."""
        least, results = (self.weights or {}).get("doubtful_below", UNFITTED_DOUBT), []
        for row, photo in enumerate(self._chances(readings, captions)):
            named, checks = self._name_chances(readings[row]), []
            for text, chances in zip(captions[row], photo, strict=True):
                chances |= {claim: named.get(claim.term, LEAST_LISTED) for claim in chances if claim.kind == "name"}
                if verdicts and (seen := verdicts[row]):
                    seen.ask([text])
                    chances = {claim: with_detector(chance, claim, seen) for claim, chance in chances.items()}
                doubted = [
                    claim
                    for claim, chance in chances.items()
                    if chance < (LEAST_CHANCE if claim.kind == "name" else least)
                ]
                checks.append(Check(text, chances, doubted))
            results.append(checks)
        return results
