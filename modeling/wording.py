"""English words that carry no content, and putting a name into a sentence in place of a noun."""

import re

FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all both another other several many much few lots no its it
    his her their our my your he she they we you i there here is are was were be been being has have had having and or
    but as while which who whose where when with without of in on at by for from to into onto over under near next
    beside behind between among above below across along around through against up down out off about like than very
    also too not so can one two three four five six seven eight nine ten s""".split()  # noqa: SIM905
)
_ARTICLE = re.compile(r"\b(an?) $", re.IGNORECASE)


def is_plural(name: str) -> bool:
    """Return whether a name looks like a common noun's plural, as "chimes" does and "Great Pyrenees" does not."""
    return bool(re.search(r"(?:^|\s)[a-z]{2,}[^isu\W]s$", name))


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
