"""Tags: the nouns that a photo's evidence supports, whether or not its caption uses them."""

from collections import Counter

from .confidence import Evidence, Signals, calibrated, object_of
from .objects import OBJECTS

LEAST_TAG_CHANCE = 0.57
LEAST_LOG_SHARE = -6.0  # in its best region, for an object that no retrieved caption names to be considered
LEAST_SHARE = 0.15  # of the retrieved captions, for any other noun


def possible_objects(evidence: Evidence) -> dict[str, Signals]:
    """Return the signals of each COCO class that a retrieved caption or a region of the photo suggests."""
    known = (name for name in OBJECTS.forms if evidence.wide[name] or evidence.vocabulary.terms.lookup(name))
    signals = {name: evidence.noun_signals(name) for name in known}
    return {
        name: found
        for name, found in signals.items()
        if found["wide_share"] or found["region_log_share"] > LEAST_LOG_SHARE
    }


def supported_nouns(evidence: Evidence, said: list[str]) -> dict[str, float]:
    """Return the chance of each noun that is likely in the photo, best first. `said` are the caption's nouns."""
    weights = evidence.weights or {}
    counts = Counter(noun for entry in evidence.reading.retrieved for noun in entry.entities)
    words = {object_of(noun): noun for noun, _ in reversed(counts.most_common()) if object_of(noun) != "person"}
    words |= {object_of(noun): noun for noun in said}
    chances = {
        words.get(name, name): calibrated(weights, "tag", signals) if "tag" in weights else evidence.noun_chance(name)
        for name, signals in possible_objects(evidence).items()
    }
    others = (noun for noun in counts if not object_of(noun) and evidence.wide[noun] >= LEAST_SHARE)
    chances |= {noun: evidence.noun_chance(noun) for noun in others}
    ranked = sorted(chances, key=lambda noun: (not object_of(noun), -chances[noun]))
    return {noun: chances[noun] for noun in ranked if chances[noun] >= LEAST_TAG_CHANCE}
