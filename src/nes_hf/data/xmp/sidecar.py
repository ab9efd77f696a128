"""A photo's XMP sidecar, in terms of its caption, alt text and tags."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nes_hf.data.xmp.embedded import carried_over, embedded
from nes_hf.data.xmp.packet import RDF, Packet, clean
from nes_hf.data.xmp.placeholders import is_placeholder
from nes_hf.modeling.errors import NesError

DESCRIPTION, IMAGE_DESCRIPTION = "dc:description", "tiff:ImageDescription"
CAPTION_FIELDS = (DESCRIPTION, IMAGE_DESCRIPTION, "exif:UserComment", "acdsee:notes")
ALT_TEXT = "Iptc4xmpCore:AltTextAccessibility"
FLAT_TAGS, TAG_PATHS, DIGIKAM_TAGS = "dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"
_SEPARATORS = {TAG_PATHS: "|", DIGIKAM_TAGS: "/"}
_BARE = re.compile(
    rf'<\?xml [^>]*>\s*<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{RDF}">\n'
    r'  <rdf:Description rdf:about="">\n  '
    rf'(<({DESCRIPTION}|{ALT_TEXT}|{FLAT_TAGS}|{TAG_PATHS}) xmlns:\w+="[^"]*">(?>.*?</\2>)\n  )*'
    r"</rdf:Description>\n </rdf:RDF>\n</x:xmpmeta>\n",
    re.DOTALL,
)


def sidecar_path(photo: Path) -> Path:
    """Return where a photo's sidecar is or would be: `photo.jpg.xmp`."""
    return photo.with_name(f"{photo.name}.xmp")


def _short_sidecar(photo: Path) -> Packet:
    if photo.with_suffix("").is_file():  # a.cr2.xmp belongs to a.cr2, not to a.cr2.jpg
        return Packet()
    paths = (photo.with_suffix(ending) for ending in (".xmp", ".XMP"))
    return carried_over(Packet(path) for path in paths if path.exists())


def _as_tag(tag: str) -> str:
    return re.sub(r"\s*[|/]\s*", "-", clean(tag))  # those marks mean hierarchy


