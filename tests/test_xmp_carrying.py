"""A new sidecar holds all that its photo does, in every format, as exiftool and darktable see it."""

import hashlib
import shutil
import struct
import zlib

import pytest
from photo_readers import read_tags, shown_in_darktable, write_tags
from PIL import Image, PngImagePlugin
from test_xmp import FORMS, alt, bag, xmp

from nes_hf.data.xmp import Sidecar, read_caption, sidecar_path
from nes_hf.data.xmp.packet import MAX_BYTES
from nes_hf.modeling.errors import NesError

XMP = {"XMP:Description": "Rex im Grünen", "XMP:Subject": ["Rex", "Öl"], "XMP:Rating": 4, "XMP:Label": "Red"}
EXIF = {
    "EXIF:Artist": "Zoë",
    "EXIF:Make": "Acme",
    "EXIF:Orientation#": 6,
    "EXIF:FNumber": 2.8,
    "EXIF:DateTimeOriginal": "2019:05:01 10:20:30",
    "EXIF:OffsetTimeOriginal": "+02:00",
    "EXIF:GPSLatitude": 33.5,
    "EXIF:GPSLatitudeRef": "S",
    "EXIF:GPSLongitude": 70.25,
    "EXIF:GPSLongitudeRef": "W",
}
IPTC = {"IPTC:City": "Köln", "IPTC:ObjectName": "A title", "IPTC:CopyrightNotice": "© Zoë"}
FROM_XMP = {"Description": "Rex im Grünen", "Subject": ["Rex", "Öl"], "Rating": 4, "Label": "Red"}
FROM_EXIF = {"Creator": "Zoë", "Make": "Acme", "FNumber": 2.8, "DateTimeOriginal": "2019:05:01 10:20:30+02:00"}
FROM_EXIF |= {"GPSLatitude": -33.5, "GPSLongitude": -70.25}
FROM_IPTC = {"City": "Köln", "Title": "A title", "Rights": "© Zoë"}


def picture(path, tags=None, **options):
    Image.new("RGB", (64, 48), "green").save(path, **options)
    if tags:
        write_tags([path], tags)
    return path


def carried(*photos):
    """What exiftool reads from each photo's new sidecar."""
    for photo in photos:
        sidecar_path(photo).write_bytes(Sidecar.new(photo).to_bytes())
    return read_tags(map(sidecar_path, photos), "-validate", "-warning", "-xmp:all")


def box(kind, content):
    return struct.pack(">I", 8 + len(content)) + kind + content


def with_segments(path, *segments):
    content = picture(path).read_bytes()
    packed = b"".join(bytes([255, marker]) + struct.pack(">H", len(data) + 2) + data for marker, data in segments)
    path.write_bytes(content[:2] + packed + content[2:])
    return path


