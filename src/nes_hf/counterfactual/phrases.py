"""Phrases inside captions."""

from difflib import SequenceMatcher

import regex as re

from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.terms import words_of

_AFTER_HEAD = re.compile(r" (?:in|on|at|with|who|that|which|wearing)\b.*")
_LEADING = re.compile(r"\b(?:(?:a|an|the|some|two|three|several|his|her|their|its) )$", re.IGNORECASE)


def occurrences(caption: str, phrase: str) -> list[tuple[int, int]]:
    """Return where the phrase stands as whole words, whatever the case, spacing and punctuation."""
    if not (words := words_of(phrase)):
        return []
    pattern = r"(?<![^\W_])" + r"[\W_]+".join(map(re.escape, words)) + r"(?![^\W_])"
    return [found.span() for found in re.finditer(pattern, caption, re.IGNORECASE)]


def head_noun(phrase: str) -> str:
    """Return the last word before any trailing clause, which in "a group of people" is the people."""
    return (words_of(_AFTER_HEAD.sub("", phrase.lower())) or words_of(phrase))[-1]


def names_phrase(caption: str, phrase: str) -> bool:
    """Return whether the caption has the phrase's head noun, singular or plural."""
    head = head_noun(phrase)
    forms = {form for form in ENGLISH.inflections(head) if form[-3:] == head[-3:] or not form.endswith(("ing", "ed"))}
    return not forms.isdisjoint(words_of(caption))


def without(caption: str, start: int, end: int) -> str:
    """Return the caption with a phrase and its article removed."""
    return " ".join((_LEADING.sub("", caption[:start]) + caption[end:]).split()) or "."


def changed_phrase(caption: str, other: str) -> str:
    """Return the longest run of the caption's words that its counterfactual twin lacks."""
    words, theirs = words_of(caption), words_of(other)
    runs = [
        words[start:end]
        for kind, start, end, *_ in SequenceMatcher(None, words, theirs).get_opcodes()
        if kind != "equal"
    ]
    return max((" ".join(word for word in run if word not in ("a", "an")) for run in runs), key=len, default="")
