"""What speaks for a claim in one photo: by its words alone, and between texts that differ only in it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch.nn.functional import normalize

from .claims import THINGS, Claim
from .evidence import Evidence, Signals, calibrated, log_odds_of
from .memory import Memory, word_shares
from .truth import NameEvidence

CLASS_SIGNALS = ("log_wide_share", "whole_log_share", "region_log_share")


class Word(NamedTuple):
    """A word's vector, and the vocabulary's rows for the nouns that it could have been mistaken for."""

    vector: torch.Tensor
    rivals: torch.Tensor


class Words(dict[str, Word]):
    """The words that claims have used so far."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory

    def learn(self, terms: Iterable[str]) -> None:
        """Add words: from the stored names, or else from the true text tower, since the quick one errs on them."""
        memory, vocabulary, settings = self.memory, self.memory.vocabulary, self.memory.settings
        known = {term: vocabulary.terms.lookup(term) for term in terms if term not in self}
        known |= {
            term: term for term, name in known.items() if not name and memory.lexicon and memory.lexicon.lexeme(term)
        }
        new = [term for term, name in known.items() if name is None]
        embedded = memory.encoder.embed_texts([settings.entity_templates[0].replace("{}", term) for term in new])
        vectors = {term: memory.vectors_of([name])[0] for term, name in known.items() if name}
        for term, vector in (vectors | dict(zip(new, embedded.half().float(), strict=True))).items():
            cosines = vocabulary.vectors @ vector
            others = cosines.masked_fill(cosines > settings.same_word_cosine, -1)
            self[term] = Word(vector, others.topk(min(settings.rival_nouns, len(cosines))).indices)


class Weighed(NamedTuple):
    """A claim with its caption's plain text, its photo's vectors, that of where its thing is, and its signals."""

    claim: Claim
    text: str
    views: torch.Tensor  # (1 + regions, width)
    there: torch.Tensor
    signals: Signals

    @property
    def sentences(self) -> list[str]:
        """The claim's sentence, and the same with its words taken out."""
        (start, end), claim, text = self.claim.sentence, self.claim, self.text
        return [" ".join(own.split()) for own in (text[start:end], text[start : claim.start] + text[claim.end : end])]

    @property
    def phrases(self) -> list[str]:
        """For an action, a count or a relation, its shortest phrase: as it is, without it, and with each rival."""
        claim = self.claim
        choices = () if claim.kind in (*THINGS, "attribute") else (claim.term, "", *claim.rivals)
        return [" ".join(claim.frame.replace("{}", words).split()) for words in choices]

    def _contrast(self, name: str, said: torch.Tensor, others: Sequence[torch.Tensor]) -> Signals:
        """How far the photo, and the place of the claim's thing, prefer one text to each of some others."""
        signals, differences = Signals(), said - torch.stack(list(others))
        shifts = differences.norm(dim=1).clamp(min=1e-3)
        for prefix, view in ((name, self.views[0]), (f"{name}there_", self.there)):
            gains = differences @ view
            found = {"gain": gains.min(), "aim": (gains / shifts).min()} | (
                {"mean_gain": gains.mean()} if name == "rival_" else {}
            )
            signals |= {prefix + key: float(value) for key, value in found.items()}
        return signals | {
            f"{name}shift": float(shifts[0]),
            f"{name}region_aim": float((self.views @ differences[0]).max() / shifts[0]),
        }

    def _fit(self, name: str, text: torch.Tensor) -> Signals:
        cosines = self.views @ text
        found = {"cosine": cosines[0], "region_cosine": cosines.max(), "there_cosine": self.there @ text}
        return {f"{name}_{key}": float(value) for key, value in found.items()}

    def in_context(self, vectors: Mapping[str, torch.Tensor]) -> "Weighed":
        """Return it with the signals of its sentences and phrases, given their vectors."""
        whole, without = (vectors[text] for text in self.sentences)
        signals = self.signals | self._fit("sentence", whole) | self._contrast("", whole, [without])
        if phrases := [vectors[text] for text in self.phrases]:
            signals |= self._fit("phrase", phrases[0]) | self._contrast("phrase_", phrases[0], phrases[1:2])
            signals |= self._contrast("rival_", phrases[0], phrases[2:]) if phrases[2:] else {}
        return self._replace(signals=signals)


