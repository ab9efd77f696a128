"""The one judge of captions, whoever wrote them: it chooses, and gives confidence, tags and checks."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import torch

from .agreement import colour_support, consensus, repeats_noun, shares_of_best
from .checking import ClaimScales
from .claims import THINGS, Check, Reading
from .constraints import holds
from .domain import supported_sentences
from .evidence import (
    Evidence,
    Signals,
    calibrated,
    chance_of,
    log_odds_of,
)
from .memory import Memory
from .objects import OBJECTS
from .prompts import named_captions
from .terms import runs_of, words_of
from .truth import RIGHT, TRUE, NameEvidence, Wording
from .writer import Draft

logger = logging.getLogger(__name__)


@dataclass
class Description:
    """A caption and the reasons for it."""

    caption: str
    entities: list[str] = field(default_factory=list)
    rejected_entities: list[str] = field(default_factory=list)
    entity_scores: dict[str, float] = field(default_factory=dict)  # the cosine of each of those with the photo
    retrieved_captions: list[str] = field(default_factory=list)
    confidence: float | None = None  # the chance that the whole caption is true; None until calibrated
    noun_confidence: dict[str, float] | None = None
    verified: list[dict[str, Any]] | None = None  # each noun that the detector judged, with its score and boxes
    taught_names: list[dict[str, Any]] | None = None  # a taught model's likeliest names, with parent and confidence
    tags: list[str] | None = None  # nouns that the evidence supports, if they were asked for
    truncated: bool | None = None  # True if the token limit cut the caption


class Judge:
    """Judges texts by the evidence that a memory finds in their photos."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.settings = memory, memory.settings
        self.claims = ClaimScales(memory, self.name_evidence, self.noun_chance)
        self._warned: set[str] = set()

    def warn_of_calibration(self, checking: bool = False) -> None:
        """Say, once, if a confidence is not the chance that it is meant to be."""
        reason, lessons = (self.settings.confidence or {}).get("outdated"), self.memory.lessons
        warnings = {
            f"Confidence was calibrated {reason}, and may not hold. `nes-hf calibrate` fits it again.": reason,
            "The confidence of a taught sentence is not calibrated: it only ranks such captions.": (
                lessons and lessons.sentences
            ),
            "The model is not calibrated for checking, so it judges nouns only. See `calibrate`.": (
                checking and self.claims.weights is None
            ),
        }
        for warning in (text for text, applies in warnings.items() if applies and text not in self._warned):
            self._warned.add(warning)
            logger.warning("%s", warning)

    # The nouns of a writer's own candidates, which are evidence for each other.

    def noun_model(self, noun: str) -> str:
        """Return "object" for a noun whose presence boxes can settle, and "other" for one that only captions can."""
        return "object" if self.memory.object_of(noun) else "other"

    def _class_of(self, noun: str) -> str | None:
        """A noun's COCO class. In a language that lacks those, every noun is a class."""
        return self.memory.object_of(noun) if self.memory.language.is_english else noun

    def _object_chances(self, nouns: Mapping[str, float]) -> list[float]:
        """One chance for each class among these nouns."""
        return list({name: chance for noun, chance in nouns.items() if (name := self._class_of(noun))}.values())

    def clean_signals(self, nouns: Mapping[str, float]) -> Signals:
        """Return the log odds that all of a caption's objects are present."""
        return {"clean_log_odds": log_odds_of(math.prod(self._object_chances(nouns)), 1e-3)}

    def evidence(self, draft: Draft) -> Evidence:
        """Return what speaks for each noun in the draft's photo, its candidates included."""
        if draft.evidence is None or draft.evidence.recalled is not draft.recalled:
            draft.evidence = Evidence(draft.recalled, self.memory)
        return draft.evidence.among([self.memory.nouns.find(text) for text in draft.candidates])

    def noun_chance(self, evidence: Evidence, noun: str, model: str | None = None) -> float:
        """Return the chance that a noun is in the photo.

        For an object, `model` may name other weights, which are used if the checkpoint has them.
        """
        if self.noun_model(noun) not in (weights := self.settings.confidence or {}):
            return evidence.unfitted_chance(noun)
        model = model if model in weights and self.memory.object_of(noun) else None
        return calibrated(weights, model or self.noun_model(noun), evidence.noun_signals(noun))

    def name_evidence(self, draft: Draft) -> NameEvidence | None:
        """Return what speaks for each name in the draft's photo, or None if the memory has no lexicon."""
        if draft.name_evidence is None and self.memory.lexicon:
            draft.name_evidence = NameEvidence(draft.recalled, self.memory, self.memory.lexicon)
        return draft.name_evidence

    @cached_property
    def _everyday(self) -> dict[str, str | None]:
        """A common noun such as "car", and one that is some thing's own name too, is judged as before elsewhere."""
        taught, nouns = self.memory.taught_names, self.memory.nouns.forms
        shared = [name for name in taught.rows if name in taught.own or name in nouns] if taught else []
        return {name: self.memory.names.lookup(name) for name in shared}

    def _chance_of_names(self, draft: Draft, model: str | None = None) -> Callable[[str], float]:
        """A name that the detector has passed becomes likelier."""
        names, weights, taught = self.name_evidence(draft), self.settings.confidence or {}, self.memory.taught_names
        known = dict.fromkeys(taught.terms.forms if taught else (), self.settings.least_listed_chance)
        known |= {taught.names[row].name: chance for row, chance in draft.recalled.names if taught}
        everyday = self._everyday
        known = {name: chance for name, chance in known.items() if not everyday.get(name)}
        known |= {one.name: one.chance for one in draft.recalled.subjects if one.chance is not None}
        evidence = cache(lambda: self.evidence(draft))

        @cache
        def chance(name: str) -> float:
            if name in known:
                return known[name]
            name = everyday.get(name) or name
            if names and names.model_of(name) in weights:
                own = calibrated(weights, names.model_of(name), names.signals(name))
            else:
                own = names.wide[name] if names else self.noun_chance(evidence(), name, model)
            findings = draft.verdicts.on(name).values() if draft.verdicts else ()
            return own + self.settings.detector_trust * max([0.0, *(finding.score - own for finding in findings)])

        return chance

    def noun_chances(self, draft: Draft, model: str | None = None) -> Callable[[str], dict[str, float]]:
        """Return a function from a text to the chance of each thing that it names."""
        chance, taught = self._chance_of_names(draft, model), draft.taught

        def chances(text: str) -> dict[str, float]:
            names = [mention.term for mention in self.memory.things_in(text)]
            names += [taught.name] if taught and holds(text, taught.name) else []
            return {name: chance(name) for name in names}

        return chances

    def sort_names(self, draft: Draft) -> None:
        """Note which of the lexicon's names are likely, and reject those of the draft's entities that are not."""
        if not ((evidence := self.name_evidence(draft)) or self.settings.noun_weights):
            return
        chance, least, recalled = self._chance_of_names(draft), self.settings.least_kept_chance, draft.recalled
        chances = {name: chance(name) for name in (evidence.proposals() if evidence else ()) if not draft.bars(name)}
        ranked = sorted(chances, key=chances.__getitem__, reverse=True)
        draft.likely = {name: chances[name] for name in ranked if chances[name] >= least}
        required = list(recalled.kept)[: len(draft.constraints.required)]
        judged = {name: self.memory.names.lookup(name) for name in recalled.kept if name not in required}
        unlikely = [name for name, listed in judged.items() if listed and chance(listed) < least]
        kept = [name for name in judged if name not in unlikely]
        if subject := next((one.name for one in draft.subjects if one.name in draft.likely), None):
            kept = self.memory.led_by(subject, kept)
        draft.recalled = self.memory.with_entities(recalled, [*required, *kept], [*unlikely, *recalled.rejected])

    # Whole captions.

    def caption_signals(self, draft: Draft, texts: Sequence[str]) -> list[Signals]:
        """Return the signals of each text that the models of whole captions weigh. They depend on no other text."""
        chances_in, evidence = self.noun_chances(draft), self.name_evidence(draft) or self.evidence(draft)
        own, language, wording = draft.taught, self.memory.language, Wording(draft.recalled, self.memory)
        read = [(text, chances_in(text)) for text in texts]
        if own and own.is_own:  # "Biscuit on a couch." is as sound as "A dog on a couch."
            said, kind = (language.opening_with(one) for one in (own.phrase, self.memory.phrase_of(own.stand_in)))
            for place, text in enumerate(texts):
                if text.startswith(said) and own.name in read[place][1]:
                    text = kind + text.removeprefix(said)
                    read[place] = text, chances_in(text) | {own.stand_in: read[place][1][own.name]}
        retrieved = [entry.caption for entry in draft.recalled.retrieved]
        agreed = consensus([text for text, _ in read], retrieved, self.memory.rarity)
        return [
            wording.signals(text, chances, score) | evidence.subject_signals(chances)
            for (text, chances), score in zip(read, agreed, strict=True)
        ]

    def _expected_worth(self, draft: Draft) -> list[float]:
        """What each candidate is worth on average, by its chances of being false, vague and right."""
        settings, weights, scores = self.settings, self.settings.confidence or {}, []
        for signals in self.caption_signals(draft, draft.candidates):
            true, right = (calibrated(weights, model, signals) for model in (TRUE, RIGHT))
            detail = settings.detail_worth * math.exp(signals["log_consensus"])
            scores.append(
                true * (right + settings.vague_worth * (1 - right) + detail) - (1 - true) * settings.false_cost
            )
        return scores

    def _worth(self, chance: float) -> float:
        """A noun that is present is rewarded, or the safest caption would be one that names nothing."""
        return self.settings.coverage_weight * chance - self.settings.evidence_weight * (1 - chance)

    def _set_worth(self, draft: Draft) -> list[float]:
        """What each candidate is worth by the weights in the settings, for a judge that has seen no labels."""
        # The weights of `visible` also saw blacked-out objects, and so trust the context less.
        chances_in, settings, scores = self.noun_chances(draft, "visible"), self.settings, []
        retrieved = [entry.caption for entry in draft.recalled.retrieved]
        retrieved_words = [set(words_of(text)) for text in retrieved]
        named = named_captions(draft, self.memory) if settings.unseen_run_penalty else []
        for text, score in zip(
            draft.candidates, shares_of_best(consensus(draft.candidates, retrieved, self.memory.rarity)), strict=True
        ):
            nouns = chances_in(text)
            others = (chance for noun, chance in nouns.items() if not self._class_of(noun))
            score += sum(map(self._worth, self._object_chances(nouns)))
            score += settings.other_noun_weight * sum(map(self._worth, others))
            score -= settings.retrieved_penalty * (text in retrieved) + settings.nameless_penalty * (not nouns)
            if settings.unseen_run_penalty and text not in named:
                score -= settings.unseen_run_penalty * sum(run not in self.memory.usual_runs for run in runs_of(text))
            score -= settings.repeat_penalty * repeats_noun(text, self.memory.nouns, self.memory.language)
            scores.append(score + settings.colour_weight * colour_support(text, retrieved_words, self.memory.language))
        return scores

    def rank(self, draft: Draft, length: str | None = None) -> None:
        """Order the candidates by their worth."""
        texts = draft.candidates = list(dict.fromkeys(draft.candidates))
        worth = (self._expected_worth if TRUE in (self.settings.confidence or {}) else self._set_worth)(draft)
        per_word = self.settings.word_weight * {"short": -1, "full": 1, None: 0}[length]
        scores = {text: own + per_word * len(words_of(text)) for text, own in zip(texts, worth, strict=True)}
        draft.candidates.sort(key=lambda text: (text in draft.cut, -scores[text]))

    def prefer_recalled(self, draft: Draft) -> None:
        """Put first the taught sentences that the photo supports, then any taught name, then that it is no photo."""
        recalled, taught = draft.recalled, draft.taught
        kind = recalled.non_photo[0] if recalled.non_photo else None
        draft.candidates.sort(key=lambda text: (not (taught and holds(text, taught.name)), text != kind))
        if recalled.photo.is_blank:
            draft.candidates.sort(key=lambda text: text != kind)
            return
        in_domain = [text for text in draft.in_domain if not (taught and taught.is_own) or holds(text, taught.name)]
        draft.supported = supported_sentences(in_domain, recalled, self.memory)
        draft.candidates = [*draft.supported, *(text for text in draft.candidates if text not in draft.supported)]

    def _described(self, draft: Draft, text: str) -> Description:
        return Description(
            text,
            retrieved_captions=[one.caption for one in draft.recalled.retrieved[: self.settings.retrieved_captions]],
            verified=draft.verdicts.report(text) if draft.verdicts else None,
            truncated=text in draft.cut or None,
        )

    def _confidence(self, draft: Draft, text: str) -> tuple[float | None, dict[str, float] | None]:
        """The chance that a text is true, and that of each of its names."""
        weights, recalled, taught = self.settings.confidence or {}, draft.recalled, draft.taught
        if text in draft.supported:
            return draft.supported[text]
        nouns, (kind, lead) = self.noun_chances(draft)(text), recalled.non_photo or ("", -math.inf)
        if TRUE in weights and text == kind:
            return chance_of(lead), {}
        if TRUE in weights:
            true = calibrated(weights, TRUE, *self.caption_signals(draft, [text]))
            names, taught_name = self.name_evidence(draft), taught and taught.name
            fitted = (name for name in nouns if name == taught_name or (names and names.model_of(name) in weights))
            return min([true, *map(nouns.__getitem__, fitted)]) * chance_of(-lead), nouns
        if taught and taught.name in nouns:
            others = {noun: chance for noun, chance in nouns.items() if noun != taught.name}
            return min(nouns[taught.name], math.prod(self._object_chances(others))), nouns
        if "caption" not in weights:
            return None, None
        # These models know only photos, so for any other image they give at most the chance of being one after all.
        familiar = calibrated(weights, "familiar", self.evidence(draft).photo_signals())
        clean = familiar * calibrated(weights, "caption", self.clean_signals(nouns)) * chance_of(-lead)
        return clean, {noun: familiar * chance for noun, chance in nouns.items() if text != kind}

    def describe(self, draft: Draft, text: str, tags: int = 0) -> Description:
        """Return one of NES's candidates with its entities, its confidence and up to so many tags."""
        recalled, description, taught = draft.recalled, self._described(draft, text), self.memory.taught_names
        is_no_photo = bool(recalled.non_photo and text == recalled.non_photo[0])
        said = [mention.term for mention in self.memory.things_in(text)]
        # The choice among candidates weighs more evidence than the first sorting, and so may overrule it.
        named = [*said, *self.memory.nouns.find(text)] if self.settings.caption_from == "candidates" else []
        subjects = [one.name for one in recalled.subjects if holds(text, one.name)]
        unsaid = [one.name for one in recalled.subjects if one.name not in subjects and one.name not in draft.likely]
        others = [*recalled.rejected, *self.memory.best_nouns(recalled.photo)]
        kept = [*subjects, *recalled.kept, *(name for name in others if name in named)]
        kept = [] if is_no_photo else [name for name in dict.fromkeys(kept) if name not in unsaid]
        scored = self.memory.with_entities(recalled, kept, [*recalled.rejected, *recalled.kept])
        description.entities, description.rejected_entities = kept, [one for one in scored.rejected if one not in kept]
        description.entity_scores = {name: round(fit, 4) for name, fit in (scored.kept | scored.rejected).items()}
        confidence, nouns = self._confidence(draft, text)
        description.confidence = confidence and (0.0 if description.truncated else round(confidence, 3))
        description.noun_confidence = nouns and {noun: round(chance, 3) for noun, chance in nouns.items()}
        if text in draft.supported and recalled.sentences:
            description.retrieved_captions = recalled.sentences.texts[: self.settings.retrieved_captions]
        if taught:
            description.taught_names = [
                {"name": taught.names[row].name, "parent": taught.names[row].parent, "confidence": round(chance, 3)}
                for row, chance in recalled.names
            ]
        if tags:
            description.tags = [] if is_no_photo else list(self.tags(draft, description))[:tags]
        return description

    # Tags.

    def _supported_nouns(self, draft: Draft, caption: str) -> dict[str, float]:
        evidence, settings = self.evidence(draft), self.settings
        counts = Counter(noun for entry in draft.recalled.retrieved for noun in entry.entities)
        words = {
            self.memory.object_of(noun): noun
            for noun, _ in reversed(counts.most_common())
            if self.memory.object_of(noun) != "person"
        }
        words |= {self.memory.object_of(noun): noun for noun in self.memory.nouns.find(caption)}
        chances = {
            words.get(name, name): self.noun_chance(evidence, name, "tag") for name in evidence.possible_objects()
        }
        common = [noun for noun in counts if evidence.wide[noun] >= settings.least_tag_share]
        best = self.memory.best_nouns(draft.recalled.photo)
        others = (noun for noun in (*common, *best) if not self.memory.object_of(noun))
        chances |= {noun: self.noun_chance(evidence, noun) for noun in others}
        ranked = sorted(chances, key=lambda noun: (not self.memory.object_of(noun), -chances[noun]))
        return {noun: chances[noun] for noun in ranked if chances[noun] >= settings.least_tag_chance}

    def _likely_names(self, draft: Draft, caption: str) -> dict[str, float]:
        """The caption's own names come first, and then the likeliest."""
        own, plurals = self.noun_chances(draft)(caption), self.memory.language.plurals
        own = {name: chance for name, chance in own.items() if self.memory.lineage(name)[1:] or name in draft.likely}
        likely = {
            name: chance for name, chance in (own | draft.likely).items() if chance >= self.settings.least_tag_chance
        }
        repeated = {form for name in likely for form in plurals(name)}
        return {name: chance for name, chance in likely.items() if name not in repeated}

    def tags(self, draft: Draft, description: Description) -> dict[str, float]:
        """Return the taught names and the nouns that the evidence supports and nothing bars, with their chances."""
        found = (self._likely_names if self.memory.lexicon else self._supported_nouns)(draft, description.caption)
        names = {
            name["name"]: name["confidence"]
            for name in description.taught_names or ()
            if name["confidence"] >= self.settings.least_parent_chance or name["name"] in description.entities
        }
        seen = dict.fromkeys(draft.verdicts.found() if draft.verdicts else (), 1.0)
        seen = {name: chance for name, chance in seen.items() if name not in map(self.memory.object_of, found)}
        return {noun: chance for noun, chance in (names | found | seen).items() if not draft.bars(noun)}

    # The claims of anyone's caption.

    @torch.no_grad()
    def check(self, drafts: Sequence[Draft], readings: Sequence[Sequence[Reading]]) -> list[list[Check]]:
        """Return a check of each of each photo's captions."""
        self.warn_of_calibration(checking=True)
        return self.claims.check(drafts, readings)

    def describe_check(self, draft: Draft, check: Check, suppressed: Sequence[str] = ()) -> Description:
        """Return another writer's caption with the nouns that pass, and with those that are doubted or `suppressed`."""
        description, nouns = self._described(draft, check.caption), check.row()["noun_confidence"]
        doubted = {claim.term for claim in check.doubted}
        description.entities = [noun for noun in nouns if noun not in doubted]
        description.rejected_entities = list(dict.fromkeys([*suppressed, *filter(doubted.__contains__, nouns)]))
        description.noun_confidence, description.confidence = nouns, 0.0 if description.truncated else check.confidence
        return description

    def rejected_forms(self, check: Check, forbidden: frozenset[str] = frozenset()) -> dict[str, frozenset[str]]:
        """Return each noun that the evidence rejects, with every word by which it could be named again.

        So is an unknown word that opens like a `forbidden` one, as "sofap" does, with the tokens it may open with.
        """
        rejected, least = {}, {"object": self.settings.least_object_chance}
        for claim, chance in (pair for pair in check.chances.items() if pair[0].kind in THINGS):
            is_misspelt = claim.kind == "rare_noun" and any(claim.term[:3] == form[:3] for form in forbidden)
            if chance < least.get(claim.kind, self.settings.least_noun_chance) or is_misspelt:
                synonyms = OBJECTS.forms[self.memory.object_of(claim.term) or ""] if claim.kind == "object" else ()
                openings = (claim.term[:length] for length in range(3, len(claim.term)) if is_misspelt)
                forms = self.memory.language.inflections(check.word(claim))
                rejected[claim.term] = frozenset({*forms, *synonyms, *openings})
        return rejected
