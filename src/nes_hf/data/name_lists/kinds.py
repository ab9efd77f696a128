"""The everyday kinds of things that serve as parents, and those that biologists' classes stand for."""

from collections import Counter
from collections.abc import Sequence

from nes_hf.data.name_lists.labels import name_key
from nes_hf.modeling.terms import plurals

PARENTS = (
    *("dog", "cat", "bird", "horse", "cow", "sheep", "fish", "insect", "butterfly", "spider", "snake", "lizard"),
    *("monkey", "animal", "flower", "tree", "plant", "mushroom", "fruit", "vegetable", "dish", "meal", "dessert"),
    *("bread", "sandwich", "soup", "drink", "musical instrument", "tool", "machine", "device", "appliance", "part"),
    *("toy", "vehicle", "car", "truck"),
    *("motorcycle", "bicycle", "boat", "airplane", "train", "building", "landscape", "piece of furniture", "garment"),
    *("shoe", "hat", "bag", "piece of jewelry", "container", "stone", "weapon", "sign", "artwork", "person"),
)
TAXA = {"aves": "bird", "insecta": "insect", "actinopterygii": "fish", "plantae": "plant", "fungi": "fungus"}
TAXA |= dict.fromkeys(("animalia", "mammalia", "reptilia", "amphibia", "mollusca", "arachnida"), "animal")
_KINDS = {form for parent in PARENTS for form in (parent, *plurals(parent))} | TAXA.keys()


def is_kind(text: str) -> bool:
    """Return whether a text is one of the usual parents."""
    return name_key(text) in _KINDS


def parent_share(column: Sequence[str]) -> float:
    """Return the share of a column's filled cells that look like parents: usual ones, or ones that recur."""
    counts = Counter(filter(None, map(name_key, column)))
    return sum(count for key, count in counts.items() if count > 1 or key in _KINDS) / max(1, counts.total())
