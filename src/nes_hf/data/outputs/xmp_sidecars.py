"""An XMP sidecar beside each photo, for photo libraries. The photo itself is never written to."""

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nes_hf.data.outputs.base import Row
from nes_hf.data.outputs.sidecars import BesidePhotos, joined, without
from nes_hf.data.xmp import Packet
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing

DESCRIPTION, ALT_TEXT = "dc:description", "Iptc4xmpCore:AltTextAccessibility"
FLAT_TAGS, TAG_PATHS, DIGIKAM_TAGS = "dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"
LONGEST_ALT_TEXT = 250  # characters, by IPTC's standard


def _alt_text(row: Row) -> str:
    return textwrap.shorten(row["caption"], LONGEST_ALT_TEXT, placeholder="…")


def _first(packet: Packet, name: str) -> str:
    return next(iter(packet.values(name)), "")


class XmpSidecars(BesidePhotos):
    """`photo.jpg.xmp`, with the caption, alt text and tags beside all that it held."""

    merges = True
    usual_tags = 5

    def hidden_file(self, ending: str) -> Path:
        """Return a path inside the folder."""
        return self.path / f".sidecars.xmp.{ending}"

    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""
        return self.path / f"{file_name}.xmp"

    def check_sidecar(self, path: Path) -> None:
        """Refuse a file that is not XMP."""
        Packet(path)

    def is_as_written(self, present: Row, row: Row) -> bool:
        """Return whether a description still is the row's caption, or has it beside the text that it was added to."""
        added = self.existing in ("append", "prepend")
        return row["caption"] in present["caption"] if added else row["caption"] == present["caption"]

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the descriptions that these photos have."""
        rows = {}
        for name in file_names:
            with suppress(NesError):  # `conflicts` has named it
                if self.target(name).exists() and (caption := _first(Packet(self.target(name)), DESCRIPTION)):
                    rows[name] = {"caption": caption}
        return rows

    def _save(self, name: str, packet: Packet) -> None:
        with replacing(self.target(name)) as draft:
            draft.write_bytes(packet.to_bytes())

    def add(self, rows: Sequence[Row]) -> None:
        """Write each row into its sidecar. Alt text that someone else wrote always stays."""
        for row in rows:
            name, caption = row["file_name"], row["caption"]
            packet, earlier = Packet(self.target(name)), self.earlier.get(name, row)
            description, alt_text = _first(packet, DESCRIPTION), _first(packet, ALT_TEXT)
            if self.existing == "replace" and description not in ("", caption, earlier["caption"]):
                self.keep_replaced(name, description)
            if self.existing == "replace" or not description:
                packet.set_text(DESCRIPTION, caption)
            elif self.existing != "skip":
                packet.set_text(DESCRIPTION, joined(description, caption, self.existing))
            if not alt_text or (alt_text == _alt_text(earlier) and (self.existing != "skip" or not description)):
                packet.set_text(ALT_TEXT, _alt_text(row))
            if tags := [re.sub(r"\s*[|/]\s*", "-", tag) for tag in row.get("tags", ())]:  # those marks mean hierarchy
                # A new list of paths would hide the flat tags, unless it repeats them.
                packet.extend(TAG_PATHS, [*([] if packet.values(TAG_PATHS) else packet.values(FLAT_TAGS)), *tags])
                packet.extend(FLAT_TAGS, tags)
                packet.extend(DIGIKAM_TAGS, tags if packet.has(DIGIKAM_TAGS) else [])
            self._save(name, packet)

    def withdraw(self, rows: Mapping[str, Row]) -> None:
        """Take these rows' captions out of their sidecars. Tags stay, since the user may have set the same."""
        for name, row in rows.items():
            packet = Packet(self.target(name))
            packet.set_text(DESCRIPTION, without(_first(packet, DESCRIPTION), row["caption"]))
            if _first(packet, ALT_TEXT) == _alt_text(row):
                packet.set_text(ALT_TEXT, "")
            self._save(name, packet)

    def remove(self, keys: Collection[str]) -> None:
        """Take these photos' descriptions out of their sidecars."""
        self.withdraw(self.read(keys))
