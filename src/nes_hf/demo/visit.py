"""What the page keeps of one visitor."""

import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from PIL import Image

from nes_hf.captioning.jobs import DETAILS
from nes_hf.data.outputs import Csv
from nes_hf.modeling.errors import NesError, printable
from nes_hf.modeling.judge import Description
from nes_hf.modeling.photos import load_photo
from nes_hf.parsing.language_tags import base_of
from nes_hf.teaching.corrections import Corrected
from nes_hf.writers.base import Prepared

MOST_PHOTOS, SIDE = 100, 1024


@dataclass
class Photo:
    """A visitor's photo, with what has been made of it so far."""

    name: str
    image: Image.Image
    prepared: Prepared | None = None  # which holds its features, so that it is encoded once
    described: Description | None = None
    corrected: Corrected | None = None
    translated: str | None = None  # its caption in the chosen language, if that is not the model's

    @property
    def best(self) -> Description:
        """The visitor's own caption, or else the model's."""
        return Description(self.corrected.edited) if self.corrected else self.described or Description("")


@dataclass
class Visit:
    """One visitor's photos and corrections, the files that could not be read, and a count of what was asked for."""

    photos: list[Photo] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    earlier: list[Corrected] = field(default_factory=list)  # of photos that are no longer loaded
    turn: int = 0
    folder: tempfile.TemporaryDirectory | None = None

    @property
    def corrections(self) -> list[Corrected]:
        """All that the visitor has corrected since the page was cleared."""
        return [*self.earlier, *(photo.corrected for photo in self.photos if photo.corrected)]

    def take(self, files: list[str]) -> None:
        """Replace the photos by those of these files. With none, forget the corrections too."""
        self.turn += 1
        photos, problems = [], [f"Only the first {MOST_PHOTOS} photos are taken."] * (len(files) > MOST_PHOTOS)
        for path in map(Path, files[:MOST_PHOTOS]):
            try:
                (photo := load_photo(path, SIDE)).thumbnail((SIDE, SIDE))
                photo.info.pop("reduced_by")  # so that boxes are of the photo as it is shown
                photos.append(Photo(path.name, photo))
            except NesError as error:
                problems.append(str(error).replace(printable(path), printable(path.name)))
        self.earlier, self.photos, self.problems = self.corrections if files else [], photos, problems

    def write_table(self, language: str = "en", original: str = "en") -> str:
        """Write the photos' rows as CSV, in place of the last such file, and return its path."""
        self.folder, rows = tempfile.TemporaryDirectory(), []
        for photo in self.photos:
            kept = {key: value for key, value in asdict(photo.best).items() if value is not None and key not in DETAILS}
            if photo.translated:
                kept |= {
                    "caption": photo.translated,
                    "language": language,
                    f"caption_{base_of(original)}": kept["caption"],
                }
            rows.append({"file_name": photo.name} | kept)
        table = Csv(Path(self.folder.name, "captions.csv"))
        table.columns = list(dict.fromkeys(key for row in rows for key in row))
        table.add(rows)
        return str(table.path)
