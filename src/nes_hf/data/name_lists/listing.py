"""The names of one list as they are read, with an account of every line that gave none."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from nes_hf.data.folders import some
from nes_hf.data.name_lists.labels import TAXA, name_key
from nes_hf.data.tables import Line
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.taught_names import Name

logger = logging.getLogger(__name__)

MOST_NAMES, LONGEST_NAME, LONGEST_DESCRIPTION = 100_000, 100, 500
ADD_HEADER = "Add a first row that labels the columns 'name', 'parent' and 'description', or pass --column."


def _tidy(text: str) -> str:
    """Label files write a space as an underscore. A code in capitals, such as XK_4471, keeps its own."""
    text = text if text.isupper() and any(map(str.isdigit, text)) else text.replace("_", " ")
    return " ".join(unicodedata.normalize("NFC", text).split())


@dataclass
class Listing:
    """Collects a list's names. `unit` is what its places are called in messages."""

    source: str
    unit: str = "line"
    _names: dict[str, tuple[int, Name]] = field(default_factory=dict)
    _left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def where(self, line: int) -> str:
        """Return a place in the list, for a message."""
        return f"{self.source}, {self.unit} {line}"

    def leave_out(self, line: int, text: str, reason: str) -> None:
        """Note that something on a line is not taught as a name."""
        self._left_out[reason].append(f"{text.strip()[:40]!r} ({self.unit} {line})")

    def leave_out_titles(self, lines: Iterable[Line]) -> None:
        """Note lines that stand above the names."""
        for line in lines:
            self.leave_out(line.number, line.joined(), "the header or a title")

    def add(self, line: int, given: Name, first_wins: bool = False) -> None:
        """Add a name. One that disagrees with its earlier row is refused, unless the first wins."""
        given = given._replace(parent=TAXA.get(given.parent.lower(), given.parent))
        name, where = Name(*map(_tidy, given)), self.where(line)
        if not (key := name_key(name.name)):
            raise NesError(f"{where} has no name, or one without a letter or digit. Give it one, or remove it.")
        if max(len(name.name), len(name.parent)) > LONGEST_NAME or len(name.description) > LONGEST_DESCRIPTION:
            raise NesError(
                f"{where} is too long: a name has {LONGEST_NAME} characters at most, and a description "
                f"{LONGEST_DESCRIPTION}. Sentences go to --captions."
            )
        if "\n" in given.name.strip():
            raise NesError(f"{where}: the name {name.name!r} has a line break in it. Give each name a row of its own.")
        if name_key(name.parent).replace(" ", "").isdigit():
            raise NesError(f"{where}: {name.parent!r} is no parent. {ADD_HEADER}")
        if name_key(name.parent) in ("", key):
            name = name._replace(parent="")
        if key in self._names:
            earlier_line, earlier = self._names[key]
            pairs = list(zip(name, earlier, strict=True))
            if not first_wins and any(ours and theirs and name_key(ours) != name_key(theirs) for ours, theirs in pairs):
                raise NesError(
                    f"{where}: {name.name!r} is on {self.unit} {earlier_line} too, with another parent or description. "
                    "Remove one. If the names are in another column, label it 'name' in a first row."
                )
            self.leave_out(line, name.name, "repeated")
            line, name = earlier_line, Name(*(theirs or ours for ours, theirs in pairs))
        self._names[key] = line, name
        if len(self._names) > MOST_NAMES:
            raise NesError(f"{self.source} has over {MOST_NAMES:,} names, which is the limit.")

    def finish(self) -> list[Name]:
        """Say what was left out, and return the names."""
        for reason, places in self._left_out.items():
            logger.warning("%s: left out %d as %s: %s", self.source, len(places), reason, some(places))
        if not self._names:
            raise NesError(f"{self.source} holds no names. Write one a line.")
        return [name for _, name in self._names.values()]