class ClaimEvidence:
    """The evidence in one photo for claims, by their words alone."""

    def __init__(self, evidence: Evidence, names: NameEvidence | None, words: Words) -> None:
        self.evidence, self.names, self.words = evidence, names, words
        self.memory, self.settings, self.views = evidence.memory, evidence.settings, evidence.vectors
        self._found: dict[tuple[str, str, str], Signals] = {}  # a photo's captions share many words

    @cached_property
    def _word_shares(self) -> dict[str, float]:
        return word_shares(self.evidence.recalled.retrieved)

    def _retrieved_signals(self, claim: Claim) -> Signals:
        forms = self.memory.language.inflections(claim.term) if claim.kind == "action" else claim.term.split()[-1:]
        forms = [claim.term] if claim.kind in THINGS else forms
        near, usual = (
            sum(own.get(form, 0.0) for form in forms) for own in (self._word_shares, self.memory.usual_shares)
        )
        return {"word_log_share": math.log(near + 0.01), "usual_log_share": math.log(usual + 1e-4)}

    def _word_signals(self, word: Word) -> Signals:
        evidence = self.evidence
        in_whole, in_region, region_cosine = evidence.fit(word.vector[None])
        cosines = self.views @ word.vector
        leads, parts = cosines - evidence.cosines[:, word.rivals].amax(1), cosines[evidence.parts]
        best = parts.topk(min(5, len(parts)))
        return {
            "word_cosine": float(cosines[0]),
            "word_whole_log_share": in_whole,
            "word_region_log_share": in_region,
            "word_region_cosine": region_cosine,
            "best_regions_cosine": float(best.values.mean()),
            "mean_region_cosine": float(parts.mean()),
            "lead_over_rivals": float(leads[0]),
            "region_lead_over_rivals": float(leads[evidence.parts][best.indices[:3]].max()),
        }

    def _there(self, noun: str) -> torch.Tensor:
        """The mean of the regions that a noun is in."""
        logits = self.views @ self.words[noun].vector / (self.settings.region_softness * self.memory.temperature)
        return logits.softmax(0) @ self.views

    def _attribute_signals(self, claim: Claim, there: torch.Tensor) -> Signals:
        colours = sorted(self.memory.language.colours)
        signals = {
            "cosine_at_noun": float(there @ self.words[claim.term].vector),
            "is_colour": float(claim.term in colours),
        }
        logits = torch.stack([there, self.views[0]]) @ torch.stack([self.words[name].vector for name in colours]).T
        shares = (logits / self.memory.temperature).log_softmax(1)
        at_noun, in_whole = shares[:, colours.index(claim.term)].tolist() if claim.term in colours else (0.0, 0.0)
        return signals | {"colour_log_share_at_noun": at_noun, "colour_log_share": in_whole}

    def _thing_signals(self, claim: Claim) -> Signals:
        of_class = self.evidence.noun_signals(claim.term) if self.memory.object_of(claim.term) else {}
        signals = {f"is_{kind}": float(claim.kind == kind) for kind in ("person", "rare_noun")}
        signals |= {name: of_class.get(name, 0.0) for name in CLASS_SIGNALS}
        names, weights = self.names, self.settings.confidence or {}
        model = names.model_of(claim.term) if names and claim.kind != "rare_noun" else ""
        chance = calibrated(weights, model, names.signals(claim.term)) if names and model in weights else 0.5
        return signals | {
            "name_log_odds": log_odds_of(chance, 1e-3),
            "is_listed": float(model not in ("", "word")),
        }

    def _signals(self, claim: Claim, there: torch.Tensor) -> Signals:
        signals = self._retrieved_signals(claim) | self.evidence.photo_signals()
        if claim.kind in (*THINGS, "attribute", "action"):
            signals |= self._word_signals(self.words[claim.term])
        if claim.kind in THINGS:
            return signals | self._thing_signals(claim)
        roots = {*self.memory.lineage(claim.noun), self.memory.kind_of(claim.noun)}
        signals["is_alive"] = float(not roots.isdisjoint(self.memory.language.living))
        signals["noun_log_share"] = self.evidence.fit(self.words[claim.noun].vector[None])[0]
        return signals | (self._attribute_signals(claim, there) if claim.kind == "attribute" else {})

    def weigh(self, text: str, claim: Claim) -> Weighed:
        """Return a claim with the signals that need no pass of its sentence through the text tower."""
        there = self._there(claim.noun)
        if (key := (claim.kind, claim.term, claim.noun)) not in self._found:
            self._found[key] = self._signals(claim, there)
        return Weighed(claim, text, self.views, normalize(there, dim=0), self._found[key])
