"""What became of the photos of one run."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from nes_hf.captioning.tasks import Result
from nes_hf.data.folders import some
from nes_hf.data.inputs import PhotoSet
from nes_hf.data.outputs.base import flat
from nes_hf.modeling.errors import printable

logger = logging.getLogger(__name__)


@dataclass
class Summary:
    """Counts of photos. `doubtful` ones are marked for review, and are not among the `captioned`."""

    captioned: int = 0
    already_done: int = 0
    parts_already_done: int = 0
    failed: list[str] = field(default_factory=list)
    doubtful: int = 0
    doubtful_list: Path | None = None  # where those are listed
    doubtful_captions: int = 0  # in checking: captions with a doubtful word
    mended: int = 0  # and sidecars that were rewritten without such words
    unread: list[str] = field(default_factory=list)  # with a caption in another language than the model's
    truncated: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # since their rows were written, and so done again
    outdated: list[str] = field(default_factory=list)  # changed, but their rows are the user's
    kept: int = 0  # rows of the user's, among those already done
    gone: list[str] = field(default_factory=list)  # whose rows stay
    taken_out: list[str] = field(default_factory=list)  # gone, and so are their rows

    @property
    def earlier(self) -> str:
        """How much earlier runs had done, in words."""
        parts = f"{self.parts_already_done} parts" * bool(self.parts_already_done)
        photos = f"{self.already_done}{' photos' * bool(parts)}" * bool(self.already_done or not parts)
        return f"{' and '.join(filter(None, [parts, photos]))} already done"

    def fail(self, file_name: str, reason: str) -> None:
        """Name a photo that is skipped, with the reason."""
        logger.error("Skipped %s. %s", printable(file_name), reason)
        self.failed.append(file_name)

    def refuse(self, file_name: str, reason: str) -> None:
        """Name a photo that was captioned, but whose sidecar could not take the caption."""
        self.fail(file_name, reason)
        self.captioned = max(0, self.captioned - 1)

    def take(self, result: Result, photos: PhotoSet) -> None:
        """Count what came of some of a set's photos."""
        for name, reason in [*result.failures, *[(photos.name, result.damage)] * bool(result.damage)]:
            self.fail(name, reason)
        rows = [entry.row for entry in result.entries if entry.row]
        doubtful = sum(bool(row.get("review")) for row in rows)
        self.captioned, self.doubtful = self.captioned + len(rows) - doubtful, self.doubtful + doubtful
        self.truncated += [row["file_name"] for row in rows if row.get("truncated")]
        self.doubtful_captions += sum(bool(row.get("doubtful")) for row in flat(rows))
        self.unread += [row["file_name"] for row in flat(rows) if row.get("unread")]
        self.already_done += len(result.done)
        self.outdated += result.outdated

    def warn(self, verb: str) -> None:
        """Name the photos that need the user's eye. `verb` says what was done to each."""
        messages = {
            f"%d photos had changed, and were {verb} again: %s.": self.changed,
            "%d photos have changed, but their edited rows are kept: %s. Delete a row to renew it.": self.outdated,
            "The rows of %d photos that were renamed or removed are kept: %s.": self.gone,
            "The rows of %d photos that were renamed or removed are taken out: %s.": self.taken_out,
            "The token limit cut %d captions, marked `truncated`: %s. Raise --max-new-tokens.": self.truncated,
            "%d captions are not in the model's language, so they are marked `unread` and get 0: %s.": self.unread,
        }
        for message, names in messages.items():
            if names:
                logger.warning(message, len(names), some(names))
