"""What became of the photos of one run."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from nes_hf.data.folders import some
from nes_hf.data.outputs import Row
from nes_hf.data.outputs.base import flat
from nes_hf.modeling.errors import printable

logger = logging.getLogger(__name__)


@dataclass
class Summary:
    """Counts of photos. `doubtful` ones are marked for review, and are not among the `captioned`."""

    captioned: int = 0
    already_done: int = 0
    failed: list[str] = field(default_factory=list)
    doubtful: int = 0
    doubtful_list: Path | None = None  # where those are listed
    truncated: list[str] = field(default_factory=list)
    doubtful_captions: int = 0  # in checking: captions with a doubtful word
    parts_already_done: int = 0

    @property
    def earlier(self) -> str:
        """How much earlier runs had done, in words."""
        return (
            f"{self.parts_already_done} parts already done"
            if self.parts_already_done
            else f"{self.already_done} already done"
        )

    def fail(self, file_name: str, reason: str) -> None:
        """Name a photo that is skipped, with the reason."""
        logger.error("Skipped %s. %s", printable(file_name), reason)
        self.failed.append(file_name)

    def count(self, rows: list[Row]) -> None:
        """Count the rows of some photos."""
        doubtful = sum(bool(row.get("review")) for row in rows)
        self.captioned, self.doubtful = self.captioned + len(rows) - doubtful, self.doubtful + doubtful
        self.truncated += [row["file_name"] for row in rows if row.get("truncated")]
        self.doubtful_captions += sum(bool(row.get("doubtful")) for row in flat(rows))

    def warn(self) -> None:
        """Name the photos whose captions the token limit cut."""
        if self.truncated:
            message = "The token limit cut %d captions, which are marked `truncated`: %s. Raise --max-new-tokens."
            logger.warning(message, len(self.truncated), some(self.truncated))
