"""Choosing among a photo's candidates by the evidence for their nouns, and describing the choice."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from .confidence import Evidence, calibrated, clean_signals, object_chances, object_of
from .configuration_nes import SelectionSettings
from .description import Description
from .drafts import Draft
from .entities import Vocabulary
from .ngrams import Rarity
from .selection import agreement, colour_support, repeats_noun
from .terms import TermList, words_of

WORD_WORTH = 0.08  # of each word of a candidate, when a full caption is asked for


@dataclass(frozen=True)
class Chooser:
    """The parts that judge captions. None of them knows who wrote a candidate."""

    nouns: TermList
    vocabulary: Vocabulary
    settings: SelectionSettings
    temperature: float = 0.01  # the encoder's

    def weigh_evidence(self, draft: Draft) -> Evidence:
        """Return what speaks for each noun in the draft's photo."""
        named = [self.nouns.find(text) for text in draft.candidates]
        evidence = Evidence(draft.reading, named, self.vocabulary, self.settings.confidence, self.temperature)
        evidence.regions = draft.regions = draft.regions or evidence.regions
        return evidence

    def _noun_chances(self, draft: Draft, noun_chance: Callable[[str], float]) -> Callable[[str], dict[str, float]]:
        """From a text to its nouns' chances. One that the detector has passed becomes likelier."""

        @cache
        def chance(noun: str) -> float:
            findings = draft.verdicts.on(noun).values() if draft.verdicts else ()
            own = noun_chance(noun)
            return own + self.settings.detector_trust * max([0.0, *(finding.score - own for finding in findings)])

        return lambda text: {noun: chance(noun) for noun in self.nouns.find(text)}

    def noun_chances(self, draft: Draft, text: str) -> dict[str, float]:
        """Return the chance that each noun of a text is in the draft's photo."""
        return self._noun_chances(draft, self.weigh_evidence(draft).noun_chance)(text)

    def _worth(self, chance: float) -> float:
        """A noun that is present is rewarded, or the safest caption would be one that names nothing."""
        return self.settings.coverage_weight * chance - self.settings.evidence_weight * (1 - chance)

    def rank(self, draft: Draft, rarity: Rarity) -> None:
        """Order the candidates by agreement with the retrieved captions, and by the evidence for their objects."""
        draft.candidates = list(dict.fromkeys(draft.candidates))
        chances_in, settings = self._noun_chances(draft, self.weigh_evidence(draft).visible_chance), self.settings
        retrieved, scores = [entry.caption for entry in draft.reading.retrieved], {}
        retrieved_words = [set(words_of(text)) for text in retrieved]
        for text, agreed in zip(draft.candidates, agreement(draft.candidates, retrieved, rarity), strict=True):
            nouns = chances_in(text)
            others = (chance for noun, chance in nouns.items() if not object_of(noun))
            scores[text] = agreed + sum(map(self._worth, object_chances(nouns)))
            scores[text] += settings.other_noun_weight * sum(map(self._worth, others))
            scores[text] -= settings.retrieved_penalty * (text in retrieved)
            scores[text] -= settings.repeat_penalty * repeats_noun(text, self.nouns)
            scores[text] += settings.colour_weight * colour_support(text, retrieved_words)
            scores[text] += WORD_WORTH * len(text.split()) * (draft.length == "full")
        draft.candidates.sort(key=lambda text: (text in draft.cut, -scores[text]))

    def describe_choice(self, draft: Draft, text: str, shown_captions: int) -> Description:
        """Return one candidate with its entities, its confidence and the nearest `shown_captions` captions."""
        reading, weights = draft.reading, self.settings.confidence
        # The choice among candidates weighs more evidence than the first sorting, and so may overrule it.
        named = self.nouns.find(text) if self.settings.caption_from == "candidates" else []
        description = Description(
            caption=text,
            entities=[*reading.kept, *(name for name in reading.rejected if name in named)],
            rejected_entities=[name for name in reading.rejected if name not in named],
            entity_scores={name: round(score, 4) for name, score in (reading.kept | reading.rejected).items()},
            retrieved_captions=[entry.caption for entry in reading.retrieved[:shown_captions]],
        )
        if weights:
            evidence = self.weigh_evidence(draft)
            nouns, familiar = self._noun_chances(draft, evidence.noun_chance)(text), evidence.familiar_chance()
            description.confidence = round(familiar * calibrated(weights, "caption", clean_signals(nouns)), 3)
            description.noun_confidence = {noun: round(familiar * chance, 3) for noun, chance in nouns.items()}
        description.truncated = text in draft.cut or None
        if draft.verdicts:
            description.verified = draft.verdicts.report(text)
        return description