def test_every_ordinary_format_is_carried_over(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    codecs, numpy = pytest.importorskip("imagecodecs"), pytest.importorskip("numpy")
    photos = [picture(tmp_path / f"a.{ending}") for ending in ("jpg", "png", "tif", "webp", "avif", "heic", "gif")]
    (tmp_path / "a.jxl").write_bytes(codecs.jpegxl_encode(numpy.zeros((8, 8, 3), "uint8"), usecontainer=True))
    photos.append(tmp_path / "a.jxl")
    write_tags(photos, XMP | EXIF | IPTC)
    for photo, found in zip(photos, carried(*photos), strict=True):
        has_iptc = photo.suffix in (".jpg", ".png", ".tif")
        expected = FROM_XMP | ({} if photo.suffix == ".gif" else FROM_EXIF) | (FROM_IPTC if has_iptc else {})
        assert {name: found.get(name) for name in expected} == expected, photo.name
        assert found["Validate"] == "0 0 0" and found.get("Orientation") == (6 if "Make" in expected else None)


def test_raw_files_are_carried_over(tmp_path):
    tiff = picture(tmp_path / "a.tif", XMP | EXIF).read_bytes()
    jpeg = picture(tmp_path / "a.jpg", XMP | EXIF).read_bytes()
    exif, packet = Image.open(tmp_path / "a.jpg").getexif(), Image.open(tmp_path / "a.jpg").info["xmp"]
    canon = b""
    for kind, tags in (
        (b"CMT1", {tag: exif[tag] for tag in (271, 274)}),
        (b"CMT2", exif.get_ifd(34665)),
        (b"CMT4", exif.get_ifd(34853)),
    ):
        (directory := Image.Exif()).update(tags | ({315: "Zoë".encode()} if kind == b"CMT1" else {}))
        canon += box(kind, directory.tobytes()[6:])
    files = {
        "nef": tiff,
        "orf": b"IIRO" + tiff[4:],
        "rw2": b"IIU\0" + struct.pack("<I16xHHHIII", 24, 1, 46, 7, len(jpeg), 42, 0) + jpeg,
        "raf": b"FUJIFILMCCD-RAW 0201".ljust(84, b"\0") + struct.pack(">II56x", 148, len(jpeg)) + jpeg,
        "cr3": box(b"ftyp", b"crx \0\0\0\1crx isom")
        + box(b"moov", box(b"uuid", bytes.fromhex("85c0b687820f11e08111f4ce462b6a48") + canon))
        + box(b"uuid", bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + packet),
    }
    photos = [tmp_path / f"raw.{ending}" for ending in files]
    for photo, content in zip(photos, files.values(), strict=True):
        photo.write_bytes(content)
    assert [tags["Description"] for tags in read_tags(photos)] == ["Rex im Grünen"] * len(files)
    for photo, found in zip(photos, carried(*photos), strict=True):
        assert {name: found.get(name) for name in FROM_XMP | FROM_EXIF} == FROM_XMP | FROM_EXIF, photo.name


def test_packed_and_split_blocks_are_read(tmp_path):
    codecs, tifffile = pytest.importorskip("imagecodecs"), pytest.importorskip("tifffile")
    packet = xmp(alt("dc:description", "Mine")).encode()
    signature = box(b"JXL ", b"\r\n\x87\n")
    (tmp_path / "a.jxl").write_bytes(signature + box(b"brob", b"xml " + codecs.brotli_encode(packet)))
    tifffile.imwrite(
        tmp_path / "big.tif", [[0]], bigtiff=True, byteorder=">", extratags=[(700, 1, len(packet), packet)]
    )
    for name, key, text in (
        ("packed", "XML:com.adobe.xmp", packet.decode()),
        ("magick", "Raw profile type xmp", f"\nxmp\n  {len(packet)}\n{packet.hex()}\n"),
        ("text", "Description", "Mine"),
    ):
        (chunks := PngImagePlugin.PngInfo()).add_text(key, text, zip=True)
        picture(tmp_path / f"{name}.png", pnginfo=chunks)
    assert [read_caption(photo) for photo in tmp_path.iterdir()] == ["Mine"] * 5
    sidecar = Sidecar.new(
        picture(tmp_path / "long.jpg", {"XMP:Description": "long " * 20_000 + "end", "XMP:Rating": 3})
    )
    assert sidecar.caption == "long " * 20_000 + "end" and sidecar.packet.names() == ["xmp:Rating", "dc:description"]


def test_windows_fields_and_user_comments_are_carried_over(tmp_path):
    windows = {"XPTitle": "猫", "XPComment": "Am Fluß", "XPKeywords": "Rex;Öl", "XPAuthor": "Ann; Bo", "EXIF:Rating": 3}
    comments = [
        picture(tmp_path / f"{order}.jpg", {"ExifByteOrder": order, "UserComment": "河边的猫 Zoë"})
        for order in ("II", "MM")
    ]
    found, *others = carried(picture(tmp_path / "a.jpg", windows), *comments)
    assert [found[name] for name in ("Title", "Description", "Subject", "Creator", "Rating")] == [
        "猫",
        "Am Fluß",
        ["Rex", "Öl"],
        ["Ann", "Bo"],
        3,
    ]
    assert [tags["Description"] for tags in others] == ["河边的猫 Zoë"] * 2


LONG = "A keyword so long that the older standard has to cut it short at its limit"


@pytest.mark.parametrize(("digest", "caption"), [("fits", "In XMP"), ("none", "In XMP"), ("stale", "In IPTC")])
def test_iptc_wins_only_if_it_was_edited_after_the_xmp(tmp_path, digest, caption):
    datasets = ((120, "In IPTC"), (25, LONG[:64]), (25, "Öl"), (5, LONG[:64]))
    iptc = b"".join(
        struct.pack(">BBBH", 28, 2, number, len(text)) + text.encode("latin-1") for number, text in datasets
    )
    resources = b"8BIM\4\4\0\0" + struct.pack(">I", len(iptc)) + iptc + b"\0" * (len(iptc) % 2)
    if digest != "none":
        resources += b"8BIM\4\x25\0\0\0\0\0\x10" + hashlib.md5(iptc if digest == "fits" else b"earlier").digest()
    packet = xmp(alt("dc:description", "In XMP", de="Meins") + alt("dc:title", LONG) + bag("dc:subject", LONG))
    segments = (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + packet.encode()), (0xED, b"Photoshop 3.0\0" + resources)
    sidecar = Sidecar.new(with_segments(tmp_path / "a.jpg", *segments))
    assert sidecar.packet.values("dc:description") == [caption, "Meins"]
    assert (sidecar.tags, sidecar.packet.values("dc:title")) == ([LONG, "Öl"], [LONG])


def test_exif_corrects_its_stale_copy_and_a_second_caption_stays(tmp_path):
    stale = {
        "XMP:Orientation#": 1,
        "XMP:GPSLatitude": 1,
        "XMP:Description": "In XMP",
        "EXIF:ImageDescription": "In Exif",
    }
    (found,) = carried(picture(tmp_path / "a.jpg", EXIF | stale))
    names = ("Orientation", "GPSLatitude", "Description", "ImageDescription")
    assert [found[name] for name in names] == [6, -33.5, "In XMP", "In Exif"]


@pytest.mark.parametrize("ending", [".xmp", ".XMP"])
def test_the_short_sidecar_comes_before_the_photo(tmp_path, ending):
    own = xmp(alt("dc:description", "Old") + bag("dc:subject", "Rex"), 'xmp:Rating="1" xmp:Label="Red"')
    photo = picture(tmp_path / "a.jpg", xmp=own.encode())
    assert read_caption(photo) == "Old"
    photo.with_suffix(ending).write_text(
        xmp(alt("dc:description", "New") + bag("dc:subject", "Pets"), 'xmp:Rating="4"')
    )
    sidecar = Sidecar.open(photo)
    assert (read_caption(photo), sidecar.caption, sidecar.tags) == ("New", "New", ["Pets", "Rex"])
    assert (sidecar.packet.values("xmp:Rating"), sidecar.packet.values("xmp:Label")) == (["4"], ["Red"])
    sidecar_path(photo).write_text(xmp(alt("dc:description", "Newest")))
    assert (read_caption(photo), Sidecar.new(photo).caption) == ("Newest", "New")
    assert read_caption(picture(tmp_path / "a.jpg.png")) == read_caption(picture(tmp_path / "b.bmp")) == ""


def png_bomb(path):
    content, chunk = picture(path).read_bytes(), b"XML:com.adobe.xmp\0\0" + zlib.compress(b" " * (MAX_BYTES + 9), 1)
    path.write_bytes(content[:33] + struct.pack(">I", len(chunk)) + b"zTXt" + chunk + b"\0" * 4 + content[33:])


def jpeg_xl_bomb(path):
    packed = pytest.importorskip("imagecodecs").brotli_encode(xmp().encode() + b" " * MAX_BYTES, level=1)
    path.write_bytes(box(b"JXL ", b"\r\n\x87\n") + box(b"brob", b"xml " + packed))


UNREADABLE = {
    "a.x3f": (lambda path: path.write_bytes(b"FOVb" + bytes(99)), "this kind of file"),
    "xmp.jpg": (lambda path: picture(path, xmp=b"<x:xmpmeta"), "as XMP"),
    "exif.jpg": (lambda path: with_segments(path, (0xE1, b"Exif\0\0II*\0\xff\xff\0\0")), "damaged"),
    "iptc.jpg": (
        lambda path: with_segments(path, (0xED, b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\6\x1c\2x\0\x09a")),
        "IPTC",
    ),
    "bomb.png": (png_bomb, "past the limit"),
    "bomb.jxl": (jpeg_xl_bomb, "past the limit"),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", UNREADABLE)
def test_a_photo_whose_metadata_cannot_be_read_is_refused(tmp_path, name):
    make, cause = UNREADABLE[name]
    make(tmp_path / name)
    with pytest.raises(NesError, match=f"{name}.*{cause}"):
        Sidecar.open(tmp_path / name)


EXPORTED = 'darktable:xmp_version="5" darktable:history_end="0" darktable:auto_presets_applied="1" xmp:Rating="2"'
LIBRARY = {
    "plain": {},
    # darktable itself exports no XMP from a photo whose IPTC is in Latin-1.
    "all": XMP
    | EXIF
    | IPTC
    | {"IPTC:CodedCharacterSet": "UTF8", "XMP:HierarchicalSubject": ["Pets|Rex", "Öl"], "IPTC:Keywords": "2019"},
    "iptc": {"IPTC:Caption-Abstract": "Mine", "IPTC:Keywords": ["Rex", "Ann"], "IPTC:By-line": "Ann"},
    "exif": EXIF | {"EXIF:ImageDescription": "Mine", "EXIF:Copyright": "Ann", "EXIF:Rating": 3},
    "comment": {"EXIF:UserComment": "Mine", "EXIF:RatingPercent": 75},
    "no_stars": {"XMP:Rating": 0},
    "rejected": {"XMP:Rating": -1},
    "scan": EXIF | {"IPTC:DateCreated": "1975:06:07", "IPTC:TimeCreated": "08:09:10+00:00"},
}


def test_darktable_shows_with_the_sidecar_what_it_showed_without(tmp_path):
    (folder := tmp_path / "alone").mkdir()
    for name, tags in LIBRARY.items():
        picture(folder / f"{name}.jpg", tags)
    export = xmp(alt("dc:description", "Mine") + bag("darktable:colorlabels", 1, 3), EXPORTED)
    picture(folder / "export.jpg", xmp=export.replace("xmlns:dt=", "xmlns:darktable=").encode())
    picture(folder / "short.jpg").with_suffix(".xmp").write_text(xmp(alt("dc:description", "Mine"), 'xmp:Rating="4"'))
    for photo in list(folder.glob("*.jpg")):
        sidecar = Sidecar.open(photo)
        sidecar.set_caption(sidecar.caption or "Ours")
        sidecar.add_tags(["ours"])
        sidecar_path(shutil.copy(photo, folder / f"{photo.stem}_after.jpg")).write_bytes(sidecar.to_bytes())
    sidecar_path(odd := picture(folder / "odd.jpg")).write_text(FORMS["default namespace"])
    (sidecar := Sidecar.open(odd)).set_caption("Ours")
    sidecar_path(odd).write_bytes(sidecar.to_bytes())
    shown = shown_in_darktable(folder, tmp_path / "darktable")
    assert shown["odd"]["Description"] == "Ours"

    def keywords(tags):
        found = [tags.get(name, []) for name in ("Subject", "HierarchicalSubject")]
        return {str(word) for words in found for word in (words if isinstance(words, list) else [words])}

    names = ("Rating", "Title", "Creator", "Rights", "Colorlabels", "DateTimeOriginal", "GPSLatitude", "GPSLongitude")
    for name in (*LIBRARY, "export", "short"):
        before, after = shown[name], shown[f"{name}_after"]
        kept = {key: before[key] for key in names if key in before}
        assert {key: after.get(key) for key in kept} == kept and "Rating" in kept, name
        own = "Mine" if name in ("exif", "short") else "Ours"  # darktable 4.2 does not show these two by itself
        assert after["Description"] == before.get("Description", own), name
        assert keywords(after) >= keywords(before) | {"ours"}, name
    assert (shown["all_after"]["Rating"], shown["all_after"]["Description"]) == (4, "Rex im Grünen")
    assert b"history" not in (folder / "export_after.jpg.xmp").read_bytes()
