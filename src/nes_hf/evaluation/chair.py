"""CHAIR (Rohrbach et al. 2018): the objects that a caption names and its photo lacks."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from nes_hf.data.synonym_lists import read_synonym_list
from nes_hf.evaluation.tally import Tally
from nes_hf.modeling.language import Language
from nes_hf.modeling.objects import OBJECTS, objects_in
from nes_hf.modeling.terms import Mention, TermList
from nes_hf.parsing.language_tags import is_english


def object_list(synonyms: str | Path | None, tag: str = "en") -> TermList:
    """Return the shipped English objects, or those of a file with one a line and its synonyms after commas."""
    if is_english(tag):
        return read_synonym_list(synonyms) if synonyms else OBJECTS
    return read_synonym_list(synonyms, Language(tag)) if synonyms else TermList({})


def true_objects(references: Iterable[str], instances: Iterable[str], objects: TermList) -> set[str]:
    """Return the objects that an image's references or instances show to be present."""
    named = {mention.term for text in references for mention in objects_in(text, objects)}
    return named | {term for name in instances if (term := objects.lookup(name))}


def invented(caption: str, truth: set[str], objects: TermList) -> list[Mention]:
    """Return the caption's mentions of objects that are not present."""
    return [mention for mention in objects_in(caption, objects) if mention.term not in truth]


def add_chair(tally: Tally, captions: Sequence[str], truths: Sequence[set[str]], objects: TermList) -> None:
    """Add CHAIR_s, CHAIR_i and recall to a tally."""
    said = [[mention.term for mention in objects_in(caption, objects)] for caption in captions]
    wrong = [sum(term not in truth for term in terms) for terms, truth in zip(said, truths, strict=True)]
    right = [len(truth & set(terms)) for terms, truth in zip(said, truths, strict=True)]
    tally.add_ratio("chair_s", [count > 0 for count in wrong])
    tally.add_ratio("chair_i", wrong, list(map(len, said)))
    tally.add_ratio("recall", right, list(map(len, truths)))
