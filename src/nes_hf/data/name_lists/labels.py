"""What is a name in a label, and what is an id, a number or a bullet beside it."""

import re
from collections.abc import Sequence

from nes_hf.modeling.terms import words_of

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
