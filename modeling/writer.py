"""What any writer of candidate captions is asked, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from .constraints import Constraints, holds
from .detection import Verdicts
from .domain import Supported
from .errors import NesError
from .evidence import Evidence
from .language import Language
from .memory import Memory, Recollection, Subject
from .truth import NameEvidence

LENGTHS = ("short", "full")
NO_CANDIDATE = "No caption meets the constraints. Require fewer words, or raise max_new_tokens."


@dataclass(frozen=True)
class Options:
    """What a user may ask of any captioner."""

    verify: bool = False  # whether a detector checks each object
    require: Sequence[str] | str | None = None
    forbid: Sequence[str] | str | None = None
    prompt: str | None = None  # the opening words
    length: str | None = None  # one of LENGTHS
    tags: int = 0
    generation: dict[str, Any] = field(default_factory=dict)  # transformers' own arguments, such as num_beams

    def __post_init__(self) -> None:
        if self.length not in (None, *LENGTHS):
            raise NesError(f"Unknown length {self.length!r}. Choose from: {', '.join(LENGTHS)}.")

    @classmethod
    def of(cls, **arguments: Any) -> "Options":
        """Return the options among keyword arguments, with all the others as those of generation."""
        own = {option.name: arguments.pop(option.name) for option in fields(cls)[:-1] if option.name in arguments}
        return cls(**own, generation=arguments)

    @property
    def asked(self) -> list[str]:
        """The names of those that are set, generation aside."""
        return [option.name for option in fields(self)[:-1] if getattr(self, option.name)]

    def constraints(self, language: Language) -> Constraints:
        """Return the words that a caption in this language must hold, lack or open with."""
        return Constraints.of(self.require, self.forbid, self.prompt, language)

    def generating(self, **arguments: Any) -> "Options":
        """Return these options with other arguments of generation."""
        return replace(self, generation=self.generation | arguments)


@dataclass
class Draft:
    """One photo on its way to a caption: what was recalled, the words that it may use, and the candidates so far."""

    recalled: Recollection
    constraints: Constraints = field(default_factory=Constraints)
    verdicts: Verdicts | None = None
    candidates: list[str] = field(default_factory=list)
    cut: set[str] = field(default_factory=set)  # candidates that the token limit ended
    encoding: Any = None  # the photo, as a writer with its own vision tower has encoded it
    likely: dict[str, float] = field(default_factory=dict)  # the names that the judge keeps, with their chances
    least_told: float = 1.0  # how likely one has to be for a writer with its own vision tower to be told
    in_domain: list[str] = field(default_factory=list)  # candidates in the wording of taught sentences
    supported: dict[str, Supported] = field(default_factory=dict)  # those of them that the judge accepts
    evidence: Evidence | None = field(default=None, repr=False, compare=False)  # once the judge has weighed it
    name_evidence: NameEvidence | None = field(default=None, repr=False, compare=False)

    @property
    def subjects(self) -> list[Subject]:
        """The recalled subjects that nothing bars. Of the taught ones, only the first."""
        allowed = [subject for subject in self.recalled.subjects if not self.bars(subject.name)]
        return [subject for place, subject in enumerate(allowed) if subject.chance is None or not place]

    @property
    def taught(self) -> Subject | None:
        """The taught name, or its parent, that the caption is to say."""
        return next((subject for subject in self.subjects if subject.chance is not None), None)

    @property
    def told(self) -> Subject | None:
        """The taught name, or else the narrowest subject that is likely enough for another writer to be told."""
        return self.taught or next(
            (one for one in self.subjects if self.likely.get(one.name, 0) > self.least_told), None
        )

    def heed_corrections(self, language: Language) -> None:
        """Forbid what the user took out of a like photo's caption, unless the constraints or its name hold that."""
        constraints, denied = self.constraints, self.recalled.denied
        names = (one.name for one in self.subjects if one.chance is not None and one.name not in denied)
        wanted = " , ".join([*constraints.required, constraints.opening, *names])
        for forms in map(language.inflections, denied):
            if not any(holds(wanted, form) for form in forms):
                self.constraints = self.constraints.also_forbidding(frozenset(forms))

    def bars(self, text: str) -> bool:
        """Return whether the text names something forbidden or denied."""
        return self.constraints.forbids(text) or bool(self.verdicts and self.verdicts.denies(text))

    def add(self, texts: Sequence[str]) -> None:
        """Take those of the texts as candidates that the constraints and the detector allow."""
        if self.verdicts:
            self.verdicts.ask(texts)
        allowed = (text for text in texts if not (self.bars(text) or self.constraints.missing(text)))
        self.candidates += map(self.constraints.as_typed, allowed)

    def revise_entities(self, memory: Memory) -> None:
        """Move required and found entities among the kept, and forbidden and denied ones among the rejected."""
        recalled, verdicts, nouns = self.recalled, self.verdicts, memory.nouns
        names = [*recalled.kept, *recalled.rejected]
        required = [nouns.lookup(word) or word for word in self.constraints.required]
        found, confirmed = [], []
        if verdicts:
            verdicts.ask(names)
            labels = {name: verdicts.terms.lookup(name) for name in names}
            confirmed = [name for name in names if labels[name] in verdicts.found() and not self.bars(name)]
            for label in verdicts.found()[: memory.settings.found_in_prompt]:  # by the retrieved captions' word for it
                found.append(next((name for name in names if labels[name] == label), nouns.lookup(label) or label))
        kept = list(dict.fromkeys([*required, *(name for name in [*recalled.kept, *found] if not self.bars(name))]))
        rejected = [name for name in names if name not in kept and name not in confirmed]
        self.recalled = memory.with_entities(recalled, kept, rejected)


class Writer(ABC):
    """Whatever writes candidate captions. NES is one, and so is any transformers captioner."""

    @abstractmethod
    def write(self, drafts: Sequence[Draft], options: Options) -> None:
        """Give each draft candidates that meet its constraints, the likeliest first."""
