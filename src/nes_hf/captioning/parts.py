"""A folder of parts: a file for each shard, or for each few hundred photos of a folder."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

from nes_hf.captioning.ledger import Ledger, Part
from nes_hf.data.destinations import check_writable, holds_files
from nes_hf.data.inputs import Input, PhotoSet
from nes_hf.data.outputs import OUTPUTS, Output
from nes_hf.modeling.errors import NesError

PART_FORMATS = ("parquet", "jsonl")
PHOTOS_IN_PART = 256


def names_parts(output: Path | None, format: str | None, ray: str | None) -> bool:
    """Return whether an output is a folder of parts, as one without an ending is."""
    is_folder = output is not None and (output.is_dir() or not output.suffix)
    if ray and not is_folder:
        raise NesError("--ray writes a part for each shard, so it needs a folder as --output.")
    return is_folder and bool(ray or format in (None, "parquet") or (output and output.is_dir()))


class PartFolder:
    """A folder of parts, in one format."""

    def __init__(self, path: Path, format: str | None) -> None:
        if format not in (None, *PART_FORMATS):
            raise NesError(f"A folder of parts is written as {' or '.join(PART_FORMATS)}, not as {format}.")
        check_writable(path)
        self.path, self.format = path, format or "parquet"
        if holds_files(path) and not any(self.hidden_file(name).exists() for name in ("ledger", "parts.json")):
            raise NesError(f"{path} holds other files. Name a new or empty folder.")

    def hidden_file(self, ending: str) -> Path:
        """Return the path of a file that keeps something about the parts."""
        return self.path / f".{ending}"

    def output(self, part: str) -> Output:
        """Return the part of this name."""
        return OUTPUTS[part.rpartition(".")[2]](self.path / part)

    def divide(self, ledger: Ledger, sets: Mapping[int, PhotoSet]) -> list[tuple[Part, PhotoSet]]:
        """Return each part with its photos, new parts first. A photo stays in the part that it is in."""
        known = {part.name: part for part in ledger.parts()}
        if any(not name.endswith(self.format) for name in known):
            raise NesError(f"{self.path} was written with another format. Name another folder, or pass --overwrite.")
        # Many file systems take two names that differ in letter case for one.
        taken = {name.casefold() for name in (*known, *(path.name for path in self.path.iterdir()))}
        of_shard, old, new = {part.source: part for part in known.values()}, [], []

        def new_part(source: int, stems: Iterator[str]) -> Part:
            name = next(name for stem in stems if (name := f"{stem}.{self.format}").casefold() not in taken)
            taken.add(name.casefold())
            return Part(name, source)

        for source, photos in sets.items():
            if photos.stream and source in of_shard:
                old.append((of_shard[source], photos))
            elif photos.stream:  # readers pass over a name that opens with a dot or an underscore
                stem = photos.prefix.rstrip("/").removesuffix(".parquet").replace("/", "--").lstrip("._")[-200:]
                new.append((new_part(source, (stem + f"-{number}" * (number > 1) for number in count(1))), photos))
            else:
                groups, parts = dict[str, list[Input]](), ledger.parts_by_photo(source)
                for photo in photos.files:
                    groups.setdefault(parts.get(photo.file_name, ""), []).append(photo)
                rest, stems = groups.pop("", []), (f"photos-{number:05d}" for number in count())
                old += [(known[name], replace(photos, files=files)) for name, files in groups.items()]
                for start in range(0, len(rest), PHOTOS_IN_PART):
                    new.append((new_part(source, stems), replace(photos, files=rest[start : start + PHOTOS_IN_PART])))
        return new + old
