"""English: the forms of its words and its wording."""

import re
from collections.abc import Mapping, Sequence

from .language import Language
from .plurals import IS_PLURAL, PLURAL_EDITS
from .terms import Mention, text_of, words_of

_FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all both another other several many much few lots no its it
    his her their our my your he she they we you i there here is are was were be been being has have had having and or
    but as while which who whose where when with without of in on at by for from to into onto over under near next
    beside behind between among above below across along around through against up down out off about like than very
    also too not so can one two three four five six seven eight nine ten s""".split()  # noqa: SIM905
)
_ARTICLE = re.compile(r"\b(an?) $", re.IGNORECASE)
_COLOURS = frozenset("red blue green yellow white black brown orange pink purple gray grey silver".split())  # noqa: SIM905
_ADJECTIVES = _COLOURS | frozenset(
    """small little tiny large big huge long short tall young new cute happy shy sleepy friendly playful fluffy pretty
    beautiful lovely nice fresh ripe shiny dark bright colorful colourful single lone different""".split()  # noqa: SIM905
)
_NOT_THINGS = words_of(
    "area back background bottom bunch center close closeup color couple day distance edge end foreground front group "
    "image item kind lot middle number one other pair part photo photograph picture piece scene set shot side "
    "someone something sort thing time top type variety view way"
)
_PLURAL_EDITS, _IS_PLURAL = (dict(rule.split(":") for rule in rules.split()) for rules in (PLURAL_EDITS, IS_PLURAL))


def by_ending(rules: Mapping[str, str], word: str, whole: bool = True) -> list[str]:
    """Return the answer of each rule that fits a word's end, the longest first. "^" opens a rule for a `whole` word."""
    text = "^" * whole + word
    return [rules[text[start:]] for start in range(len(text) + 1) if text[start:] in rules]


class English(Language):
    """English, by rules that need no tagger."""

    is_english = True
    colours, not_things = _COLOURS, frozenset(_NOT_THINGS)
    living, human = frozenset(("person", "animal")), frozenset(("person", "body part"))
    anyone, ages_and_sexes = "person", frozenset(("man", "woman", "child", "baby"))
    person_cues = ("face", "hair", "leg", "foot", "piece of clothing")

    def plurals(self, noun: str) -> list[str]:
        """Return the English plurals that a noun might have; one too many is harmless, since nobody writes it."""
        edits = by_ending(_PLURAL_EDITS, noun.rpartition(" ")[2])
        return list(dict.fromkeys(noun[: len(noun) - int(edit[0])] + edit[1:] for edit in edits))

    def inflections(self, word: str) -> set[str]:
        """Return the forms of a noun or regular verb, whichever of them is given."""
        *front, head = words_of(word) or [""]

        def forms_of(stem: str) -> set[str]:
            bare, doubled = stem.removesuffix("e"), stem + stem[-1:]
            stems = [bare, doubled] if re.search("[^aeiou][aeiou][^aeiouwxy]$", stem) else [bare]
            if re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", stem):  # "cared" is no form of "car"
                stems = [doubled]
            verbs = {base + ending for base in stems for ending in ("ing", "ed")}
            return {stem, *self.plurals(stem), *verbs, re.sub("(?<=[^aeiou])y$", "ied", stem)}

        edits = {(int(edit[0]), edit[1:], ending.lstrip("^")) for ending, edit in _PLURAL_EDITS.items()}
        guesses = [head.removesuffix(added) + ending[len(ending) - cut :] for cut, added, ending in sorted(edits)]
        guesses += [head[:-cut] + ending for cut in range(1, 5) for ending in ("", "e", "y")]
        stems = [head, *(stem for stem in guesses if len(stem) > 2 and head in forms_of(stem))]
        return {" ".join([*front, form]) for stem in stems for form in forms_of(stem)}

    def term_of(self, typed: str) -> str:
        """Return a listed name in lower case, without its punctuation."""
        return text_of(words_of(typed))

    def heads(self, mentions: Sequence[Mention]) -> list[Mention]:
        """Return the mentions that name a thing. A noun before another, as in "tennis court", does not."""
        starts = {mention.start for mention in mentions}
        return [mention for mention in mentions if mention.end + 1 not in starts]

    def is_plural(self, name: str) -> bool:
        """Return whether a name looks like a common noun's plural, as "chimes" does and "Great Pyrenees" does not."""
        head = name.rpartition(" ")[2]
        return bool(re.fullmatch("[a-z]{3,}", head)) and by_ending(_IS_PLURAL, head)[0] == "1"

    def article_for(self, name: str) -> str:
        """Return "a", "an" or, for a plural, "some"."""
        if self.is_plural(name):
            return "some"
        return (
            "an"
            if re.match("(?!eu|uni|uk|us[eu]|ut|one)[aeiouàáâäèéêíîóôöúü]|h(?:our|onest|eir)", name.lower())
            else "a"
        )

    def is_determined(self, name: str) -> bool:
        """Return whether a name has its own article or possessive, as "Rex the dog" and "Anna's mug" do."""
        return not {"a", "an", "the", "my", "our", "s"}.isdisjoint(words_of(name))

    def looks_like_verb(self, word: str) -> bool:
        """Return whether a word that is no noun ends as a verb does."""
        return word.endswith(("ing", "ed", "s"))

    def phrase_of(self, name: str) -> str:
        """Return a name, as it was typed, after any article that it needs."""
        return name if self.is_plural(name) else f"{self.article_for(name)} {name}"

    def prompt_for(self, name: str) -> str:
        """Return "a photo of" a name or a description."""
        has_article = name.lower().startswith(("a ", "an ", "the ", "some "))
        return f"a photo of {(name if has_article else f'{self.article_for(name)} {name}').rstrip('.')}."

    def with_name(self, text: str, start: int, end: int, name: str) -> str:
        """Return the text with a name, as it was typed, between `start` and `end`, and its article made to agree."""
        before = text[:start]
        if found := _ARTICLE.search(before):
            article = self.article_for(name)
            before = before[: found.start()] + (article.title() if found[1][0].isupper() else article) + " "
        return before + (name if before else self.opening_with(name)) + text[end:]

    def follows_article(self, text: str, start: int) -> bool:
        """Return whether "a" or "an" stands just before a place in a text."""
        return bool(_ARTICLE.search(text[:start]))

    def tidy(self, caption: str) -> str:
        """Give a caption one capital and one full stop, so that beams are not spent on ways of typing it."""
        text = re.sub(r" ([,.!?;:]|'s\b)", r"\1", caption.lower() if caption.isupper() else caption).rstrip(" .")
        return text[:1].upper() + text[1:] + ("" if text.endswith(("!", "?", "。", "।")) else ".")


ENGLISH = English(
    "en",
    "en_core_web_sm",
    words_without_detail=_FUNCTION_WORDS | {"photo", "photograph", "picture", "image", "here"},
    articles=frozenset(("a", "an", "the", "some")),
    counts=frozenset(words_of("two three four five six seven eight nine ten several many group couple pair herd")),
    adjectives=_ADJECTIVES,
)
