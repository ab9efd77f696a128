"""All that is particular to a language: the forms of its words, its wording, and what its sentences claim."""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import chain, pairwise
from typing import NamedTuple

import regex

from .terms import TermList, words_of

KindOf = Callable[[str], str]  # says whether a known noun is a "person", an "object" or another "noun"

_FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all both another other several many much few lots no its it
    his her their our my your he she they we you i there here is are was were be been being has have had having and or
    but as while which who whose where when with without of in on at by for from to into onto over under near next
    beside behind between among above below across along around through against up down out off about like than very
    also too not so can one two three four five six seven eight nine ten s""".split()  # noqa: SIM905
)
_ARTICLE = re.compile(r"\b(an?) $", re.IGNORECASE)
_SENTENCE = re.compile(r"\S.*?(?:(?<!\b[A-Z])(?<!\b(?:Mr|Dr|St))[.!?]+[\"')]*(?=\s|$)|$)", re.DOTALL)
_COLOURS = frozenset("red blue green yellow white black brown orange pink purple gray grey silver".split())  # noqa: SIM905
_ADJECTIVES = _COLOURS | frozenset(
    """small little tiny large big huge long short tall young new cute happy shy sleepy friendly playful fluffy pretty
    beautiful lovely nice fresh ripe shiny dark bright colorful colourful single lone different""".split()  # noqa: SIM905
)
_SINGULAR_OPENERS = ("a", "an", "the", "this", "each", "our", "my", "his", "her")
_GENERAL_NOUNS = frozenset(("area", "lot", "set", "stand", "top"))  # which a term list leaves out, but may end a name
_NOT_THINGS = words_of(
    "area back background bottom bunch center close closeup color couple day distance edge end foreground front group "
    "image item kind lot middle number one other pair part photo photograph picture piece scene set shot side "
    "someone something sort thing time top type variety view way"
)
_IRREGULAR = {
    "child": "children", "foot": "feet", "goose": "geese", "mouse": "mice", "ox": "oxen", "person": "people",
    "tooth": "teeth", "cactus": "cacti", "fungus": "fungi", "die": "dice", "grandchild": "grandchildren",
}  # fmt: skip
_SINGULAR = {plural: singular for singular, plural in _IRREGULAR.items()}
# With these a long caption talks about the photo, and claims nothing of what is in it.
_FRAMING = """show shows depict depicts feature features capture captures contain contains appear appears seem seems see
seen visible left right overall likely possibly probably may might could would will should does do did them him itself
each other inside outside toward towards during beneath underneath atop upon beyond away together just only more most
what how if because then setting atmosphere various few multiple""".split()  # noqa: SIM905
_BEFORE_VERBS = frozenset("is are was were be been while and to who that which he she they it can".split())  # noqa: SIM905
_DENIALS = ("no", "without", "nor")
_TOKEN = regex.compile(r"[^\W_]+(?:-[^\W_]+)*|[^\w\s]")
_NAME_TOKEN = regex.compile(r"[^\W_]+(?:[-'’/][^\W_]{2,}|-[^\W_])*|[^\w\s]")  # noqa: RUF001


class Claim(NamedTuple):
    """A word of a caption, by its characters and its sentence's. `term` is its usual form, `noun` what it is about."""

    start: int
    end: int
    sentence: tuple[int, int]
    kind: str  # person, object, noun, rare_noun, attribute, or name for one that was taught
    term: str
    noun: str


