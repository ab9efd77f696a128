"""A photo on its way to a caption: the words that it may use, and the candidates that obey them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from .confidence import RegionEvidence
from .constraints import Constraints
from .detection import Verdicts
from .entities import Reading, Vocabulary
from .errors import NesError
from .terms import TermList

FOUND_IN_PROMPT = 3  # a detector finds every chair and cup; a caption has room for the largest few


@dataclass
class Draft:
    """One photo's reading, constraints, verdicts of a detector, and candidate captions."""

    reading: Reading
    constraints: Constraints
    verdicts: Verdicts | None = None
    candidates: list[str] = field(default_factory=list)
    cut: set[str] = field(default_factory=set)  # candidates that the token limit ended
    length: str | None = None  # "short" or "full", if either was asked for
    regions: RegionEvidence | None = field(default=None, repr=False, compare=False)  # once it has been weighed

    def bars(self, text: str) -> bool:
        """Return whether the text names something forbidden or denied."""
        return self.constraints.forbids(text) or bool(self.verdicts and self.verdicts.denies(text))

    def add(self, texts: Sequence[str]) -> None:
        """Take those of the texts as candidates that the constraints and the detector allow."""
        if self.verdicts:
            self.verdicts.ask(texts)
        self.candidates += [text for text in texts if not (self.bars(text) or self.constraints.missing(text))]


def revise_entities(draft: Draft, nouns: TermList, vocabulary: Vocabulary) -> None:
    """Move required and found entities among the kept, and forbidden and denied ones among the rejected."""
    reading, verdicts = draft.reading, draft.verdicts
    names = [*reading.kept, *reading.rejected]
    required = [nouns.lookup(word) or word for word in draft.constraints.required]
    found, confirmed = [], []
    if verdicts:
        verdicts.ask(names)
        labels = {name: verdicts.terms.lookup(name) for name in names}
        confirmed = [name for name in names if labels[name] in verdicts.found() and not draft.bars(name)]
        for label in verdicts.found()[:FOUND_IN_PROMPT]:  # by the word that the retrieved captions use for it
            found.append(next((name for name in names if labels[name] == label), nouns.lookup(label) or label))
    kept = list(dict.fromkeys([*required, *(name for name in [*reading.kept, *found] if not draft.bars(name))]))
    rejected = [name for name in names if name not in kept and name not in confirmed]
    scores = vocabulary.scores
    draft.reading = replace(reading, kept=scores(kept, reading.features), rejected=scores(rejected, reading.features))


def write_until_enough(drafts: Sequence[Draft], wanted: int, write: Callable[[list[Draft]], None]) -> None:
    """Have `write` add to drafts with too few candidates, with the words that the detector denies forbidden."""
    for last_try in (False, True):
        if short := [draft for draft in drafts if len(draft.candidates) < wanted]:
            for draft in short:
                denied = draft.verdicts.denied_forms(last_try) if draft.verdicts else frozenset()
                draft.constraints = draft.constraints.also_forbidding(denied)
            write(short)
    if not all(draft.candidates for draft in drafts):
        raise NesError("No caption meets the constraints. Require fewer words, or raise max_new_tokens.")
