"""Finding the blocks of XMP, IPTC and Exif in each kind of photo file, without decoding its pixels."""

import io
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from PIL import JpegImagePlugin

from nes_hf.data.xmp.iptc_exif import EXIF_TAGS, GPS
from nes_hf.data.xmp.packet import MAX_BYTES
from nes_hf.modeling.errors import loading, require

_XMP, _IPTC, _PHOTOSHOP, _EXIF_IFD, _GPS_IFD, _PANASONIC_JPEG = 700, 33723, 34377, 34665, 34853, 46
_TIFF_TYPES = {3: "H", 4: "I", 5: "II", 8: "h", 9: "i", 10: "ii", 11: "f", 12: "d", 13: "I", 16: "Q", 18: "Q"}
_XMP_LABEL, _PHOTOSHOP_LABEL = b"http://ns.adobe.com/xap/1.0/\0", b"Photoshop 3.0\0"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_XMP_BOX = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_CANON_BOX = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_TOO_LARGE = f"it is past the limit of {MAX_BYTES >> 20} MB."


@dataclass
class Blocks:
    """A photo's metadata as it is stored. Exif is by tag, with `GPS` added to the tags of the GPS directory."""

    xmp: list[bytes] = field(default_factory=list)
    exif: dict[int, Any] = field(default_factory=dict)
    iptc: bytes = b""
    iptc_digest: bytes = b""
    png_text: dict[bytes, bytes] = field(default_factory=dict)


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    if size > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    file.seek(start)
    if size < 0 or len(content := file.read(size)) < size:
        raise ValueError("it is damaged or cut short.")
    return content


def _photoshop(resources: bytes, blocks: Blocks) -> None:
    at = 0
    while resources[at : at + 4] in (b"8BIM", b"PHUT", b"AgHg", b"DCSR") and at + 12 <= len(resources):
        code, name_length = struct.unpack_from(">HB", resources, at + 4)
        start = at + 12 + name_length // 2 * 2
        size = int.from_bytes(resources[start - 4 : start])
        if code == 0x404:
            blocks.iptc = blocks.iptc or resources[start : start + size]
        elif code == 0x425:
            blocks.iptc_digest = resources[start : start + size]
        at = start + size + size % 2


def _tiff(file: BinaryIO, blocks: Blocks, group: int = 0) -> None:
    """Pillow's reader rejects the headers of RAW files, and drops in silence all that follows one faulty tag."""
    head = _read(file, 0, 8)
    if not (order := {b"II": "<", b"MM": ">"}.get(head[:2])):
        raise ValueError("its Exif is damaged.")
    is_big = b"+" in head[2:4]
    counter, pointer = ("Q", "Q") if is_big else ("H", "I")
    width = struct.calcsize(order + pointer)

    def numbers(layout: str, content: bytes) -> list[Any]:
        return [found if len(found) > 1 else found[0] for found in struct.iter_unpack(order + layout, content)]

    def directory(start: int, group: int) -> dict[int, Any]:
        tags, first = {}, struct.calcsize(order + counter)
        entries = _read(file, start + first, numbers(counter, _read(file, start, first))[0] * (4 + 2 * width))
        for tag, kind, count, value in {entry[0]: entry for entry in numbers(f"HH{pointer}{width}s", entries)}.values():
            is_block = tag + group in (_XMP, _IPTC, _PHOTOSHOP) or (tag == _PANASONIC_JPEG and b"U" in head[2:4])
            if is_block or tag + group in (*EXIF_TAGS, _EXIF_IFD, _GPS_IFD):
                is_bytes = is_block or kind not in _TIFF_TYPES
                size = count * struct.calcsize(order + _TIFF_TYPES.get(kind, "B"))
                content = value[:size] if size <= width else _read(file, numbers(pointer, value)[0], size)
                tags[tag + group] = content if is_bytes else numbers(_TIFF_TYPES[kind], content[:24])
        return tags

    tags = directory(numbers(pointer, _read(file, width, width))[0], group)
    for tag, its_group in ((_EXIF_IFD, 0), (_GPS_IFD, GPS)):
        if any(starts := tags.get(tag, ())):
            tags = directory(starts[0], its_group) | tags
    blocks.exif = tags | blocks.exif
    blocks.xmp += [tags[_XMP]] if _XMP in tags else []
    blocks.iptc = blocks.iptc or tags.get(_IPTC, b"")
    _photoshop(tags.get(_PHOTOSHOP, b""), blocks)
    if _PANASONIC_JPEG in tags and b"U" in head[2:4]:
        _jpeg(io.BytesIO(tags[_PANASONIC_JPEG]), blocks)