class Language:
    """English, by rules that need no tagger. Another language overrides what differs."""

    colours, adjectives, not_things = _COLOURS, _ADJECTIVES, _NOT_THINGS
    counts = frozenset(words_of("two three four five six seven eight nine ten several many group couple pair herd"))
    articles = frozenset(("a", "an", "the", "some"))
    anyone = "person"  # the name that says neither age nor sex
    words_without_detail = _FUNCTION_WORDS | {"photo", "photograph", "picture", "image", "here"}

    def plurals(self, noun: str) -> list[str]:
        """Return the English plurals that a noun might have; one too many is harmless, since nobody writes it."""
        *front, head = noun.split(" ")
        forms = [head + "es" if head.endswith(("s", "x", "z", "ch", "sh")) else head + "s"]
        for pattern, ending in (
            ("(?<=[^aeiou])y$", "ies"),
            ("fe?$", "ves"),
            ("man$", "men"),
            ("o$", "oes"),
            ("s$", "sses"),
        ):
            if re.search(pattern, head):
                forms.append(re.sub(pattern, ending, head))
        forms += [_IRREGULAR[head]] if head in _IRREGULAR else []
        return [" ".join([*front, form]) for form in forms]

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

        guesses = [head[:-cut] + ending for cut in range(1, 5) for ending in ("", "e", "y", "f", "fe", "an")]
        stems = [stem for stem in guesses if len(stem) > 2 and head in forms_of(stem)]
        stems += [head, *([_SINGULAR[head]] if head in _SINGULAR else [])]
        return {" ".join([*front, form]) for stem in stems for form in forms_of(stem)}

    def term_list(self, lines: Iterable[str]) -> TermList:
        """Return the terms of lines that each have one, and its synonyms after commas, with their plurals."""
        forms: dict[str, list[str]] = {}
        for line in lines:
            if names := [name for part in re.split("[,;\t]", line) if (name := " ".join(words_of(part)))]:
                forms.setdefault(names[0], []).extend([*names, *chain.from_iterable(map(self.plurals, names))])
        return TermList(forms)

    def sentence_spans(self, text: str) -> list[tuple[int, int]]:
        """Return where each sentence of a text starts and ends."""
        return [found.span() for found in _SENTENCE.finditer(text)]

    def whole_sentences(self, text: str) -> str:
        """Return a text without a last sentence that has no end, which leaves nothing if it has no other."""
        ends = [end for _, end in self.sentence_spans(text) if text[:end].rstrip("\"')").endswith((".", "!", "?"))]
        return text[: max(ends, default=0)]

    def is_plural(self, name: str) -> bool:
        """Return whether a name looks like a common noun's plural, as "chimes" does and "Great Pyrenees" does not."""
        return bool(re.search(r"(?:^|\s)[a-z]{2,}[^isu\W]s$|^skis$", name))

    def article_for(self, name: str) -> str:
        """Return "a", "an" or, for a plural, "some"."""
        if self.is_plural(name):
            return "some"
        return (
            "an"
            if re.match("(?!eu|uni|uk|us[eu]|ut|one)[aeiouàáâäèéêíîóôöúü]|h(?:our|onest|eir)", name.lower())
            else "a"
        )

    def looks_like_verb(self, word: str) -> bool:
        """Return whether a word that is no noun ends as a verb does."""
        return word.endswith(("ing", "ed", "s"))

    def phrase_of(self, name: str) -> str:
        """Return a name, as it was typed, after any article that it needs."""
        return name if self.is_plural(name) else f"{self.article_for(name)} {name}"

    def opening_with(self, phrase: str) -> str:
        """Return a phrase as a sentence opens with it."""
        return phrase[0].upper() + phrase[1:] if phrase.split()[0].islower() else phrase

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

    def claims(
        self, caption: str, nouns: TermList, names: TermList, common: Collection[str], kind_of: KindOf
    ) -> list[Claim]:
        """Return a caption's claims in order. `common` are words that would be among `nouns` if they were nouns."""
        claims = []
        for start, end in self.sentence_spans(caption):
            words = _with_rare_nouns(_words(caption[start:end], nouns, names, kind_of), common)
            claims += _sentence_claims(words, (start, end))
        return claims

    def subjects(
        self, sentences: Iterable[str], nouns: TermList, common: Collection[str], kind_of: KindOf
    ) -> dict[str, tuple[str, ...]]:
        """Return the words of what each sentence is about, where that is a thing. The arguments are as for `claims`."""
        other_words = {word for word in common if not nouns.lookup(word)} - _GENERAL_NOUNS | (_ADJECTIVES - {"orange"})
        return {text: subject for text in sentences if (subject := _subject(text, nouns, other_words, kind_of))}


ENGLISH = Language()
_UNCHECKED = _FUNCTION_WORDS | {*_FRAMING, *_NOT_THINGS, *chain.from_iterable(map(ENGLISH.plurals, _NOT_THINGS))}


class _Word(NamedTuple):
    text: str  # in lower case
    start: int
    end: int
    kind: str | None = None  # for a known noun
    term: str = ""

    @property
    def has_content(self) -> bool:
        return bool(self.kind) or (self.text[0].isalpha() and len(self.text) > 1 and self.text not in _UNCHECKED)


def _words(sentence: str, nouns: TermList, names: TermList, kind_of: KindOf) -> list[_Word]:
    """The sentence's tokens, of which those of a name or a compound noun are one."""
    known = {start: (end, kind_of(term), term) for term, start, end in nouns.mentions(sentence)}
    known |= {start: (end, "name", term) for term, start, end in names.mentions(sentence)}
    words: list[_Word] = []
    for token in _TOKEN.finditer(sentence):
        if not words or token.start() >= words[-1].end:
            end, kind, term = known.get(token.start(), (0, "", ""))
            text = token[0].lower()
            is_noun = end > token.end() or (end == token.end() and (kind == "name" or text not in _UNCHECKED))
            words.append(_Word(text, token.start(), end, kind, term) if is_noun else _Word(text, *token.span()))
    return words


