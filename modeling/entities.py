"""Sorting entities into kept and rejected: equations 4 to 6, appendix F, and the baselines' rules."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch.nn.functional import normalize

from .configuration_nes import NesConfig
from .datastore import Entry
from .encoders import Calibration
from .terms import TermList

Scores = dict[str, float]


@dataclass
class Reading:
    """All that the decoder is told about one photo, or in training about one caption."""

    features: torch.Tensor
    rows: list[int] = field(default_factory=list)  # in the datastore, nearest first
    cosines: list[float] = field(default_factory=list)
    retrieved: list[Entry] = field(default_factory=list)
    kept: Scores = field(default_factory=dict)
    rejected: Scores = field(default_factory=dict)
    mapper_input: torch.Tensor | None = None  # in place of `features`, once the modality gap is closed
    regions: torch.Tensor | None = None  # (regions, width): unit vectors of the photo's parts
    fused_features: torch.Tensor | None = None  # (captions, width), where those are not the datastore's rows
    is_blank: bool = False  # whether all its pixels are of one colour


class Vocabulary:
    """A term list with an embedding for each term. Names from outside it are embedded when first met."""

    def __init__(
        self,
        terms: TermList,
        templates: Sequence[str],
        embed_texts: Callable[[Sequence[str]], torch.Tensor],
        vectors: torch.Tensor | None = None,
    ) -> None:
        self.terms, self.names = terms, list(terms.forms)
        self._templates, self._embed_texts = templates, embed_texts
        self.vectors = self._embed(self.names) if vectors is None else vectors.float()
        self._known = dict(zip(self.names, self.vectors, strict=True))

    def _embed(self, names: list[str]) -> torch.Tensor:
        prompts = ([template.replace("{}", name) for name in names] for template in self._templates)
        mean = torch.stack([self._embed_texts(texts) for texts in prompts]).mean(0)
        return normalize(mean, dim=-1).half().float()  # rounded as it is stored, so saving changes nothing

    def __getitem__(self, names: Sequence[str]) -> torch.Tensor:
        for name in names:
            if name not in self._known:  # alone, so that its vector does not depend on its batch
                self._known[name] = self._embed([name])[0]
        return torch.stack([self._known[name] for name in names]) if names else self.vectors[:0]

    def scores(self, names: Sequence[str], features: torch.Tensor) -> Scores:
        """Return each name's cosine with a photo's features."""
        return dict(zip(names, (self[names] @ features).tolist(), strict=True))


def count_votes(retrieved: Sequence[Entry]) -> Counter[str]:
    """Return how many of the captions name each entity."""
    return Counter(entity for entry in retrieved for entity in entry.entities)


def key_entities(cosines: torch.Tensor, most: int, probability: float, temperature: float) -> list[int]:
    """Return appendix F's rows of the `most` highest cosines (terms,) whose softmax passes `probability`."""
    top = (cosines / temperature).softmax(-1).topk(min(most, len(cosines)))
    return top.indices[top.values > probability].tolist()


def sort_by_similarity(key: Sequence[str], candidates: Scores, threshold: float) -> tuple[list[str], list[str]]:
    """Return the kept and the rejected by equations 4 to 6, from key entities and candidates' cosines."""
    others = sorted((name for name in candidates if name not in key), key=lambda name: -candidates[name])
    kept = [*key, *(name for name in others if candidates[name] > threshold)]
    return kept, [name for name in others if name not in kept]


def sort_for_training(key: Sequence[str], retrieved: Sequence[Entry]) -> tuple[list[str], list[str]]:
    """Return the caption's own entities as kept, and every other retrieved one as rejected."""
    return list(key), [name for name in count_votes(retrieved) if name not in key]


def merge_synonyms(names: Sequence[str], vectors: torch.Tensor, threshold: float) -> list[str]:
    """Drop each name that nearly repeats an earlier one: the decoder would try to say both."""
    alike = (vectors @ vectors.T > threshold).tolist()
    distinct: list[int] = []
    for row in range(len(names)):
        if not any(alike[row][earlier] for earlier in distinct):
            distinct.append(row)
    return [names[row] for row in distinct]


def sort_entities(reading: Reading, vocabulary: Vocabulary, config: NesConfig, calibration: Calibration) -> None:
    """Fill in a photo's kept and rejected entities, each with its cosine."""
    features, source = reading.features, config.entity_source
    votes = count_votes(reading.retrieved[: config.retrieved_captions])
    kept: list[str] = []
    rejected: list[str] = []
    if source == "votes":
        kept = [name for name, count in votes.most_common() if count >= config.entity_votes]
        rejected = [name for name in votes if name not in kept]
    elif source == "all":
        kept = [name for name, _ in votes.most_common()]
    elif source != "none":
        cosines = vocabulary.vectors @ features
        rows = key_entities(cosines, config.key_entities, config.key_probability, calibration.temperature)
        candidates = vocabulary.scores(list(votes), features) if source == "similarity" else {}
        key = [vocabulary.names[row] for row in rows]
        kept, rejected = sort_by_similarity(key, candidates, calibration.entity_threshold)
        kept = merge_synonyms(kept, vocabulary[kept], calibration.synonym_threshold)
    reading.kept = vocabulary.scores(kept[: config.max_entities], features)
    reading.rejected = vocabulary.scores(rejected, features)
