"""The last touches to a chosen caption: images that are no photos, a second sentence, tags and opening words."""

from dataclasses import dataclass, replace

from .choosing import Chooser
from .confidence import object_of, probability
from .description import Description
from .drafts import Draft
from .errors import NesError
from .image_kinds import BLANK, ImageKinds
from .tags import supported_nouns
from .taught_names import PARENT_CHANCE
from .wording import also_there

LENGTHS = ("short", "full")
ADDED_NOUNS, LEAST_ADDED_CHANCE = 3, 0.75  # in a full caption's second sentence


def check_length_name(length: str | None) -> str | None:
    """Return a length that was asked for, or refuse an unknown one."""
    if length not in (None, *LENGTHS):
        raise NesError(f"Unknown length {length!r}. Choose from: {', '.join(LENGTHS)}.")
    return length


@dataclass(frozen=True)
class Finisher:
    """Finishes descriptions, with up to `tags` tags each."""

    chooser: Chooser
    image_kinds: ImageKinds | None = None
    tags: int = 0

    def _not_a_photo(self, draft: Draft, description: Description) -> Description | None:
        """Confidence knows only photos, so for any other image it is at most the chance of being one after all."""
        caption, chance = BLANK, 0.0
        if not draft.reading.is_blank:
            is_everyday = "outdated" not in (self.chooser.settings.confidence or {})
            if not (self.image_kinds and is_everyday and description.caption in draft.candidates):
                return None
            caption, lead = self.image_kinds.lead(draft.reading.features)
            if lead < 0:
                return None
            chance = probability([-lead / self.chooser.temperature], [])
        confidence = description.confidence and round(description.confidence * chance, 3)
        if draft.constraints.missing(caption) or draft.constraints.forbids(caption):
            return replace(description, confidence=confidence)
        return replace(
            description,
            caption=caption,
            entities=[],
            rejected_entities=[*description.entities, *description.rejected_entities],
            confidence=confidence,
            noun_confidence=description.noun_confidence and {},
            verified=description.verified and [],
            truncated=None,
        )

    def supported(self, draft: Draft, description: Description) -> dict[str, float]:
        """Return the taught names and the nouns that the evidence supports and nothing bars, with their chances."""
        found = supported_nouns(self.chooser.weigh_evidence(draft), self.chooser.nouns.find(description.caption))
        names = {
            name["name"]: name["confidence"]
            for name in description.taught_names or ()
            if name["confidence"] >= PARENT_CHANCE or name["name"] in description.entities
        }
        seen = dict.fromkeys(draft.verdicts.found() if draft.verdicts else (), 1.0)
        seen = {name: chance for name, chance in seen.items() if name not in map(object_of, found)}
        return {noun: chance for noun, chance in (names | found | seen).items() if not draft.bars(noun)}

    def _fuller(self, description: Description, supported: dict[str, float]) -> Description:
        taught = [word for name in description.taught_names or () for word in (name["name"], name["parent"])]
        said = {None, *map(object_of, [*self.chooser.nouns.find(description.caption), *taught])}
        added = [
            noun for noun, chance in supported.items() if chance >= LEAST_ADDED_CHANCE and object_of(noun) not in said
        ]
        if not (added := added[:ADDED_NOUNS]) or description.truncated:
            return description
        fuller = replace(description, caption=f"{description.caption} {also_there(added)}")
        for noun in added if fuller.confidence is not None else ():
            fuller.confidence = round((fuller.confidence or 0) * supported[noun], 3)
            fuller.noun_confidence = (fuller.noun_confidence or {}) | {noun: round(supported[noun], 3)}
        return fuller

    def finish(self, draft: Draft, description: Description) -> Description:
        """Return the description as the user gets it."""
        other = self._not_a_photo(draft, description)
        wanted = not other and (self.tags or draft.length == "full")
        supported = self.supported(draft, description) if wanted else {}
        description = other or (self._fuller(description, supported) if draft.length == "full" else description)
        return replace(
            description,
            caption=draft.constraints.as_typed(description.caption),
            confidence=0.0 if description.truncated and description.confidence else description.confidence,
            tags=list(supported)[: self.tags] if self.tags else None,
        )