def _with_rare_nouns(words: list[_Word], common: Collection[str]) -> list[_Word]:
    """An unknown word is a noun where a phrase ends with it, unless it stands or ends as a verb does."""
    marked = list(words)
    for place, word in enumerate(words):
        before, after = marked[place - 1] if place else None, next(iter(words[place + 1 :]), None)
        if word.kind or not word.has_content or word.text in common or word.text in _COLOURS:
            continue
        ends_phrase = after is None or not after.has_content or (not after.kind and after.text.endswith(("ing", "s")))
        is_verb = before and (before.kind or (before.text in _BEFORE_VERBS and before.text != "and"))
        if ends_phrase and not is_verb and not word.text.endswith(("ing", "ed", "ly")):
            marked[place] = word._replace(kind="rare_noun", term=word.text)
    return marked


def _attributes(words: list[_Word], noun: int) -> list[int]:
    """The places of the words before a noun that describe it."""
    places: list[int] = []
    for place in range(noun - 1, -1, -1):
        word, before = words[place], words[place - 1] if place else None
        if word.text in ("and", ",") and places and before and before.text in _COLOURS:
            continue
        follows_noun = before and before.kind and before.text not in _COLOURS
        is_verb = follows_noun or (before and before.text in _BEFORE_VERBS and word.text.endswith(("ing", "s")))
        if word.text not in _COLOURS and (word.kind or not word.has_content or is_verb):
            break
        places.append(place)
    return places


def _sentence_claims(words: list[_Word], sentence: tuple[int, int]) -> list[Claim]:
    about: dict[int, int] = {}  # the place of each claim's noun
    denied: set[int] = set()
    for place in reversed(range(len(words))):
        if words[place].kind and place not in about and place not in denied:
            phrase = [place, *_attributes(words, place)]
            if min(phrase) and words[min(phrase) - 1].text in _DENIALS:
                denied.update(phrase)
            else:
                about |= dict.fromkeys(phrase, place)
    for place, word in enumerate(words):  # "the car is red"
        earlier = [noun for noun in about.values() if noun < place]
        if word.text in _COLOURS and place not in about and place not in denied and earlier:
            about[place] = max(earlier)
    claims = []
    for place, noun in sorted(about.items()):
        word = words[place]
        kind, term = (str(word.kind), word.term) if place == noun else ("attribute", word.text)
        claims.append(Claim(sentence[0] + word.start, sentence[0] + word.end, sentence, kind, term, words[noun].term))
    return claims


def _is_verb(
    token: str, run: list[str], opener: str, following: str, nouns: TermList, other_words: Collection[str]
) -> bool:
    """Whether a word ends the run of words before it, as in "A Shih Tzu naps" and "waves come"."""
    is_after_plural = bool(run) and run[-1].islower() and ENGLISH.is_plural(run[-1]) and opener not in ("a", "an")
    if is_after_plural and not ENGLISH.is_plural(token.lower()) and not nouns.lookup(token.lower()):
        return True
    if not (run and token.islower()):
        return False
    has_head = not run[-1].endswith("ed") and run[-1].lower() not in _ADJECTIVES
    agrees = opener in _SINGULAR_OPENERS and ENGLISH.is_plural(token) and following not in ("are", "were", "have", ".")
    return (has_head and agrees) or token.endswith("ing") or (token in other_words and token.endswith(("s", "ed")))


def _subject(sentence: str, nouns: TermList, other_words: Collection[str], kind_of: KindOf) -> tuple[str, ...]:
    """The first run of content words that is neither a person nor a frame, such as "a picture of"."""
    run: list[str] = []
    opener = ""
    for token, following in pairwise(
        [*_NAME_TOKEN.findall(sentence.lower() if sentence.isupper() else sentence), ".", "."]
    ):
        word = token.lower()
        if (
            word[0].isalnum()
            and word not in _FUNCTION_WORDS
            and not _is_verb(token, run, opener, following, nouns, other_words)
        ):
            run.append(token)
            continue
        while run and run[-1].lower() in other_words and (run[-1].islower() or len(run) == 1):
            run.pop()
        if (
            run
            and word != "of"
            and not any(kind_of(part) == "person" for part in run[:1] + run[-1:] if nouns.lookup(part))
        ):
            return tuple(run)
        run, opener = [], word
    return ()
