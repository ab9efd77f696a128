"""Words that a caption must hold, lack or open with. All are judged on the text, however its tokens spell it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import regex
import torch
from transformers import LogitsProcessor, PreTrainedTokenizerBase

from .english import ENGLISH
from .errors import NesError
from .language import Language
from .terms import UNSPACED, check_length, continues_word, is_unspaced, words_of

_STOP = regex.compile(r"\.|[\p{Sentence_Terminal}--\p{ASCII}]", regex.V1)
_BETWEEN_WORDS = regex.compile(r"[\W_]+")


def _spelling(text: str) -> str:
    """Lower case, with one space between words, whether the text has more there or, in some scripts, none."""
    return _BETWEEN_WORDS.sub(" ", text.lower() if text.isascii() else UNSPACED.sub(r" \g<0> ", text.lower()))


def _holds(text: str, forms: frozenset[str] | set[str]) -> bool:
    padded = _spelling(f" {text} ")
    return any(f" {form} " in padded for form in forms)


def holds(text: str, phrase: str) -> bool:
    """Return whether a text has a phrase as whole words, whatever its case and punctuation."""
    return _holds(text, {" ".join(words_of(phrase))})


@dataclass(frozen=True)
class Constraints:
    """The words that a caption must hold, and those that it must not."""

    required: tuple[str, ...] = ()
    forbidden: frozenset[str] = frozenset()  # every form
    opening: str = ""

    @classmethod
    def of(
        cls,
        require: Sequence[str] | str | None,
        forbid: Sequence[str] | str | None,
        prompt: str | None = None,
        language: Language = ENGLISH,
    ) -> "Constraints":
        """Return the constraints for a user's words, the forbidden ones in all their forms."""
        required, forbidden = ([given] if isinstance(given, str) else list(given or ()) for given in (require, forbid))
        if empty := [word for word in required + forbidden if not words_of(check_length(word))]:
            raise NesError(f"{empty[0]!r} is not a word.")
        forms = frozenset(form for word in forbidden for form in language.inflections(word))
        if both := [word for word in required if _holds(word, forms)]:
            raise NesError(f"{both[0]!r} is both required and forbidden.")
        if _holds(opening := " ".join(check_length(prompt or "").split()), forms):
            raise NesError("The prompt has a forbidden word.")
        return cls(tuple(" ".join(word.split()) for word in required), forms, opening)

    def __bool__(self) -> bool:
        return bool(self.required or self.forbidden or self.opening)

    def missing(self, text: str) -> list[str]:
        """Return the required words that a text lacks, and the opening if it has another."""
        absent = [word for word in self.required if not holds(text, word)]
        return absent if _spelling(f" {text} ").startswith(_spelling(f" {self.opening} ")) else [*absent, self.opening]

    def as_typed(self, text: str) -> str:
        """Return a text that has the opening, with that in the user's own letter case."""
        count = len(self.opening)
        return self.opening + text[count:] if text[:count].lower() == self.opening.lower() else text

    def forbids(self, text: str) -> bool:
        """Return whether a text has a forbidden word."""
        return _holds(text, self.forbidden)

    def allow(self, text: str) -> bool:
        """Return whether a text meets them all."""
        return not (self.forbids(text) or self.missing(text))

    def also_forbidding(self, forms: frozenset[str]) -> "Constraints":
        """Return these constraints with more forms forbidden, required ones aside."""
        spared = {form for form in forms for word in (*self.required, self.opening) if _holds(word, {form})}
        return replace(self, forbidden=self.forbidden | (forms - spared))

    @cached_property
    def endings(self) -> dict[str, list[str]]:
        """For each opening of a forbidden form, the text that would complete it."""
        endings: dict[str, list[str]] = {}
        for form in self.forbidden:
            for cut in range(len(form) + 1):
                endings.setdefault(f" {form}"[:cut], []).append(f" {form}"[cut:])
        return endings


