"""Telling what a list's cell is: a name, an id or a number beside one, or a usual parent."""

import re
from collections import Counter
from collections.abc import Sequence

from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.terms import words_of

PARENTS = (
    *("dog", "cat", "bird", "horse", "cow", "sheep", "fish", "insect", "butterfly", "spider", "snake", "lizard"),
    *("monkey", "animal", "flower", "tree", "plant", "mushroom", "fruit", "vegetable", "dish", "meal", "dessert"),
    *("bread", "sandwich", "soup", "drink", "musical instrument", "tool", "machine", "device", "appliance", "part"),
    *("toy", "vehicle", "car", "truck"),
    *("motorcycle", "bicycle", "boat", "airplane", "train", "building", "landscape", "piece of furniture", "garment"),
    *("shoe", "hat", "bag", "piece of jewelry", "container", "stone", "weapon", "sign", "artwork", "person"),
)
# The everyday kinds that biologists' classes stand for.
TAXA = {"aves": "bird", "insecta": "insect", "actinopterygii": "fish", "plantae": "plant", "fungi": "fungus"}
TAXA |= dict.fromkeys(("animalia", "mammalia", "reptilia", "amphibia", "mollusca", "arachnida"), "animal")
_KINDS = {form for parent in PARENTS for form in (parent, *ENGLISH.plurals(parent))} | TAXA.keys()

SYNSET = r"n\d{8}"  # WordNet's, and so ImageNet's
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID = re.compile(rf"\d+(?:\.0?)?|{SYNSET}|{UUID}|/[mgt]/\w+", re.IGNORECASE)
_MARK = re.compile(rf"^(?:{SYNSET}[\s_-]+|/[mg]/\w+\s+|\d+[.):]\s+|\d+\.(?=[^\W\d]{{3}})|0\d+\.|[-*•]\s+)(?=.*\w)")
_COUNTED = (re.compile(r"(?P<number>\d+)[\s_]+(?P<name>.+)"), re.compile(r"(?P<name>.+)\s(?P<number>\d+)"))
_BIRDNET = re.compile(r"[A-Z][a-z]+ [a-z-]+_\w")  # the scientific name, and then the common one


def name_key(name: str) -> str:
    """Return what two spellings of one name have in common."""
    return " ".join(words_of(name))


def is_id(text: str) -> bool:
    """Return whether a cell is a number, or an id of a well-known data set."""
    return bool(_ID.fullmatch(text))


def is_kind(text: str) -> bool:
    """Return whether a text is one of the usual parents."""
    return name_key(text) in _KINDS


def parent_share(column: Sequence[str]) -> float:
    """Return the share of a column's filled cells that look like parents: usual ones, or ones that recur."""
    counts = Counter(filter(None, map(name_key, column)))
    return sum(count for key, count in counts.items() if count > 1 or key in _KINDS) / max(1, counts.total())


def without_numbers(labels: Sequence[str]) -> list[str]:
    """Return a list's labels as names. A bare number goes only if it counts the lines, unlike in "10 mm socket"."""
    for pattern in _COUNTED:
        found = [match for label in labels if (match := pattern.fullmatch(label))]
        numbers, names = [int(match["number"][:18]) for match in found], [match["name"] for match in found]
        counts = len(found) == len(labels) > 1 and numbers[0] <= 1 and numbers == sorted(set(numbers))
        if counts and len(set(names)) > 0.9 * len(names):
            labels = names
    if 2 * sum(bool(_BIRDNET.match(label)) for label in labels) > len(labels):
        labels = [label.split("_", 1)[-1] for label in labels]
    return [_MARK.sub("", label) for label in labels]
