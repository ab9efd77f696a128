"""What a search asks for, in words, taught names or a photo, and how well each photo answers it."""

import logging
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.nn.functional import logsigmoid

from nes_hf.modeling.errors import NesError
from nes_hf.modeling.examples import about
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.terms import TermList, check_length, words_of
from nes_hf.parsing.language_tags import name_of
from nes_hf.parsing.reading import foreign_language

logger = logging.getLogger(__name__)

HUB_CAPTIONS, HUB_WEIGHT = 10, 0.5  # this share of a photo's mean cosine with so many nearest captions is taken off
NAME_WEIGHT, LIKE_WEIGHT = 2.0, 10.0  # in logits: of a thing's log chance, and of the likeness to a photo, beside words
MOST_PROBES = 8  # of a name's examples


@dataclass
class Query:
    """Some words, the vector of a photo to be like, or both."""

    memory: Memory
    text: str = ""
    like: torch.Tensor | None = None

    def __post_init__(self) -> None:
        if self.like is None and not words_of(check_length(self.text, "The query")):
            raise NesError("Say what to search for: some words, or a photo with --like.")
        if words_of(self.text)[1:] and (other := foreign_language(self.text, self.memory)):
            message = "The query seems to be in %s, and the model's language is %s. Its encoder may not understand it."
            logger.warning(message, name_of(other), name_of(self.memory.language.code))
        self._names, self._rows, self._read = self.memory.taught_names, list[int](), self.text
        self._terms = TermList(self._names.terms.forms if self._names else {})  # in any letter case
        if names := self._names:
            for term, start, end in reversed(self._terms.mentions(self.text)):
                name = names.names[row := names.rows[term]]
                self._rows += [row] * (row in names.example_rows)
                read = name.parent if term in names.own else name.description or self.text[start:end]
                self._read = self._read[:start] + read + self._read[end:]

    @cached_property
    def _words(self) -> torch.Tensor | None:
        """The text's vector. A thing's own name, which is read as its parent, needs none if it stands alone."""
        is_own_name = self._names and self._terms.lookup(self.text) in self._names.own
        return None if is_own_name or not words_of(self._read) else self.memory.encoder.embed_texts([self._read])[0]

    def _centred(self, photos: torch.Tensor) -> torch.Tensor:
        moments = self.memory.encoder.moments
        return about(moments.photo_mean if moments else None, photos)

    def probes(self) -> torch.Tensor:
        """Return vectors (probes, width), near one of which the best photos lie."""
        vectors = [self._words, None if self.like is None else self._centred(self.like)]
        if (names := self._names) and names.examples:
            vectors += [
                names.examples.vectors[one] for row in self._rows for one in names.example_rows[row][:MOST_PROBES]
            ]
        return torch.stack([vector for vector in vectors if vector is not None])

    def _cosines(self, words: torch.Tensor, photos: torch.Tensor) -> torch.Tensor:
        """A photo that lies near any caption would otherwise answer every query."""
        if self.memory.captions.features is not None:  # its index is another encoder's
            return photos @ words
        return photos @ words - HUB_WEIGHT * self.memory.captions.search(photos, HUB_CAPTIONS)[0].mean(1)

    def scores(self, photos: torch.Tensor) -> torch.Tensor:
        """Return how well each of photos (photos, width) answers, in logits."""
        settings, names, words = self.memory.settings, self._names, self._words
        scores = torch.zeros(len(photos)) if words is None else self._cosines(words, photos) / self.memory.temperature
        if self.like is not None:
            scores += LIKE_WEIGHT * self._centred(photos) @ self._centred(self.like)
        for row in self._rows if names else ():
            assert names
            if names.names[row].name not in names.own:
                scores += names.kind_bonus(photos, row, settings)
            elif words is None:
                scores += names.own_log_odds(photos, row, settings, self.memory.temperature)
            else:
                scores += NAME_WEIGHT * logsigmoid(names.own_log_odds(photos, row, settings, self.memory.temperature))
        return scores
