"""Finding the names in sentences without a tagger: a sentence's subject, less its adjectives and its verb."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise

import regex

from nes_hf.modeling.confidence import object_of
from nes_hf.modeling.selection import COLOURS
from nes_hf.modeling.terms import TermList, plurals, words_of
from nes_hf.modeling.wording import FUNCTION_WORDS, is_plural

ADJECTIVES = COLOURS | frozenset(
    """small little tiny large big huge long short tall young new cute happy shy sleepy friendly playful fluffy pretty
    beautiful lovely nice fresh ripe shiny dark bright colorful colourful single lone different""".split()  # noqa: SIM905
)
SINGULAR_OPENERS = ("a", "an", "the", "this", "each", "our", "my", "his", "her")
GENERAL_NOUNS = frozenset(("area", "lot", "set", "stand", "top"))  # which a term list leaves out, but may end a name
RARE = 0.1  # times as often as the usual subject, below which a subject is taken for a slip of the rules
COMMON = 5e-4  # the share of everyday captions with a word, above which it would be a known noun if it were a noun
THEME = 0.3  # the share of sentences about one everyday noun, above which they describe it and name no kinds of it
_TOKEN = regex.compile(r"[^\W_]+(?:[-'’/][^\W_]{2,}|-[^\W_])*|[^\w\s]")  # noqa: RUF001

Phrase = tuple[str, ...]


def common_words(captions: Iterable[str]) -> set[str]:
    """Return the words that everyday captions often use."""
    documents = [set(words_of(caption)) for caption in captions]
    counts = Counter(word for words in documents for word in words)
    return {word for word, count in counts.items() if count > COMMON * len(documents)}


def _is_verb(
    token: str, run: list[str], opener: str, following: str, nouns: TermList, other_words: Collection[str]
) -> bool:
    """Whether a word ends the run of words before it, as in "A Shih Tzu naps" and "waves come"."""
    is_after_plural = bool(run) and run[-1].islower() and is_plural(run[-1]) and opener not in ("a", "an")
    if is_after_plural and not is_plural(token.lower()) and not nouns.lookup(token.lower()):
        return True
    if not (run and token.islower()):
        return False
    has_head = not run[-1].endswith("ed") and run[-1].lower() not in ADJECTIVES
    agrees = opener in SINGULAR_OPENERS and is_plural(token) and following not in ("are", "were", "have", ".")
    return (has_head and agrees) or token.endswith("ing") or (token in other_words and token.endswith(("s", "ed")))


def _subject(sentence: str, nouns: TermList, other_words: Collection[str]) -> Phrase:
    """The first run of content words that is neither a person nor a frame, such as "a picture of"."""
    run: list[str] = []
    opener = ""
    for token, following in pairwise([*_TOKEN.findall(sentence.lower() if sentence.isupper() else sentence), ".", "."]):
        word = token.lower()
        if (
            word[0].isalnum()
            and word not in FUNCTION_WORDS
            and not _is_verb(token, run, opener, following, nouns, other_words)
        ):
            run.append(token)
            continue
        while run and run[-1].lower() in other_words and (run[-1].islower() or len(run) == 1):
            run.pop()
        if (
            run
            and word != "of"
            and not any(object_of(part) == "person" for part in run[:1] + run[-1:] if nouns.lookup(part))
        ):
            return tuple(run)
        run, opener = [], word
    return ()


def _lower(phrase: Phrase) -> Phrase:
    return tuple(word.lower() for word in phrase)


def _trimmer(subjects: Collection[Phrase]) -> Mapping[Phrase, slice]:
    """For each subject in lower case, the part that is left without what other sentences show to be no part of it."""
    leading = Counter(phrase[0] for phrase in subjects if phrase[1:] in subjects)
    trailing = Counter(phrase[-1] for phrase in subjects if phrase[:-1] in subjects)
    modifiers = ADJECTIVES | {word for word, count in leading.items() if count > 1}
    parts = {}
    for phrase in subjects:
        start, end = 0, len(phrase)
        while start < end - 1 and phrase[start] in modifiers:
            start += 1
        is_verb = phrase[start:-1] in subjects and (trailing[phrase[-1]] > 1 or phrase[-1].endswith("ed"))
        parts[phrase] = slice(start, end - 1 if is_verb and end - start > 1 else end)
    return parts


def find_names(sentences: Mapping[str, int], nouns: TermList, common: Collection[str]) -> list[str]:
    """Return the things that sentences, given with their counts, are about, the commonest first."""
    other_words = {word for word in common if not nouns.lookup(word)} - GENERAL_NOUNS | (ADJECTIVES - {"orange"})
    subjects = {text: subject for text in sentences if (subject := _subject(text, nouns, other_words))}
    parts = _trimmer(set(map(_lower, subjects.values())))
    spellings: dict[str, Counter[str]] = {}
    for text, subject in subjects.items():
        name = " ".join(subject[parts[_lower(subject)]])
        opens = text.startswith(name) and name[1:].islower()  # then its capital says nothing
        spellings.setdefault(name.lower(), Counter())[name.lower() if opens else name] += sentences[text]
    for key in list(spellings):
        for plural in plurals(key):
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
