"""The terms of a text: its words and n-grams, the lists that find its nouns without a tagger, and their vectors."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import regex
import torch
from torch.nn.functional import normalize

from .errors import NesError

LONGEST_TEXT = 100_000  # characters; tokenizers run out of memory on a text of several megabytes
UNSPACED_SCRIPTS = ("Hani", "Hira", "Kana", "Thai", "Laoo", "Khmr", "Mymr", "Tibt")  # by ISO 15924
_SCRIPTS = "".join(rf"\p{{scx={name}}}" for name in UNSPACED_SCRIPTS)
_UNSPACED_LETTER = rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{Nl}}]--\p{{scx=Latin}}]"
# A script without spaces shows no words, so each of its characters counts as one, and a term as a run of them.
UNSPACED = regex.compile(rf"{_UNSPACED_LETTER}\p{{M}}*", regex.V1)
# `re` would split Indic words at their vowel signs.
_WORD = regex.compile(rf"{UNSPACED.pattern}|[\w--_--{_UNSPACED_LETTER}]+", regex.V1)
_ASCII_WORD = regex.compile("[a-zA-Z0-9]+")  # the same for such a text, and quicker
_NEEDLESS_SPACE = regex.compile(rf"(?<={UNSPACED.pattern}) (?={_UNSPACED_LETTER})", regex.V1)

Scores = dict[str, float]

ORDERS = (1, 2, 3, 4)
LENGTH_DEVIATION = 6.0

Gram = tuple[str, ...]


class Mention(NamedTuple):
    """A term, and the characters of a text that name it."""

    term: str
    start: int
    end: int


def check_length(text: str, where: str = "A text") -> str:
    """Return the text, or refuse one that is far too long to be a caption."""
    if len(text) > LONGEST_TEXT:
        raise NesError(f"{where} has {len(text):,} characters, and the limit for a caption is {LONGEST_TEXT:,}.")
    return text


def words_of(text: str) -> list[str]:
    """Return a text's words in lower case."""
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text.lower())


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return where each word of a text starts and ends."""
    return [found.span() for found in (_ASCII_WORD if text.isascii() else _WORD).finditer(text)]


def is_unspaced(text: str) -> bool:
    """Return whether a text opens in a script that puts no space between words."""
    return bool(UNSPACED.match(text))


def continues_word(text: str) -> bool:
    """Return whether a text would lengthen a word that stood just before it."""
    return text[:1].isalnum() and not is_unspaced(text)


def text_of(words: Iterable[str]) -> str:
    """Return words as one text, with a space between those whose script has one."""
    return _NEEDLESS_SPACE.sub("", " ".join(words))


class TermList:
    """Entities in order of importance, each with the forms that name it: inflections and synonyms."""

    def __init__(self, forms: Mapping[str, Iterable[str]]) -> None:
        self.forms = {term: list(dict.fromkeys(named)) for term, named in forms.items()}
        self._terms: dict[str, str] = {}
        for term, named in self.forms.items():
            for form in named:
                key = " ".join(words_of(form))
                if form == term or key not in self._terms:  # "glasses" is itself before it is a plural
                    self._terms[key] = term
        self._openers = {form.split(" ")[0] for form in self._terms if " " in form}
        self._longest = max((form.count(" ") + 1 for form in self._terms), default=1)

    def __len__(self) -> int:
        return len(self.forms)

    def __or__(self, other: "TermList") -> "TermList":
        """This list, and of the other whatever this one cannot name."""
        new = {term: forms for term, forms in other.forms.items() if self.lookup(term) is None}
        return TermList(self.forms | new)

    def lookup(self, name: str) -> str | None:
        """Return the term that a name is a form of, or None."""
        return self._terms.get(" ".join(words_of(name)))

    def mentions(self, text: str) -> list[Mention]:
        """Return the terms in a text from left to right, the longest form first: a hot dog is no dog."""
        spans = word_spans(text)
        words = [text[start:end].lower() for start, end in spans]
        found, position = [], 0
        while position < len(words):
            longest = min(self._longest, len(words) - position) if words[position] in self._openers else 1
            for length in range(longest, 0, -1):
                if term := self._terms.get(" ".join(words[position : position + length])):
                    found.append(Mention(term, spans[position][0], spans[position + length - 1][1]))
                    break
            position += length
        return found

    def find(self, text: str) -> list[str]:
        """Return each term in a text once."""
        return list(dict.fromkeys(mention.term for mention in self.mentions(text)))


class Vocabulary:
    """A term list with an embedding for each term. Names from outside it are embedded when first met."""

    def __init__(
        self,
        terms: TermList,
        templates: Sequence[str],
        embed_texts: Callable[[Sequence[str]], torch.Tensor],
        vectors: torch.Tensor | None = None,
    ) -> None:
        self.terms, self.names = terms, list(terms.forms)
        self._templates, self._embed_texts = templates, embed_texts
        self.vectors = self._embed(self.names) if vectors is None else vectors.float()
        self._known = dict(zip(self.names, self.vectors, strict=True))

    def _embed(self, names: list[str]) -> torch.Tensor:
        prompts = ([template.replace("{}", name) for name in names] for template in self._templates)
        mean = torch.stack([self._embed_texts(texts) for texts in prompts]).mean(0)
        return normalize(mean, dim=-1).half().float()  # rounded as it is stored, so saving changes nothing

    def __getitem__(self, names: Sequence[str]) -> torch.Tensor:
        for name in names:
            if name not in self._known:  # alone, so that its vector does not depend on its batch
                self._known[name] = self._embed([name])[0]
        return torch.stack([self._known[name] for name in names]) if names else self.vectors[:0]

    @cached_property
    def centre(self) -> torch.Tensor:
        """The mean of its vectors."""
        return self.vectors.mean(0)

    @cached_property
    def centred(self) -> torch.Tensor:
        """Its vectors less their mean, at unit length, whose cosines tell nouns apart better."""
        return normalize(self.vectors - self.centre, dim=-1)

    def scores(self, names: Sequence[str], features: torch.Tensor) -> Scores:
        """Return each name's cosine with a photo's features."""
        return dict(zip(names, (self[names] @ features).tolist(), strict=True))


def count_ngrams(words: Sequence[str]) -> Counter[Gram]:
    """Return how often each run of one to four words occurs."""
    return Counter(tuple(words[start : start + n]) for n in ORDERS for start in range(len(words) - n + 1))


def runs_of(text: str) -> list[Gram]:
    """Return a text's runs of four words, among which its start and its end count as words."""
    words = ["<"] * 3 + words_of(text) + [">"]
    return [tuple(words[start : start + 4]) for start in range(len(words) - 3)]


def length_penalty(difference: float) -> float:
    """Return CIDEr-D's factor for a difference in length."""
    return math.exp(-(difference**2) / (2 * LENGTH_DEVIATION**2))


class Rarity:
    """Inverse document frequencies of n-grams, as CIDEr weighs them."""

    def __init__(self, documents: Iterable[Iterable[Gram]]) -> None:
        counts: Counter[Gram] = Counter()
        total = 0
        for document in documents:
            counts.update(set(document))
            total += 1
        self.unseen = math.log(max(total, 1))
        self.weights = {gram: self.unseen - math.log(count) for gram, count in counts.items() if count > 1}

    def weigh(self, counts: Counter[Gram]) -> tuple[dict[Gram, float], list[float]]:
        """Return the TF-IDF vector, and its norm within each order, indexed by n."""
        weights, unseen, squares = self.weights, self.unseen, [0.0] * (len(ORDERS) + 1)
        vector = {gram: count * weights.get(gram, unseen) for gram, count in counts.items()}
        for gram, value in vector.items():
            squares[len(gram)] += value * value
        return vector, [math.sqrt(square) or 1.0 for square in squares]