def _exif(content: bytes, blocks: Blocks, group: int = 0) -> None:
    if content := re.sub(b"^(Exif\0.)+", b"", content):
        _tiff(io.BytesIO(content), blocks, group)


def _jpeg(file: BinaryIO, blocks: Blocks) -> None:
    file.seek(0)
    segments = [content for _, content in JpegImagePlugin.JpegImageFile(file).applist]

    def after(label: bytes) -> list[bytes]:
        return [content[len(label) :] for content in segments if content.startswith(label)]

    blocks.xmp += after(_XMP_LABEL)
    # Each part of extended XMP starts with its packet's id, the whole length and its own offset.
    parts, standard = sorted(after(_EXTENDED_XMP)), b"".join(blocks.xmp)
    for packet_id in dict.fromkeys(part[:32] for part in parts if part[:32] in standard):
        blocks.xmp.append(b"".join(part[40:] for part in parts if part.startswith(packet_id)))
    _photoshop(b"".join(after(_PHOTOSHOP_LABEL)), blocks)
    _exif(b"".join(after(b"Exif\0\0")), blocks)


def _png_text(kind: bytes, content: bytes) -> bytes:
    is_packed = kind == b"zTXt" or (kind == b"iTXt" and content[0])
    text = content[2:].split(b"\0", 2)[2] if kind == b"iTXt" else content[1:] if is_packed else content
    return zlib.decompressobj().decompress(text, MAX_BYTES + 1) if is_packed else text


def _raw_profile(text: bytes, blocks: Blocks) -> None:
    """ImageMagick's way to keep a block in a PNG: lines with a name, a length and hexadecimal digits."""
    content = bytes.fromhex(text.split(b"\n", 3)[3].decode())
    if content.startswith((b"Exif", b"II", b"MM")):
        _exif(content, blocks)
    elif content.startswith(b"\x1c"):
        blocks.iptc = content
    elif content.startswith((b"8BIM", _PHOTOSHOP_LABEL)):
        _photoshop(content.removeprefix(_PHOTOSHOP_LABEL), blocks)
    else:
        blocks.xmp.append(content.removeprefix(_XMP_LABEL))


def _png(file: BinaryIO, blocks: Blocks) -> None:
    """Pillow would decode the pixels to reach the chunks that follow them."""
    at, end, kind, room = 8, file.seek(0, io.SEEK_END), b"", MAX_BYTES
    while kind != b"IEND" and at + 8 <= end:
        size, kind = struct.unpack(">I4s", _read(file, at, 8))
        if kind in (b"eXIf", b"exIf"):
            _exif(_read(file, at + 8, size), blocks)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            key, _, content = _read(file, at + 8, size).partition(b"\0")
            if (room := room - len(text := _png_text(kind, content))) < 0:
                raise ValueError(_TOO_LARGE)
            if key == b"XML:com.adobe.xmp":
                blocks.xmp.append(text)
            elif re.fullmatch(b"Raw profile type (xmp|exif|APP1|iptc|8bim)", key):
                _raw_profile(text, blocks)
            else:
                blocks.png_text[key] = text
        at += 12 + size


def _webp(file: BinaryIO, blocks: Blocks) -> None:
    at, end = 12, int.from_bytes(_read(file, 4, 4), "little")
    while at <= end:
        kind, size = struct.unpack("<4sI", _read(file, at, 8))
        if kind == b"EXIF":
            _exif(_read(file, at + 8, size), blocks)
        elif kind == b"XMP ":
            blocks.xmp.append(_read(file, at + 8, size))
        at += 8 + size + size % 2


def _gif(file: BinaryIO, blocks: Blocks) -> None:
    file.seek(0)
    blocks.xmp += re.findall(b"!\xff\x0bXMP DataXMP([^\x01]*)", file.read())


