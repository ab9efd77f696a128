"""Finding the blocks of XMP, IPTC and Exif in each kind of photo file, without decoding its pixels."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from PIL import AvifImagePlugin, JpegImagePlugin

from nes_hf.data.xmp.legacy import EXIF_TAGS, GPS, PNG_TEXT
from nes_hf.data.xmp.packet import MAX_BYTES
from nes_hf.modeling.errors import loading, require

_XMP, _IPTC, _PHOTOSHOP, _EXIF_IFD, _GPS_IFD, _PANASONIC_JPEG = 700, 33723, 34377, 34665, 34853, 46
_TIFF_TYPES = {3: "H", 4: "I", 5: "II", 8: "h", 9: "i", 10: "ii", 11: "f", 12: "d", 13: "I", 16: "Q", 18: "Q"}
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_XMP_BOX = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_CANON_BOX = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_TOO_LARGE = f"a block of it is past the limit of {MAX_BYTES >> 20} MB."


@dataclass
class Blocks:
    """A photo's metadata as it is stored. Exif is by tag, with `GPS` added to the tags of the GPS directory."""

    xmp: list[bytes] = field(default_factory=list)
    exif: dict[int, Any] = field(default_factory=dict)
    iptc: bytes = b""
    iptc_digest: bytes = b""
    png_text: dict[str, bytes] = field(default_factory=dict)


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
        for tag, kind, count, value in numbers(f"HH{pointer}{width}s", entries):
            is_block = tag + group in (_XMP, _IPTC, _PHOTOSHOP) or (tag == _PANASONIC_JPEG and b"U" in head[2:4])
            if is_block or tag + group in (*EXIF_TAGS, _EXIF_IFD, _GPS_IFD):
                size = count * struct.calcsize(order + _TIFF_TYPES.get(kind, "B"))
                content = value[:size] if size <= width else _read(file, numbers(pointer, value)[0], size)
                is_bytes = is_block or kind not in _TIFF_TYPES
                tags[tag + group] = content if is_bytes else numbers(_TIFF_TYPES[kind], content)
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


def _exif(content: bytes | None, blocks: Blocks, group: int = 0) -> None:
    if content := re.sub(b"^(Exif\0.)+", b"", content or b""):
        _tiff(io.BytesIO(content), blocks, group)


def _jpeg(file: BinaryIO, blocks: Blocks) -> None:
    file.seek(0)
    segments = [content for _, content in JpegImagePlugin.JpegImageFile(file).applist]

    def after(label: bytes) -> list[bytes]:
        return [content[len(label) :] for content in segments if content.startswith(label)]

    blocks.xmp += after(b"http://ns.adobe.com/xap/1.0/\0")
    # Each part of extended XMP starts with its packet's id, the whole length and its own offset.
    parts, standard = sorted(after(_EXTENDED_XMP)), b"".join(blocks.xmp)
    for packet_id in dict.fromkeys(part[:32] for part in parts if part[:32] in standard):
        blocks.xmp.append(b"".join(part[40:] for part in parts if part.startswith(packet_id)))
    _photoshop(b"".join(after(b"Photoshop 3.0\0")), blocks)
    _exif(b"".join(after(b"Exif\0\0")), blocks)


def _inflate(content: bytes) -> bytes:
    if len(content := zlib.decompressobj().decompress(content, MAX_BYTES + 1)) > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    return content


def _png_text(kind: bytes, content: bytes, blocks: Blocks) -> None:
    key, _, text = content.partition(b"\0")
    name = key.decode("latin-1").removeprefix("Raw profile type ")
    if name not in ("XML:com.adobe.xmp", "xmp", "exif", "APP1", "iptc", "8bim", *PNG_TEXT):
        return
    is_packed = kind == b"zTXt" or (kind == b"iTXt" and text[0])
    text = text[2:].split(b"\0", 2)[2] if kind == b"iTXt" else text[1:] if is_packed else text
    text = _inflate(text) if is_packed else text
    if key.startswith(b"Raw"):  # ImageMagick's form: a name, a length and hexadecimal digits
        text = bytes.fromhex(b"".join(text.split()[2:]).decode())
    if name in PNG_TEXT:
        blocks.png_text[name] = text
    elif name in ("exif", "APP1") and not text.startswith(b"http"):
        _exif(text, blocks)
    elif name in ("iptc", "8bim") and text.startswith(b"\x1c"):
        blocks.iptc = text
    elif name in ("iptc", "8bim"):
        _photoshop(text.removeprefix(b"Photoshop 3.0\0"), blocks)
    else:
        blocks.xmp.append(text.removeprefix(b"http://ns.adobe.com/xap/1.0/\0"))


def _png(file: BinaryIO, blocks: Blocks) -> None:
    """Pillow would decode the pixels to reach the chunks that follow them."""
    at, end, kind = 8, file.seek(0, io.SEEK_END), b""
    while kind != b"IEND" and at + 8 <= end:
        size, kind = struct.unpack(">I4s", _read(file, at, 8))
        if kind in (b"eXIf", b"exIf"):
            _exif(_read(file, at + 8, size), blocks)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            _png_text(kind, _read(file, at + 8, size), blocks)
            if sum(map(len, blocks.xmp)) > MAX_BYTES:
                raise ValueError(_TOO_LARGE)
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
        yield kind, start, at


def _cr3_or_jpeg_xl(file: BinaryIO, blocks: Blocks) -> None:
    for kind, start, end in _boxes(file, 0, file.seek(0, io.SEEK_END)):
        if is_packed := kind == b"brob":
            kind, start = _read(file, start, 4), start + 4
        if kind not in (b"xml ", _XMP_BOX, b"Exif", b"CMT1", b"CMT2", b"CMT4"):
            continue
        content = _read(file, start, end - start)
        if is_packed:
            content = bytes(require("imagecodecs", "raw").brotli_decode(content, out=MAX_BYTES))
        if kind in (b"xml ", _XMP_BOX):
            blocks.xmp.append(content)
        elif kind == b"Exif":
            _exif(content[4 + int.from_bytes(content[:4]) :], blocks)
        else:
            _exif(content, blocks, GPS if kind == b"CMT4" else 0)


def _heif(file: BinaryIO, blocks: Blocks) -> None:
    brands = _read(file, 8, int.from_bytes(_read(file, 0, 4)) - 8)
    file.seek(0)
    is_avif = b"avif" in brands or b"avis" in brands
    info = (AvifImagePlugin.AvifImageFile if is_avif else require("pillow_heif", "heic").open_heif)(file).info
    blocks.xmp += [info["xmp"]] if info.get("xmp") else []
    blocks.iptc = next((item["data"] for item in info.get("metadata", ()) if item["type"] == "iptc"), b"")
    _exif(info.get("exif"), blocks)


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
