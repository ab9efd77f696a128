"""Which language a user names, and whether a text is in it."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import langcodes
import regex

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.terms import UNSPACED_SCRIPTS, words_of

_ENGLISH_ENCODER = regex.compile(
    r"RN\d|ViT-[BLH][-/]\d+(-336|-quickgelu)*(:|$)|openai/clip|google/siglip-(?!.*multi)|starter-aligned"
)
_SCRIPTS = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"], "Kore": ["Hang", "Hani"]}
PLAIN_LEAD = 10  # another language has to be so many times as likely as the named one
PLAIN_CHANCE, FEWEST_WORDS = 0.3, 3  # and, in the same script, this likely, on so many words
NEAR = 12  # the distance by CLDR up to which two languages pass for one, as Croatian and Bosnian do
MOSTLY = 0.5  # with this share of its texts in other languages, a corpus is not in the named one
SAMPLE, LONGEST_READ = 1000, 1000  # texts of a corpus, and characters of each


class Strangers(NamedTuple):
    """The share of some texts that is plainly in other languages, the commonest of those, and a text in it."""

    share: float
    language: str = ""
    example: str = ""

    def __str__(self) -> str:
        return (
            f"{self.share:.0%} are in another language, mostly {name_of(self.language)}, such as {self.example[:80]!r}"
        )


def language_tag(typed: object) -> str:
    """Return the BCP 47 tag of a language that is given by a code or by its name, such as de, pt_BR or German."""
    text = "no" if typed is False else str(typed).strip()  # YAML reads Norwegian's code as false
    if len(text) < 40 and langcodes.tag_is_valid(text) and langcodes.get(text).language:
        return langcodes.standardize_tag(text, macro=True)
    try:
        if len(text) > 3 and (found := langcodes.find(text[:40])).language:
            return langcodes.standardize_tag(str(found), macro=True)
    except LookupError:
        pass
    raise NesError(f"{text[:40]!r} is no language. Give its code, such as de, fr or zh.")


def base_of(tag: str) -> str:
    """Return a tag's language without its region or script."""
    return tag.replace("_", "-").partition("-")[0].lower()


def is_english(tag: str) -> bool:
    """Return whether a tag is one of English."""
    return base_of(tag) == "en"


def is_same_language(first: str, second: str) -> bool:
    """Return whether two tags may mean the same, as de and de-AT do, and pt-PT and pt-BR or zh and zh-TW do not."""
    if base_of(first) != base_of(second) or not (langcodes.tag_is_valid(first) and langcodes.tag_is_valid(second)):
        return first.lower() == second.lower()
    one, other = langcodes.get(first), langcodes.get(second)
    return one.maximize().script == other.maximize().script and len({one.territory, other.territory} - {None}) < 2


def reads_only_english(encoder: object) -> bool:
    """Return whether an encoder's name is one of CLIP's or of the first SigLIP's, which know no other language."""
    return bool(_ENGLISH_ENCODER.match(str(encoder)))


def name_of(tag: str) -> str:
    """Return a language's name in English."""
    return str(langcodes.get(base_of(tag)).display_name())


def _scripts_of(tag: str) -> list[str]:
    script = langcodes.get(tag).maximize().script or "Latn"
    return _SCRIPTS.get(script, [script])


def has_spaces(tag: str) -> bool:
    """Return whether a language is written with spaces between its words."""
    return not set(_scripts_of(tag)) <= set(UNSPACED_SCRIPTS)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _labels_for(tag: str) -> list[str]:
    pairs = ((base_of(tag), label) for label in _identifier().labels)
    return [
        pair[1] for pair in pairs if min(langcodes.tag_distance(*pair), langcodes.tag_distance(*pair[::-1])) <= NEAR
    ]


def _likelier(text: str, tag: str) -> list[tuple[str, float]]:
    """The languages that fit a text far better than the tag's, with their chances. Of a rare tag nothing is known."""
    ranked = _identifier().rank(text[:LONGEST_READ])
    own = [chance for label, chance in ranked if label in _labels_for(tag)]
    return [(label, chance) for label, chance in ranked if own and label != "zxx" and chance > PLAIN_LEAD * sum(own)]


def _is_in_script(text: str, tag: str) -> bool:
    return bool(regex.search("|".join(rf"\p{{scx={name}}}" for name in _scripts_of(tag)), text))


def other_language(text: str, tag: str) -> str | None:
    """Return the language that a text is plainly in, if that is not the tag's. A name or a few words are in none."""
    if not (likelier := _likelier(text, tag)):
        return None
    best, chance = likelier[0]
    is_plain = chance >= PLAIN_CHANCE and len(words_of(text)) >= FEWEST_WORDS
    return best if is_plain or not _is_in_script(regex.sub(r"\P{L}", "", text) or "a", tag) else None


def opens_as_other_language(text: str, tag: str) -> str | None:
    """Return a language that fits a short text far better, and has its first word as a stop word."""
    first, fitting = words_of(text)[:1], (label for label, _ in _likelier(text, tag))
    return next((label for label in fitting if stop_words(label).intersection(first)), None)


def stop_words(tag: str) -> set[str]:
    """Return the stop words that spaCy has for a language."""
    from spacy.util import get_lang_class

    try:
        return set(get_lang_class(base_of(tag)).Defaults.stop_words)
    except ImportError:  # it has not heard of the language
        return set()


def strangers_among(texts: Sequence[str], tag: str) -> Strangers:
    """Return how many of a corpus's texts are not in a language, by a sample."""
    sample = texts[:: len(texts) // SAMPLE + 1]
    found = [(language, text) for text in sample if (language := other_language(text, tag))]
    if not found:
        return Strangers(0.0)
    commonest = Counter(language for language, _ in found).most_common(1)[0][0]
    return Strangers(len(found) / len(sample), commonest, next(text for own, text in found if own == commonest))