def _boxes(file: BinaryIO, at: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The type, start and end of each box's content. A `uuid` box has its id as its type."""
    while at + 8 <= end:
        (size, kind), start = struct.unpack(">I4s", _read(file, at, 8)), at + 8
        if size == 1:
            size, start = int.from_bytes(_read(file, start, 8)), start + 8
        if kind == b"uuid":
            kind, start = _read(file, start, 16), start + 16
        at = max(start, at + size) if size else end
        if kind in (b"moov", _CANON_BOX):
            yield from _boxes(file, start, at)
        elif kind == b"meta":
            yield from _boxes(file, start + 4, at)
        elif kind == b"iinf":
            yield from _boxes(file, start + (8 if any(_read(file, start, 1)) else 6), at)
        yield kind, start, at


def _box_content(kind: bytes, content: bytes, blocks: Blocks) -> None:
    if kind in (b"xml ", _XMP_BOX):
        blocks.xmp.append(content)
    elif kind == b"iptc":
        blocks.iptc = content
    elif kind == b"Exif":
        _exif(content[4 + int.from_bytes(content[:4]) :], blocks)
    else:  # Canon keeps each directory of Exif in a box of its own
        _exif(content, blocks, GPS if kind == b"CMT4" else 0)


def _cr3_or_jpeg_xl(file: BinaryIO, blocks: Blocks) -> None:
    for kind, start, end in _boxes(file, 0, file.seek(0, io.SEEK_END)):
        if is_packed := kind == b"brob":
            kind, start = _read(file, start, 4), start + 4
        if kind not in (b"xml ", _XMP_BOX, b"Exif", b"CMT1", b"CMT2", b"CMT4"):
            continue
        content = _read(file, start, end - start)
        if is_packed:
            codecs = require("imagecodecs", "raw")
            try:
                content = bytes(codecs.brotli_decode(content, out=MAX_BYTES))
            except codecs.BrotliError:
                raise ValueError(f"it is damaged, or {_TOO_LARGE}") from None
        _box_content(kind, content, blocks)


def _item_places(iloc: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Each part of each item of a HEIF file: the item's id, 1 if it lies in the `idat` box, its start and its size."""
    table, version = io.BytesIO(iloc[6:]), iloc[0]
    (start_width, size_width), (base_width, index_width) = divmod(iloc[4], 16), divmod(iloc[5], 16)

    def number(width: int) -> int:
        return int.from_bytes(_read(table, table.tell(), width))

    for _ in range(number(4 if version == 2 else 2)):
        item, method, _, base = map(number, (4 if version == 2 else 2, 2 if version else 0, 2, base_width))
        for _ in range(number(2) if size_width else 0):
            _, start, size = map(number, (index_width if version else 0, start_width, size_width))
            yield item, method, base + start, size


def _heif(file: BinaryIO, blocks: Blocks) -> None:
    """HEIC and AVIF. Pillow rewrites the Exif of a turned photo, and spoils its letters outside ASCII."""
    boxes = list(_boxes(file, 0, file.seek(0, io.SEEK_END)))
    starts, kinds, items = {kind: start for kind, start, _ in boxes}, {}, defaultdict[int, bytes](bytes)
    for entry in (_read(file, start, end - start) for kind, start, end in boxes if kind == b"infe"):
        width = 4 if entry[0] == 3 else 2
        kind = b"xml " if b"application/rdf+xml" in entry else entry[6 + width : 10 + width]
        if kind in (b"xml ", b"Exif", b"iptc"):
            kinds[int.from_bytes(entry[4 : 4 + width])] = kind
    for iloc in (_read(file, start, end - start) for kind, start, end in boxes if kind == b"iloc"):
        for item, method, start, size in _item_places(iloc):
            if item in kinds:
                items[item] += _read(file, start + (starts[b"idat"] if method else 0), size)
                if sum(map(len, items.values())) > MAX_BYTES:
                    raise ValueError(_TOO_LARGE)
    for item, content in items.items():
        _box_content(kinds[item], content, blocks)


def _raf(file: BinaryIO, blocks: Blocks) -> None:
    _jpeg(io.BytesIO(_read(file, *struct.unpack(">II", _read(file, 84, 8)))), blocks)


_READERS = {  # by how the file starts, since an ending may be wrong
    rb"\xff\xd8": _jpeg,
    rb"\x89PNG": _png,
    rb"RIFF....WEBP": _webp,
    rb"GIF8": _gif,
    rb"II[*+U]\0|MM\0[*+]|IIR[OS]|MMOR": _tiff,  # and most RAW formats
    rb"FUJIFILM": _raf,
    rb"....(JXL |ftypcrx )": _cr3_or_jpeg_xl,
    rb"....ftyp": _heif,
    rb"BM|\xff\x0a": lambda file, blocks: None,  # BMP and bare JPEG XL have no place for metadata
}


def read_blocks(photo: Path) -> Blocks:
    """Return a photo's metadata, or refuse a photo whose metadata cannot be read."""
    with loading(f"the metadata of {photo.name}, which a sidecar would hide"), photo.open("rb") as file:
        head, blocks = file.read(16), Blocks()
        for start, reader in _READERS.items():
            if re.match(start, head, re.DOTALL):
                reader(file, blocks)
                return blocks
        raise ValueError("the metadata of this kind of file cannot be read.")
