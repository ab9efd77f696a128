"""Which language a user names, and whether a text is in it."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import langcodes

from nes_hf.modeling.errors import NesError

UNSPACED_SCRIPTS = ("Hans", "Hant", "Jpan", "Thai", "Laoo", "Khmr", "Mymr", "Tibt")
# Those of the encoders that our recipes name which read no other language.
ENGLISH_ENCODERS = ("ViT-B-32", "RN50", "google/siglip-base-patch16-224", "starter-aligned")
PLAIN_LEAD = 10  # another language has to be so many times as likely as the named one
NEAR = 25  # the distance up to which, by CLDR, a language's speakers read another's texts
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
        return langcodes.standardize_tag(text)
    try:
        if len(text) > 3 and (found := langcodes.find(text[:40])).language:
            return str(found)
    except LookupError:
        pass
    raise NesError(f"{text[:40]!r} is no language. Give its code, such as de, fr or zh.")


def base_of(tag: str) -> str:
    """Return a tag's language without its region or script."""
    return tag.replace("_", "-").partition("-")[0].lower()


def is_english(tag: str) -> bool:
    """Return whether a tag is one of English."""
    return base_of(tag) == "en"


def name_of(tag: str) -> str:
    """Return a language's name in English."""
    return str(langcodes.get(base_of(tag)).display_name())


def has_spaces(tag: str) -> bool:
    """Return whether a language is written with spaces between its words."""
    return langcodes.get(tag).maximize().script not in UNSPACED_SCRIPTS


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@cache
def _labels_for(tag: str) -> list[str]:
    return [label for label in _identifier().labels if langcodes.tag_distance(base_of(tag), label) <= NEAR]


def other_language(text: str, tag: str) -> str | None:
    """Return the language that a text is plainly in, if that is not the tag's. Of a rare tag nothing is known."""
    ranked = _identifier().rank(text[:LONGEST_READ])
    (best, chance), own = ranked[0], [chance for label, chance in ranked if label in _labels_for(tag)]
    return best if own and best != "zxx" and chance > PLAIN_LEAD * sum(own) else None


def strangers_among(texts: Sequence[str], tag: str) -> Strangers:
    """Return how many of a corpus's texts are not in a language, by a sample."""
    sample = texts[:: len(texts) // SAMPLE + 1]
    found = [(language, text) for text in sample if (language := other_language(text, tag))]
    if not found:
        return Strangers(0.0)
    commonest = Counter(language for language, _ in found).most_common(1)[0][0]
    return Strangers(len(found) / len(sample), commonest, next(text for own, text in found if own == commonest))