class Sidecar:
    """The sidecar of a photo, in memory. Applications read it in place of the photo's own metadata."""

    def __init__(self, photo: Path, packet: Packet) -> None:
        self.photo, self.packet = photo, packet

    @classmethod
    def open(cls, photo: Path) -> "Sidecar":
        """Return a photo's sidecar as it is, or a new one if it has none or an empty file."""
        packet = Packet(sidecar_path(photo))
        return cls.new(photo) if packet.is_new else cls(photo, packet)

    @classmethod
    def new(cls, photo: Path) -> "Sidecar":
        """Return a sidecar with all that the photo and its `photo.xmp` hold, or refuse if that cannot be read."""
        sidecar = cls(photo, _short_sidecar(photo))
        sidecar.fill_in(cls(photo, embedded(photo)))
        if sidecar.caption and not sidecar._own_text(DESCRIPTION):  # the only field that darktable reads
            sidecar.packet.set_text(DESCRIPTION, sidecar.caption)
        return sidecar

    def _own_text(self, name: str) -> str:
        return next((text for text in self.packet.values(name) if not is_placeholder(text)), "")

    @property
    def caption(self) -> str:
        """The caption in whichever field it stands. A camera's brand is none."""
        return next(filter(None, map(self._own_text, CAPTION_FIELDS)), "")

    @property
    def alt_text(self) -> str:
        """The alt text."""
        return next(iter(self.packet.values(ALT_TEXT)), "")

    @property
    def tags(self) -> list[str]:
        """The keywords, with the last part of each hierarchical one."""
        leaves = [path.split(mark)[-1] for name, mark in _SEPARATORS.items() for path in self.packet.values(name)]
        tags: dict[str, str] = {}
        for tag in (*self.packet.values(FLAT_TAGS), *leaves):
            tags.setdefault(tag.casefold(), tag)
        return list(tags.values())

    @property
    def is_bare(self) -> bool:
        """Whether it has the shape in which version 0.2.0 created sidecars, with nothing of the photo's own."""
        return bool(_BARE.fullmatch(self.to_bytes().decode()))

    def set_caption(self, text: str) -> None:
        """Set the caption in every field and language that held it, or with an empty text take it out."""
        old = self.caption.split()

        def is_twin(found: str) -> bool:
            return bool(old) and found.split() == old

        def gives_way(found: str) -> bool:
            return is_twin(found) or (bool(text) and is_placeholder(found))

        for name in CAPTION_FIELDS:
            self.packet.replace(name, gives_way if name in (DESCRIPTION, IMAGE_DESCRIPTION) else is_twin, text)
        if not text:
            return
        self.packet.set_text(DESCRIPTION, text)
        if not self.packet.has(IMAGE_DESCRIPTION):  # then Immich prefers the photo's own to dc:description
            with suppress(NesError):
                if any(map(gives_way, embedded(self.photo).values(IMAGE_DESCRIPTION))):
                    self.packet.set_text(IMAGE_DESCRIPTION, text)

    def set_alt_text(self, text: str) -> None:
        """Set the alt text in each language that held it, or with an empty text take it out."""
        old = self.alt_text
        self.packet.replace(ALT_TEXT, lambda found: found == old, text)
        self.packet.set_text(ALT_TEXT, text)

    def _in_paths(self, name: str) -> set[str]:
        return {part.casefold() for path in self.packet.values(name) for part in (path, *path.split(_SEPARATORS[name]))}

    def add_tags(self, tags: Iterable[str]) -> list[str]:
        """Add the tags that it lacks in any letter case, and return those as they were written."""
        present = self.tags
        known, new = {"", *(tag.casefold() for tag in present)}, []
        for tag in map(_as_tag, tags):
            if tag.casefold() not in known:
                known.add(tag.casefold())
                new.append(tag)
        if new:
            for name in (TAG_PATHS, FLAT_TAGS, *filter(self.packet.has, [DIGIKAM_TAGS])):
                # An application reads one list alone, so a new one must repeat the tags of the others.
                self.packet.extend(name, new if self.packet.values(name) else present + new)
        return new

    def remove_tags(self, tags: Iterable[str]) -> None:
        """Take tags out. One that the user has since filed in a hierarchy stays."""
        unwanted = set(map(_as_tag, tags))
        for name in _SEPARATORS:
            self.packet.replace(name, unwanted.__contains__, "")
        filed = self._in_paths(TAG_PATHS) | self._in_paths(DIGIKAM_TAGS)
        self.packet.replace(FLAT_TAGS, lambda tag: tag in unwanted and tag.casefold() not in filed, "")

    def fill_in(self, other: "Sidecar") -> bool:
        """Add the properties and keywords of another that it lacks, and return whether there were any."""
        before, was_bare = self.to_bytes(), self.is_bare
        lacking = set(other.packet.names()) - set(self.packet.names())
        if self.caption:  # applications prefer the first two fields, and any other to a missing dc:description
            lacking -= set(CAPTION_FIELDS[:2] if self._own_text(DESCRIPTION) else CAPTION_FIELDS)
            lacking -= {name for name in CAPTION_FIELDS if other._own_text(name) in ("", other.caption)}
        elif other.caption:
            lacking |= {name for name in CAPTION_FIELDS if other._own_text(name)}
        if self.packet.has("exif:GPSLatitude"):  # half of one position and half of another would be neither
            lacking = {name for name in lacking if not name.startswith("exif:GPS")}
        self.packet.copy(other.packet, lacking)
        for name in (FLAT_TAGS, *_SEPARATORS):
            self.packet.extend(name, other.packet.values(name))
        for name in filter(self.packet.values, _SEPARATORS):  # applications read these in place of the flat list
            filed = self._in_paths(name)
            self.packet.extend(name, [tag for tag in self.tags if tag.casefold() not in filed])
        if (changed := self.to_bytes() != before) and was_bare:
            self.packet.sign()
        return changed

    def to_bytes(self) -> bytes:
        """Return the file's content."""
        return self.packet.to_bytes()


def read_caption(photo: Path) -> str:
    """Return the description that a library shows: that of the sidecar, else of `photo.xmp`, else the photo's own."""
    if not sidecar_path(photo).exists() and (caption := Sidecar(photo, _short_sidecar(photo)).caption):
        return caption
    return Sidecar.open(photo).caption
