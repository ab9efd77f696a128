"""All that a photo holds as one XMP packet, reconciled after the Metadata Working Group's guidelines."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from nes_hf.data.xmp.containers import read_blocks
from nes_hf.data.xmp.iptc_exif import Values, as_packet, from_exif, from_iptc, from_png
from nes_hf.data.xmp.packet import Packet
from nes_hf.data.xmp.placeholders import is_placeholder
from nes_hf.modeling.errors import loading

# These are about the file's own bytes. darktable would apply an exported photo's history a second time.
_OF_THE_FILE = ("dt:", "xmpNote:", "GAudio:", "GDepth:", "GImage:")
_TAKEN = "exif:DateTimeOriginal"
_SHORTEST_CUT = 30  # bytes; IPTC cuts its texts at 32 or more, perhaps inside a letter


def _is_cut_from(text: str, wholes: list[str]) -> bool:
    is_long = len(text.encode()) >= _SHORTEST_CUT
    return any(whole == text or (is_long and whole.startswith(text)) for whole in wholes)


def carried_over(parts: Iterable[Packet]) -> Packet:
    """Return one new packet with all of these that belongs in a sidecar."""
    packet = Packet()
    for part in parts:
        packet.copy(part, {key for key in part.names() if not key.startswith(_OF_THE_FILE)} - set(packet.names()))
        packet.extend("dc:subject", part.values("dc:subject"))
        # Under darktable's own prefix, they would make it take the sidecar for one of its oldest and skip the caption.
        packet.extend("dt:colorlabels", part.values("dt:colorlabels"), "Seq")
    return packet


def _merge(packet: Packet, values: Values, newer: set[str]) -> None:
    """Add what the packet lacks, and replace what is newer, unless that is only a shortened copy."""
    keywords = packet.values("dc:subject")
    packet.extend("dc:subject", [word for word in values.pop("dc:subject", ()) if not _is_cut_from(word, keywords)])
    source = as_packet(values)
    for name, texts in values.items():
        present = [text for text in packet.values(name) if not is_placeholder(text)]
        is_copy = all(_is_cut_from(text, present) for text in texts)
        if present and "Date" in name:  # XMP may add a time or a zone
            is_copy = present[0].startswith(texts[0])
        if not present or (name in newer and not is_copy and not is_placeholder(texts[0])):
            if present and name in ("dc:title", "dc:rights", "dc:description"):
                packet.set_text(name, texts[0])
            else:
                packet.copy(source, [name])


def embedded(photo: Path) -> Packet:
    """Return a photo's XMP, completed from its IPTC and Exif."""
    blocks = read_blocks(photo)
    packet = carried_over(Packet(content, f"the metadata of {photo.name}") for content in blocks.xmp)
    with loading(f"the metadata of {photo.name}, which a sidecar would hide"):
        iptc, exif = from_iptc(blocks.iptc), from_exif(blocks.exif)
    # A digest that no longer fits shows that a program which knows no XMP has edited the IPTC since.
    digests = [hashlib.md5(block, usedforsecurity=False).digest() for block in (blocks.iptc, blocks.iptc.rstrip(b"\0"))]
    is_edited = any(blocks.iptc_digest) and blocks.iptc_digest not in digests
    _merge(packet, iptc, newer=set(iptc) if is_edited else set())
    # Recent versions of darktable would show the time of a scan in place of the date that the user gave it.
    if (given := packet.values("photoshop:DateCreated")) and not packet.has(_TAKEN):
        exif = {name: texts for name, texts in exif.items() if name != _TAKEN or texts[0].startswith(given[0][:16])}
    captions = ("tiff:ImageDescription", "exif:UserComment")
    _merge(packet, exif, newer={name for name in exif if name.startswith(("tiff:", "exif")) and name not in captions})
    _merge(packet, from_png(blocks.png_text), newer=set())
    return packet
