"""What teaching cannot do for a list: names that the encoder cannot tell apart, or has no notion of."""

import logging
from dataclasses import dataclass, field

import torch
from torch.nn.functional import normalize

from nes_hf.data.folders import some
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.taught_names import TaughtNames
from nes_hf.teaching.names import embed_names

logger = logging.getLogger(__name__)

NONSENSE = ("zorblat", "quenthix", "flurmip", "vrandosk", "XK-4471", "B7-220/9", "TR9000Z", "48213-C")
# How much nearer a name has to be to an everyday noun than to any nonsense, in cosines about the nouns' mean.
KNOWN_LEAD = 0.12
ALIKE = 0.5  # two names are alike if they are this much nearer than synonyms are, as a share of that distance
REMEDY = "Give photos of it with --examples, or describe how it looks in a third column (name,parent,description)."


@dataclass
class Findings:
    """The names that the encoder has no notion of, and the pairs that it cannot tell apart."""

    unknown: list[str] = field(default_factory=list)
    alike: list[tuple[str, str]] = field(default_factory=list)

    def warn(self) -> None:
        """Say what was found, and what to do about it."""
        if self.unknown:
            message = "The encoder seems to have no notion of %d of the names: %s. %s"
            logger.warning(message, len(self.unknown), some(self.unknown), REMEDY)
        if self.alike:
            message = "The encoder can hardly tell %d of the names from another: %s. Keep one of each pair, or: %s"
            logger.warning(message, len(self.alike), some([" / ".join(pair) for pair in self.alike]), REMEDY)


def check_names(model: NesModel, names: TaughtNames) -> Findings:
    """Return what is doubtful among taught names, judged from the text of those that have no examples."""
    centre, everyday = model.memory.vocabulary.centre, model.memory.vocabulary.centred
    typed, nonsense = (
        [name.name for name in names.names],
        normalize(embed_names(model.memory, NONSENSE) - centre, dim=-1),
    )
    threshold, findings = 1 - ALIKE * (1 - model.memory.calibration.synonym_threshold), Findings()
    shown = {typed[row] for row in names.example_rows}
    for rows in torch.arange(len(typed)).split(1024):
        centred = normalize(names.vectors[rows] - centre, dim=-1)
        leads = (centred @ everyday.T).amax(1) - (centred @ nonsense.T).amax(1)
        doubted = (names.names[row] for row in rows[leads < KNOWN_LEAD].tolist())
        doubted = (name for name in doubted if name.name not in shown)
        findings.unknown += [
            name.name for name in doubted if not model.memory.nouns.lookup(name.description or name.name)
        ]
        cosines, others = (
            (names.vectors[rows] @ names.vectors.T).masked_fill_(torch.arange(len(typed)) >= rows[:, None], -1).max(1)
        )
        alike = cosines > threshold
        findings.alike += [
            (typed[other], typed[row]) for row, other in zip(rows[alike].tolist(), others[alike].tolist(), strict=True)
        ]
    findings.alike = [pair for pair in findings.alike if shown.isdisjoint(pair)]
    return findings
