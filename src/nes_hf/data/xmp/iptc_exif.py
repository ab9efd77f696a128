"""The XMP properties that stand for IPTC's datasets and Exif's tags, after IPTC's and CIPA's own tables."""

import re
import struct
from collections.abc import Mapping
from typing import Any

from nes_hf.data.xmp.packet import Packet, clean

Values = dict[str, list[str]]

GPS = 1 << 16  # added to the GPS directory's tags, whose numbers other directories use too
_PNG_KEYS = {b"Title": "dc:title", b"Author": "dc:creator", b"Description": "dc:description", b"Copyright": "dc:rights"}
_DATASETS = {
    5: "dc:title",
    10: "photoshop:Urgency",
    12: "Iptc4xmpCore:SubjectCode",
    15: "photoshop:Category",
    20: "photoshop:SupplementalCategories",
    25: "dc:subject",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}
_TAGS = {
    270: "tiff:ImageDescription",
    271: "tiff:Make",
    272: "tiff:Model",
    274: "tiff:Orientation",
    305: "xmp:CreatorTool",
    315: "dc:creator",
    18246: "xmp:Rating",
    33432: "dc:rights",
    33434: "exif:ExposureTime",
    33437: "exif:FNumber",
    34855: "exif:ISOSpeedRatings",
    37380: "exif:ExposureBiasValue",
    37386: "exif:FocalLength",
    41989: "exif:FocalLengthIn35mmFilm",
    42035: "exifEX:LensMake",
    42036: "exifEX:LensModel",
    GPS + 6: "exif:GPSAltitude",
    GPS + 16: "exif:GPSImgDirectionRef",
    GPS + 17: "exif:GPSImgDirection",
}
_WINDOWS_TAGS = {
    40091: "dc:title",
    40092: "exif:UserComment",
    40093: "dc:creator",
    40094: "dc:subject",
    40095: "dc:description",
}
_DATE_TAGS = {  # the time, its fraction of a second, and its zone
    "exif:DateTimeOriginal": (36867, 37521, 36881),
    "photoshop:DateCreated": (36867, 37521, 36881),
    "xmp:CreateDate": (36868, 37522, 36882),
    "xmp:ModifyDate": (306, 37520, 36880),
}
_RATING_PERCENT, _USER_COMMENT = 18249, 37510
EXIF_TAGS = {*_TAGS, *_WINDOWS_TAGS, _RATING_PERCENT, _USER_COMMENT, *range(GPS + 1, GPS + 6)}.union(
    *_DATE_TAGS.values()
)
_IN_LANGUAGES = ("dc:title", "dc:rights", "dc:description", "tiff:ImageDescription", "exif:UserComment")
_SEQUENCES = ("dc:creator", "exif:ISOSpeedRatings")
_BAGS = ("dc:subject", "photoshop:SupplementalCategories", "Iptc4xmpCore:SubjectCode")


def _decoded(content: bytes) -> str:
    """These blocks seldom state their encoding. The Metadata Working Group takes valid UTF-8 for UTF-8."""
    try:
        return clean(content.decode())
    except UnicodeDecodeError as error:
        is_cut = error.reason == "unexpected end of data" and not content[: error.start].isascii()
        return clean(content.decode(errors="ignore") if is_cut else content.decode("cp1252", "replace"))


def as_packet(values: Values) -> Packet:
    """Return a packet with these properties, each in the form that the standard gives it."""
    packet = Packet()
    for name, texts in values.items():
        if name in _IN_LANGUAGES:
            packet.set_text(name, texts[0])
        elif name in _SEQUENCES or name in _BAGS:
            packet.extend(name, texts, "Bag" if name in _BAGS else "Seq")
        else:
            packet.set_value(name, texts[0])
    return packet


def from_png(texts: Mapping[bytes, bytes]) -> Values:
    """Return the properties that a PNG's own text chunks hold."""
    return {name: [text] for key, name in _PNG_KEYS.items() if (text := _decoded(texts.get(key, b"")))}


def from_iptc(block: bytes) -> Values:
    """Return the properties that an IPTC block holds."""
    datasets: dict[int, list[str]] = {}
    at = 0
    while block[at : at + 1] == b"\x1c" and at + 5 <= len(block):
        record, number, size = struct.unpack_from(">BBH", block, at + 1)
        at += 5
        if size >= 0x8000:  # the size of the size
            size, at = int.from_bytes(block[at : at + size - 0x8000]), at + size - 0x8000
        if record == 2 and (text := _decoded(block[at : at + size])):
            datasets.setdefault(number, []).append(text)
        at += size
    if at > len(block) or block[at:].strip(b"\0 "):
        raise ValueError("its IPTC is damaged.")
    values = {name: datasets[number] for number, name in _DATASETS.items() if number in datasets}
    for name, numbers in (("photoshop:DateCreated", (55, 60)), ("xmp:CreateDate", (62, 63))):
        day, time = (datasets.get(number, [""])[0] for number in numbers)
        if date := _date(day + time[:6], zone=time[6:]):
            values[name] = [date]
    return values


