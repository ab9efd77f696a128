"""Learning from parsed sentences how a noun's ending decides its plural, and whether it is one."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nes_hf.data.captions import read_captions
from nes_hf.modeling.english import by_ending
from nes_hf.modeling.terms import words_of
from nes_hf.research.parser.corpus import SOURCES, Parsed

LEAST_COUNT = 5

_MODULE = '''"""What a noun's ending says of its number. scripts/train_parser.py writes this file.

The longest ending that fits decides, and "^" is the beginning of the word.
"""

# So many letters are cut, and those after the figure are added.
PLURAL_EDITS = """
{}
"""
# 1 for a plural.
IS_PLURAL = """
{}
"""
'''


def learn_endings(answers: Mapping[str, str], trusted: Collection[str]) -> dict[str, str]:
    """Return the few endings that give each word its answer. Only a `trusted` word gets a rule to itself."""
    rules: dict[str, str] = {}
    for length in range(max(map(len, answers)) + 1):
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        for word in (word for word in answers if len(word) >= length):
            votes[word[len(word) - length :]][answers[word]] += 1
        for ending, own in votes.items():
            best, count = own.most_common(1)[0]
            if not ending or (count > 1 and count > 1.5 * own[by_ending(rules, ending, whole=False)[0]]):
                rules[ending] = best
    wrong = (word for word in answers if by_ending(rules, word)[0] != answers[word] and word in trusted)
    return rules | {f"^{word}": answers[word] for word in wrong}


def _edit(singular: str, plural: str) -> str:
    shared = next(length for length in range(len(singular), -1, -1) if plural.startswith(singular[:length]))
    return f"{len(singular) - shared}{plural[shared:]}"


def singulars_in(data: Path, pipeline: str) -> dict[str, str]:
    """Return each word of the captions that the pipeline takes for the plural of another of them, with that word."""
    import spacy
    from spacy.tokens import Doc

    counts = Counter(word for name in SOURCES for one in read_captions(data / name) for word in words_of(one.text))
    words = [word for word, count in counts.items() if count > 1 and len(word) > 2 and re.fullmatch("[a-z]+", word)]
    teacher = spacy.load(pipeline, exclude=["transformer", "tok2vec", "tagger", "parser", "ner"])
    nouns = teacher.get_pipe("lemmatizer")(Doc(teacher.vocab, words, pos=["NOUN"] * len(words)))
    found = {one.text: one.lemma_ for one in nouns if one.lemma_ != one.text and counts[one.lemma_] > 1}
    # Of two plurals, the commoner comes last and so counts. spaCy keeps "people" as a word of its own.
    return dict(sorted(found.items(), key=lambda pair: counts[pair[0]])) | {"people": "person"}


def plurals_module(sentences: Sequence[Parsed], singulars: Mapping[str, str]) -> str:
    """Return the source of `modeling/plurals.py`."""
    tags: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in (pair for one in sentences for pair in zip(one.words, one.tags, strict=True)):
        if tag in ("NN", "NNS") and re.fullmatch("[a-z]{2,}", word):
            tags[word][tag] += 1
    numbers = {word: str(int(own["NNS"] > own["NN"])) for word, own in tags.items()}
    edits = {noun: _edit(noun, plural) for plural, noun in singulars.items() if numbers.get(plural) != "0"}
    tables = (
        learn_endings(edits, edits),
        learn_endings(numbers, {word for word, own in tags.items() if own.total() >= LEAST_COUNT}),
    )
    lines = (" ".join(f"{ending}:{answer}" for ending, answer in sorted(table.items())) for table in tables)
    return _MODULE.format(*(textwrap.fill(line, 120) for line in lines))
