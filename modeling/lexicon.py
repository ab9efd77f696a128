"""The open lexicon: everyday names and places, each under its parent, and how much of a photo falls to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import embedding_bag, linear

from .english import ENGLISH
from .errors import NesError
from .hardware import onednn_matmul
from .storage import read_json, write_json
from .terms import TermList

LEXICON_FILES = _RECORD, _TENSORS = "lexicon/names.json", "lexicon/vectors.safetensors"
LEAST_SHARE = 1e-6
LEAST_LOG_SHARE = -60.0  # lower ones would give denormal numbers, which are slow


class Lexeme(NamedTuple):
    """A name, what it is a kind of, and how a sentence has it. A root has no parent."""

    name: str
    parent: str
    phrase: str  # such as "an owl" or "rice"
    synonyms: Sequence[str] = ()
    setting: str = ""  # for a place, the words that put something there, such as "on a beach"


def lineage(lexemes: Mapping[str, Lexeme], name: str) -> list[str]:
    """Return a name, its parent, and so on up to its root."""
    names = [name]
    while parent := lexemes[names[-1]].parent:
        if parent in names:
            raise NesError(f"{parent!r} is its own ancestor.")
        names.append(parent)
    return names


class Shares(NamedTuple):
    """For each name of a tree, (names,): its probability in one photo, together with that of all names under it."""

    whole: torch.Tensor
    best_region: torch.Tensor
    mean_region: torch.Tensor
    logits: torch.Tensor  # of the name alone, in the whole photo
    log_totals: torch.Tensor  # (1 + regions,): what the softmax of the whole and of each region divides by


@dataclass(eq=False)
class NameTree:
    """Names that compete for a photo."""

    lexemes: dict[str, Lexeme]
    vectors: torch.Tensor  # (names, width)

    @cached_property
    def names(self) -> list[str]:
        """The names, by row."""
        return list(self.lexemes)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each name's row."""
        return {name: row for row, name in enumerate(self.lexemes)}

    @cached_property
    def _descent(self) -> tuple[torch.Tensor, ...]:
        """The rows of every name and of each name under it, itself included, as sorted pairs."""
        pairs = [(self.rows[above], row) for name, row in self.rows.items() for above in self.lineage(name)]
        return torch.tensor(sorted(pairs)).T.contiguous().unbind()

    @cached_property
    def sizes(self) -> torch.Tensor:
        """How many names each name stands for."""
        return self._descent[0].bincount()

    def lineage(self, name: str) -> list[str]:
        """Return a name, its parent, and so on up to its root."""
        return lineage(self.lexemes, name)

    def shares(self, views: torch.Tensor, temperature: float) -> Shares:
        """Return the names' shares of a photo, from the vectors of its whole and its regions, (1 + regions, width)."""
        with onednn_matmul(views.device, views.dtype):
            logits = linear(self.vectors, views / temperature, None)
        log_totals = logits.logsumexp(0)
        own = (logits - log_totals).clamp_(min=LEAST_LOG_SHARE).exp_()
        starts = self.sizes.cumsum(0) - self.sizes
        summed = embedding_bag(self._descent[1], own, starts, mode="sum").clamp_(LEAST_SHARE, 1)
        regions = summed[:, min(1, len(views) - 1) :]
        return Shares(summed[:, 0].clone(), regions.amax(1), regions.mean(1), logits[:, 0].clone(), log_totals)

    def narrowest(self, shares: torch.Tensor, least: float) -> list[Lexeme]:
        """Return the names whose shares (names,) reach `least` while none under them does, the greatest first."""
        rows = (shares >= least).nonzero()[:, 0]
        reaching = [self.lexemes[self.names[row]] for row in rows[shares[rows].argsort(descending=True)].tolist()]
        parents = {lexeme.parent for lexeme in reaching}
        return [lexeme for lexeme in reaching if lexeme.name not in parents]

    def climb(self, shares: torch.Tensor, steps: Sequence[float]) -> list[Lexeme]:
        """Return the best of the narrowest names for each of these least shares, and each name once."""
        return list({one.name: one for least in steps for one in self.narrowest(shares, least)[:1]}.values())


class Lexicon(NamedTuple):
    """Things and places. They compete apart, since a zoo would beat the ape that lives in it."""

    things: NameTree
    places: NameTree

    def lexeme(self, name: str) -> Lexeme | None:
        """Return the thing of that name, or else the place, or None."""
        return self.things.lexemes.get(name) or self.places.lexemes.get(name)

    def lineage(self, name: str) -> list[str]:
        """Return a name and all above it. One that is not listed stands alone."""
        return next((tree.lineage(name) for tree in self if name in tree.lexemes), [name])

    def terms_with(self, others: TermList) -> TermList:
        """Return a term list of all its names, and of the other nouns, whose forms join those of the same name."""
        forms: dict[str, list[str]] = {}
        for name, lexeme in (self.places.lexemes | self.things.lexemes).items():
            forms[name] = [form for one in (name, *lexeme.synonyms) for form in (one, *ENGLISH.plurals(one))]
        owners = {form: name for name, own in forms.items() for form in own} | {name: name for name in forms}
        for term, own in others.forms.items():
            forms.setdefault(owners.get(term, term), []).extend(own)
        return TermList(forms)

    def save(self, folder: Path) -> None:
        """Write the lexicon into a checkpoint's folder."""
        (folder / _RECORD).parent.mkdir()
        trees = self._asdict()
        write_json(folder / _RECORD, {kind: list(tree.lexemes.values()) for kind, tree in trees.items()})
        save_file({kind: tree.vectors.half() for kind, tree in trees.items()}, folder / _TENSORS)

    @classmethod
    def load(cls, folder: Path) -> "Lexicon":
        """Read a lexicon from a checkpoint's folder."""
        record, tensors = read_json(folder / _RECORD), load_file(folder / _TENSORS)
        lexemes = {kind: {row[0]: Lexeme(*row) for row in record[kind]} for kind in cls._fields}
        return cls(*(NameTree(own, tensors[kind].float()) for kind, own in lexemes.items()))