def _date(moment: str, fraction: str = "", zone: str = "") -> str:
    """As much of a date as is known. Unknown parts are stored as zeros or blanks."""
    year, month, day, time = (re.sub(r"\D", "", moment)[start:end] for start, end in ((0, 4), (4, 6), (6, 8), (8, 14)))
    if len(year) < 4 or not int(year):
        return ""
    if not month.strip("0") or not day.strip("0"):
        return f"{year}-{month}" if month.strip("0") else year
    if len(time) < 6:
        return f"{year}-{month}-{day}"
    offset = re.fullmatch(r"([+-]\d\d):?(\d\d)", zone)
    rest = (f".{fraction}" if fraction.isdigit() else "") + (f"{offset[1]}:{offset[2]}" if offset else "")
    return f"{year}-{month}-{day}T{time[:2]}:{time[2:4]}:{time[4:]}{rest}"


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return _decoded(value.partition(b"\0")[0])
    if value and isinstance(value[0], tuple):
        return "{}/{}".format(*value[0]) if value[0][1] else ""
    return str(value[0]) if value else ""


def _user_comment(content: bytes) -> str:
    """Its first eight bytes name its encoding. Writers disagree on the byte order of UTF-16, so the text must tell."""
    code, text = content[:8], content[8:]
    if code.upper().startswith(b"UNICODE"):
        is_big = text.startswith(b"\xfe\xff") or len(set(text[::2])) < len(set(text[1::2]))
        is_big = is_big and not text.startswith(b"\xff\xfe")
        return clean(text.decode("utf-16-be" if is_big else "utf-16-le", "ignore").lstrip("\ufeff"))
    if code.startswith(b"JIS"):
        return clean(text.decode("iso2022_jp"))
    text = text if code.startswith((b"ASCII", b"\0")) else content
    return "" if re.search(b"[\x01-\x08\x0e-\x1f]", text) else _text(text)  # some cameras keep binary data here


def _coordinate(parts: Any, side: str) -> str:
    if isinstance(parts, bytes) or not parts or not isinstance(parts[0], tuple) or not parts[0][1] or not side:
        return ""
    minutes = sum(top / bottom * unit for (top, bottom), unit in zip(parts, (60, 1, 1 / 60), strict=False) if bottom)
    degrees, minutes = divmod(round(minutes, 8), 60)
    return f"{degrees:.0f},{minutes:.8f}{side[0].upper()}"


def from_exif(tags: Mapping[int, Any]) -> Values:
    """Return the properties that Exif's tags hold."""
    texts = {name: _text(tags.get(tag)) for tag, name in _TAGS.items()}
    if isinstance(rights := tags.get(33432), bytes):  # the photographer's, a NUL, and the editor's
        texts["dc:rights"] = "\n".join(filter(None, map(_decoded, rights.split(b"\0")[:2])))
    if isinstance(comment := tags.get(_USER_COMMENT), bytes):
        texts["exif:UserComment"] = _user_comment(comment)
    if not texts["xmp:Rating"] and (percent := _text(tags.get(_RATING_PERCENT))).isdigit():
        texts["xmp:Rating"] = str(int(percent) // 20)  # as darktable counts
    for name, parts in _DATE_TAGS.items():
        texts[name] = _date(*(_text(tags.get(tag)) for tag in parts))
    for name, tag in (("exif:GPSLatitude", GPS + 2), ("exif:GPSLongitude", GPS + 4)):
        texts[name] = _coordinate(tags.get(tag), _text(tags.get(tag - 1)))
    if not re.search("[1-9]", texts["exif:GPSLatitude"] + texts["exif:GPSLongitude"]):  # the receiver had no fix
        texts |= {name: "" for name in texts if name.startswith("exif:GPS")}
    if texts["exif:GPSAltitude"]:
        texts["exif:GPSAltitudeRef"] = "1" if tags.get(GPS + 5) in (b"\1", [1]) else "0"
    for tag, name in _WINDOWS_TAGS.items():
        if isinstance(content := tags.get(tag), bytes):
            texts[name] = texts.get(name) or clean(content.decode("utf-16-le", "ignore"))
    lists = {name: text.split(";") if name in _BAGS + _SEQUENCES else [text] for name, text in texts.items()}
    return {name: values for name, values in lists.items() if any(values)}