class Spellings:
    """What each token of a tokenizer writes."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        # After another token, since WordPiece and SentencePiece show a token's space only there.
        first = self.encode("a")
        pairs = tokenizer.batch_decode([[*first, token] for token in range(len(tokenizer))], skip_special_tokens=True)
        texts = [text[1:] for text in pairs]
        self.tokens: dict[str, list[int]] = {}
        for token, text in enumerate(texts):
            spelt = _spelling(text)
            self.tokens.setdefault(spelt.rstrip() if is_unspaced(text[-1:]) else spelt, []).append(token)
        self.joining = [token for token, text in enumerate(texts) if continues_word(text) or text[:1] == "\ufffd"]
        self.closing = [token for token, text in enumerate(texts) if not text or _STOP.search(text)]
        self.partial = [token for token, text in enumerate(texts) if "\ufffd" in text]  # single bytes of a letter

    def encode(self, text: str) -> list[int]:
        """Return a text's own tokens."""
        return self.tokenizer.encode(text, add_special_tokens=False)


class Constrained(LogitsProcessor):
    """Applies each prompt's constraints to its beams. `lead` is what the decoder writes before its first word."""

    def __init__(
        self, constraints: Sequence[Constraints], spellings: Spellings, budget: int, bonus: float, lead: str = ""
    ) -> None:
        self.constraints, self.spellings, self.budget, self.bonus = constraints, spellings, budget, bonus
        self._always = {rule: self._completing(rule, "") for rule in set(constraints)}
        self._tokens = {
            word: spellings.encode(" " * (not is_unspaced(word)) + word)
            for rule in constraints
            for word in rule.required
        }
        openings = {rule.opening for rule in constraints if rule.opening}
        self._openings = {text: spellings.encode(lead + text[0].upper() + text[1:]) for text in openings}
        if any(len(tokens) >= budget for tokens in self._openings.values()):
            raise NesError(f"The prompt takes all {budget} tokens. Raise max_new_tokens.")
        if any(sum(len(self._tokens[word]) for word in rule.required) > budget for rule in constraints):
            raise NesError(f"The required words need more than {budget} tokens. Raise max_new_tokens.")

    def _completing(self, rule: Constraints, opening: str) -> list[int]:
        return [token for ending in rule.endings.get(opening, ()) for token in self.spellings.tokens.get(ending, ())]

    def _forbid(self, rule: Constraints, text: str, scores: torch.Tensor) -> None:
        written, banned = _spelling(f" {text}"), list(self._always[rule])
        for space in re.finditer(" ", written):
            banned += self._completing(rule, written[space.start() :])
        if written.endswith(" "):  # after punctuation, a token's own space adds nothing
            for space in re.finditer(" ", written[:-1]):
                banned += self._completing(rule, written[space.start() : -1])
        if not all(form.isascii() for form in rule.forbidden):
            banned += self.spellings.partial
        scores[banned] = -torch.inf

    def _require(self, rule: Constraints, ids: list[int], text: str, scores: torch.Tensor) -> None:
        if any(ids[-len(self._tokens[word]) :] == self._tokens[word] for word in rule.required):
            scores[self.spellings.joining] = -torch.inf  # a required word stays a word of its own
        missing = [self._tokens[word] for word in rule.missing(text) if word in self._tokens]
        if not missing:
            return
        begun = [word[n] for word in missing for n in range(len(word) - 1, 0, -1) if ids[-n:] == word[:n]]
        if begun or self.budget - len(ids) <= sum(map(len, missing)):
            token = begun[0] if begun else missing[0][0]
            value = 0.0 if begun else max(float(scores[token]), -30.0)
            scores.fill_(-torch.inf)[token] = value
        else:
            scores[self.spellings.closing] = -torch.inf
            scores[[word[0] for word in missing]] += self.bonus * bool(ids)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores, beams = scores.clone(), len(input_ids) // len(self.constraints)
        for row, ids in enumerate(input_ids.tolist()):
            rule, text = self.constraints[row // beams], self.spellings.tokenizer.decode(ids, skip_special_tokens=True)
            if len(ids) < len(opening := self._openings.get(rule.opening, [])):
                scores[row].fill_(-torch.inf)[opening[len(ids)]] = 0.0
                continue
            if ids and len(ids) == len(opening) and rule.opening[-1].isalnum():
                scores[row, self.spellings.joining] = -torch.inf
            if rule.forbidden:
                self._forbid(rule, text, scores[row])
            if rule.required:
                self._require(rule, ids, text, scores[row])
        return scores
