"""The part of the judge that weighs the claims of anyone's caption."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch

from .claim_evidence import ClaimEvidence, Weighed, Words
from .claims import THINGS, Check, Claim, Reading, Span
from .datastore import Entry
from .detection import Verdicts
from .evidence import Evidence, Signals, Weights, calibrated, chance_of, log_odds_of
from .memory import Memory, Recollection
from .truth import NameEvidence
from .writer import Draft

CLAIM_WEIGHTS = "checking"  # the entry of a config's `confidence` that holds the models of claims
CLAIM_MODELS = ("object", "noun", "attribute", "action", "count", "relation")  # and each with IN_SENTENCE after it
IN_SENTENCE, DOUBT, SENTENCE = "_in_sentence", "_doubtful_below", "sentence"

Chances = dict[Claim, float]


def claim_model(claim: Claim) -> str:
    """Return the name of the logistic model that judges a claim by its words."""
    return claim.kind if claim.kind in CLAIM_MODELS else "noun"


def word_chance(weights: Weights, weighed: Weighed) -> float | None:
    """Return a claim's chance by its words alone, or None if no such claims were fitted."""
    return calibrated(weights, name, weighed.signals) if (name := claim_model(weighed.claim)) in weights else None


class TextVectors(dict[str, torch.Tensor]):
    """The vectors of the sentences and phrases that one batch of captions has needed."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory

    def learn(self, texts: Iterable[str]) -> None:
        """Embed those of the texts that are new."""
        new = [text for text in dict.fromkeys(texts) if text not in self]
        vectors = self.memory.encoder.embed_texts(list(map(self.memory.without_own_names, new)), rough=True)
        self.update(zip(new, vectors, strict=True))

    def in_context(self, claims: Sequence[Weighed]) -> list[Weighed]:
        """Return the claims with the signals of their sentences and phrases."""
        self.learn(text for weighed in claims for text in (*weighed.sentences, *weighed.phrases))
        return [weighed.in_context(self) for weighed in claims]


def sentence_text(reading: Reading, span: Span) -> str:
    """Return a sentence as the text tower reads it."""
    return " ".join(reading.plain[slice(*span)].split())


def lead_of(signals: Signals) -> float:
    """Return how much nearer a sentence lies to its photo than the nearest retrieved caption does."""
    return signals["cosine"] - signals["nearest_cosine"]


class ClaimScales:
    """Gives each claim of a caption its chance, and each sentence its own."""

    def __init__(
        self,
        memory: Memory,
        name_evidence: Callable[[Draft], NameEvidence | None],
        noun_chance: Callable[[Evidence, str], float],
    ) -> None:
        self.memory, self.settings, self._words = memory, memory.settings, Words(memory)
        self._name_evidence, self._noun_chance = name_evidence, noun_chance

    @property
    def weights(self) -> Weights | None:
        """The logistic models of claims, which `nes-hf calibrate` fits."""
        return (self.settings.confidence or {}).get(CLAIM_WEIGHTS)

    def _evidence(self, recalled: Recollection) -> Evidence:
        """For a photo of a taught domain, that domain's sentences stand for the retrieved captions."""
        if recalled.sentences:
            texts = recalled.sentences.texts[: self.settings.consensus_captions]
            recalled = replace(recalled, retrieved=[Entry(text, self.memory.nouns.find(text)) for text in texts])
        return Evidence(recalled, self.memory)

    def weigh(self, drafts: Sequence[Draft], readings: Sequence[Sequence[Reading]]) -> list[list[list[Weighed]]]:
        """Return the claims of each of each photo's captions, with the signals of their words."""
        claims = [claim for own in readings for one in own for claim in one.claims]
        colours = sorted(self.memory.language.colours) * any(claim.kind == "attribute" for claim in claims)
        worded = (claim.term for claim in claims if claim.kind not in ("count", "relation"))
        self._words.learn([*worded, *(claim.noun for claim in claims), *colours])
        results = []
        for draft, own in zip(drafts, readings, strict=True):
            evidence = ClaimEvidence(self._evidence(draft.recalled), self._name_evidence(draft), self._words)
            results.append([[evidence.weigh(one.plain, claim) for claim in one.claims] for one in own])
        return results

    def is_unsure(self, weights: Weights, weighed: Weighed) -> bool:
        """Return whether a claim is worth passes of the text tower, as an action, a count or a relation always is."""
        if (chance := word_chance(weights, weighed)) is None:
            return False
        return bool(weighed.phrases) or self.settings.surely_false < chance < weights["unsure_below"]

    def claim_chances(self, weights: Weights, claims: Sequence[Weighed], texts: TextVectors) -> list[float | None]:
        """Return each claim's chance: by its words and, where those leave doubt, by its sentence too."""
        chances = [word_chance(weights, weighed) for weighed in claims]
        models = [claim_model(weighed.claim) + IN_SENTENCE for weighed in claims]
        unsure = [row for row, model in enumerate(models) if model in weights and self.is_unsure(weights, claims[row])]
        for row, weighed in zip(unsure, texts.in_context([claims[row] for row in unsure]), strict=True):
            chances[row] = calibrated(weights, models[row], weighed.signals)
        return chances

    def sentence_signals(self, draft: Draft, vector: torch.Tensor, chances: Chances) -> Signals:
        """Return what speaks for a sentence: its claims' chances, and its vector's fit to the photo."""
        least, cosines, nearest = min(chances.values()), draft.recalled.photo.views @ vector, draft.recalled.cosines[:1]
        distinct = {(claim.term, claim.noun): max(chance, 1e-3) for claim, chance in chances.items()}
        return {
            "least_log_odds": log_odds_of(least, 1e-3),
            "all_log_odds": log_odds_of(math.prod(distinct.values()), 1e-3),
            "log_claims": math.log(len(distinct)),
            "cosine": float(cosines[0]),
            "region_cosine": float(cosines.max()),
            "nearest_cosine": sum(nearest),
        }

    def _unfitted_chances(self, draft: Draft, readings: Sequence[Reading]) -> list[Chances]:
        """The chances that captioning gives its own nouns, with the nearest captions standing for candidates."""
        evidence = self._evidence(draft.recalled)
        nearest = evidence.recalled.retrieved[: self.settings.retrieved_candidates]
        evidence = evidence.among([entry.entities for entry in nearest])

        def chance(claim: Claim) -> float:
            if claim.kind != "rare_noun" and self.settings.confidence:
                return self._noun_chance(evidence, claim.term)
            if self.settings.noun_weights:
                return evidence.unfitted_chance(claim.term)
            # With no weights, either is enough: its share of the captions, or of a region beside the known nouns.
            seen = math.exp(max(evidence.fit(self.memory.vectors_of([claim.term]))[:2]))
            return max(seen, evidence.wide[self.memory.object_of(claim.term) or claim.term])

        return [{claim: chance(claim) for claim in own.claims if claim.kind in THINGS} for own in readings]

    def _chances(
        self, drafts: Sequence[Draft], readings: Sequence[Sequence[Reading]], texts: TextVectors
    ) -> list[list[Chances]]:
        if (weights := self.weights) is None:
            return list(map(self._unfitted_chances, drafts, readings))
        photos = self.weigh(drafts, readings)
        claims = [one for photo in photos for caption in photo for one in caption if one.claim.kind != "name"]
        chances = iter(self.claim_chances(weights, claims, texts))

        def judged(caption: list[Weighed]) -> Chances:
            found = {one.claim: 0.0 if one.claim.kind == "name" else next(chances) for one in caption}
            return {claim: chance for claim, chance in found.items() if chance is not None}

        return [list(map(judged, photo)) for photo in photos]

    def _with_detector(self, chance: float, claim: Claim, verdicts: Verdicts) -> float:
        """A noun's chance, moved by how far the detector's score lies from where it denies."""
        finding = next(iter(verdicts.on(claim.term).values()), None)
        if finding is None or claim.kind not in THINGS:
            return chance
        say = self.settings.detector_log_odds
        most = 0.0 if claim.kind in ("person", "name") else say  # it tells no man from a woman, nor one breed
        lead = log_odds_of(finding.score, 1e-4) - log_odds_of(verdicts.detector.denied, 1e-4)
        return chance_of(log_odds_of(chance, 1e-4) + min(max(lead, -say), most))

    def _threshold(self, claim: Claim) -> float:
        """The chance below which a claim is doubtful: its model's own, or else the one for all."""
        weights, settings = self.weights or {}, self.settings
        shared: float = weights.get("doubtful_below", settings.unfitted_doubt)
        return settings.least_name_chance if claim.kind == "name" else weights.get(claim_model(claim) + DOUBT, shared)

    def _check(self, draft: Draft, reading: Reading, chances: Chances, texts: TextVectors) -> Check:
        settings, taught, weights = self.settings, self.memory.taught_names, self.weights or {}
        named = {taught.names[row].name: chance for row, chance in draft.recalled.names} if taught else {}
        chances |= {one: named.get(one.term, settings.least_listed_chance) for one in chances if one.kind == "name"}
        if draft.verdicts:
            draft.verdicts.ask([reading.plain])
            chances = {claim: self._with_detector(chance, claim, draft.verdicts) for claim, chance in chances.items()}
        by_sentence: dict[Span, Chances] = {}
        for claim, chance in chances.items():
            by_sentence.setdefault(claim.sentence, {})[claim] = chance
        sentences = {span: min(own.values()) for span, own in by_sentence.items()}
        for span, own in by_sentence.items() if SENTENCE in weights else ():
            signals = self.sentence_signals(draft, texts[sentence_text(reading, span)], own)
            # A caption's only sentence has to describe the photo. One of many may be about a detail.
            lead = (lead_of(signals) - weights["usual_lead"]) / self.memory.temperature / len(reading.sentences)
            log_odds = log_odds_of(calibrated(weights, SENTENCE, signals), 1e-6)
            sentences[span] = chance_of(log_odds + settings.lone_sentence_weight * lead)
        thresholds = {claim: self._threshold(claim) for claim in chances}
        return Check(reading, chances, [claim for claim in chances if chances[claim] < thresholds[claim]], sentences)

    def check(self, drafts: Sequence[Draft], readings: Sequence[Sequence[Reading]]) -> list[list[Check]]:
        """Return a check of each of each photo's captions."""
        texts = TextVectors(self.memory)
        if SENTENCE in (self.weights or {}):
            texts.learn(sentence_text(one, claim.sentence) for own in readings for one in own for claim in one.claims)
        return [
            [self._check(draft, *caption, texts) for caption in zip(own, chances, strict=True)]
            for draft, own, chances in zip(drafts, readings, self._chances(drafts, readings, texts), strict=True)
        ]
