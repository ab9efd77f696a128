"""Finding the names in sentences: their subjects, less what other sentences show to be no part of a name."""

from collections import Counter
from collections.abc import Collection, Mapping

from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.language import Language
from nes_hf.modeling.terms import TermList
from nes_hf.parsing.subjects import subjects_of
from nes_hf.preparation.languages import first_nouns

RARE = 0.1  # times as often as the usual subject, below which a subject is taken for a slip of the parser
THEME = 0.3  # the share of sentences about one everyday noun, above which they describe it and name no kinds of it

Phrase = tuple[str, ...]


def _lower(phrase: Phrase) -> Phrase:
    return tuple(word.lower() for word in phrase)


def _trimmer(subjects: Collection[Phrase]) -> Mapping[Phrase, slice]:
    """For each subject in lower case, the part that is left without what other sentences show to be no part of it."""
    leading = Counter(phrase[0] for phrase in subjects if phrase[1:] in subjects)
    trailing = Counter(phrase[-1] for phrase in subjects if phrase[:-1] in subjects)
    modifiers = ENGLISH.adjectives | {word for word, count in leading.items() if count > 1}
    parts = {}
    for phrase in subjects:
        start, end = 0, len(phrase)
        while start < end - 1 and phrase[start] in modifiers:
            start += 1
        is_verb = phrase[start:-1] in subjects and (trailing[phrase[-1]] > 1 or phrase[-1].endswith("ed"))
        parts[phrase] = slice(start, end - 1 if is_verb and end - start > 1 else end)
    return parts


def find_names(sentences: Mapping[str, int], nouns: TermList) -> list[str]:
    """Return the things that sentences, given with their counts, are about, the commonest first."""
    subjects = subjects_of(sentences)
    parts = _trimmer(set(map(_lower, subjects.values())))
    spellings: dict[str, Counter[str]] = {}
    for text, subject in subjects.items():
        name = " ".join(subject[parts[_lower(subject)]])
        opens = text.startswith(name) and name[1:].islower()  # then its capital says nothing
        spellings.setdefault(name.lower(), Counter())[name.lower() if opens else name] += sentences[text]
    for key in list(spellings):
        for plural in ENGLISH.plurals(key):
            if key in spellings and plural in spellings:
                spellings[key][spellings[key].most_common(1)[0][0]] += spellings.pop(plural).total()
    total = sum(sentences.values())
    if any(nouns.lookup(key) and counts.total() > THEME * total > 10 for key, counts in spellings.items()):
        spellings = {key: counts for key, counts in spellings.items() if not counts.most_common(1)[0][0].islower()}
    ranked = sorted(spellings.values(), key=lambda counts: -counts.total())
    occurrences = [counts.total() for counts in ranked for _ in range(counts.total())]
    usual = [counts for counts in ranked if counts.total() >= RARE * occurrences[len(occurrences) // 2]]
    names = (counts.most_common(1)[0][0] for counts in usual)
    return list(dict.fromkeys((name.islower() and nouns.lookup(name)) or name for name in names))


def find_new_subjects(sentences: Mapping[str, int], nouns: TermList, language: Language) -> list[str]:
    """Return the unknown nouns that several sentences open with, in a language that has no parser here."""
    counts: Counter[str] = Counter()
    for subject, count in zip(first_nouns(list(sentences), language), sentences.values(), strict=True):
        counts[subject] += count if subject and not nouns.lookup(subject) else 0
    return [name for name, count in counts.most_common() if count > 1 and count >= RARE * max(counts.values())]
