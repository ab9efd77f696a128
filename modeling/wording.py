"""English wording: words without content, sentences, and putting a name in place of a noun."""

import re

from .terms import TermList

FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all both another other several many much few lots no its it
    his her their our my your he she they we you i there here is are was were be been being has have had having and or
    but as while which who whose where when with without of in on at by for from to into onto over under near next
    beside behind between among above below across along around through against up down out off about like than very
    also too not so can one two three four five six seven eight nine ten s""".split()  # noqa: SIM905
)
_ARTICLE = re.compile(r"\b(an?) $", re.IGNORECASE)
_SENTENCE = re.compile(r"\S.*?(?:(?<!\b[A-Z])(?<!\b(?:Mr|Dr|St))[.!?]+[\"')]*(?=\s|$)|$)", re.DOTALL)
_NEXT_PHRASE = re.compile(r",| (?:in|on|at|with|and|near|next|while|by|under|behind|beside|that|down|\w+ing) ")


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Return where each sentence of a text starts and ends."""
    return [found.span() for found in _SENTENCE.finditer(text)]


def whole_sentences(text: str) -> str:
    """Return a text without a last sentence that has no end, which leaves nothing if it has no other."""
    ends = [end for _, end in sentence_spans(text) if text[:end].rstrip("\"')").endswith((".", "!", "?"))]
    return text[: max(ends, default=0)]


def shortened(text: str, nouns: TermList) -> str:
    """Return a caption's first sentence, up to the first phrase that ends after its second noun."""
    first = text[: next((end for _, end in sentence_spans(text)), 0)]
    mentions = nouns.mentions(first)
    starts = {mention.start for mention in mentions}
    ends = [mention.end for mention in mentions if mention.end + 1 not in starts]
    return next((first[:end] + "." for end in ends[1:] if _NEXT_PHRASE.match(first, end)), first)


def is_plural(name: str) -> bool:
    """Return whether a name looks like a common noun's plural, as "chimes" does and "Great Pyrenees" does not."""
    return bool(re.search(r"(?:^|\s)[a-z]{2,}[^isu\W]s$|^skis$", name))


def plural_of(name: str) -> str:
    """Return a name's regular plural, or the name itself if it ends in s."""
    if name.lower().endswith("s"):
        return name
    if re.search("[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith(("x", "z", "ch", "sh")) else "s")


def article_for(name: str) -> str:
    """Return "a", "an" or, for a plural, "some"."""
    if is_plural(name):
        return "some"
    return (
        "an" if re.match("(?!eu|uni|uk|us[eu]|ut|one)[aeiouàáâäèéêíîóôöúü]|h(?:our|onest|eir)", name.lower()) else "a"
    )


def with_name(text: str, start: int, end: int, name: str, plural: bool = False) -> str:
    """Return the text with a name, as it was typed, between `start` and `end`, and its article made to agree."""
    before, name = text[:start], plural_of(name) if plural else name
    if found := _ARTICLE.search(before):
        article = article_for(name)
        before = before[: found.start()] + (article.title() if found[1][0].isupper() else article) + " "
    if not before and name.split()[0].islower():
        name = name[0].upper() + name[1:]
    return before + name + text[end:]


def also_there(names: list[str]) -> str:
    """Return a sentence that says that these things are in the photo too."""
    *others, last = (f"{article_for(name)} {name}" for name in names)
    return f"There {'are' if is_plural(names[0]) else 'is'} also {', '.join(others)}{' and ' * bool(others)}{last}."
