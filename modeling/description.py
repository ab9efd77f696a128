"""What a captioner says of a photo."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Description:
    """A caption and the reasons for it."""

    caption: str
    entities: list[str] = field(default_factory=list)
    rejected_entities: list[str] = field(default_factory=list)
    entity_scores: dict[str, float] = field(default_factory=dict)  # the cosine of each of those with the photo
    retrieved_captions: list[str] = field(default_factory=list)
    confidence: float | None = None  # the chance that no object is invented; None until calibrated
    noun_confidence: dict[str, float] | None = None
    verified: list[dict[str, Any]] | None = None  # each noun that the detector judged, with its score and boxes
    taught_names: list[dict[str, Any]] | None = None  # a taught model's likeliest names, with parent and confidence
    tags: list[str] | None = None  # nouns that the evidence supports, if they were asked for
    truncated: bool | None = None  # True if the token limit cut the caption
