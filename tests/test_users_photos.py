"""Photos and folders as cameras, editors and file servers leave them. Each is read as a viewer shows it."""

import json
import os
import shutil

import numpy as np
import pytest
import tiny
from PIL import Image, ImageCms
from test_photos import saved

import nes_hf
from nes_hf.modeling.photos import load_photo

PHOTO = tiny.photo("dog", "grass")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def difference(content, expected=PHOTO):
    return np.abs(np.asarray(load_photo(content), dtype=int) - np.asarray(expected)).mean()


def test_16_bit_grey_may_have_white_as_zero_or_be_transparent():
    deep = Image.fromarray(np.array([[0, 65535, 25700]], np.uint16))
    black_is_zero = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01"
    negative = saved(deep, "TIFF").replace(black_is_zero, black_is_zero[:-1] + b"\x00")
    assert np.asarray(load_photo(negative))[0, :, 0].tolist() == [255, 0, 155]
    assert np.asarray(load_photo(saved(deep, "PNG", transparency=0)))[0, :, 0].tolist() == [255, 255, 100]


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")])
def test_a_colour_profile_is_applied_once(mode, kind):
    swapped = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    photo = load_photo(saved(Image.new("RGB", (8, 8), "red").convert(mode), kind, icc_profile=swapped))
    assert difference(photo, Image.new("RGB", (8, 8), "blue")) < 3


def test_faulty_metadata_does_not_cost_the_photo():
    assert difference(saved(PHOTO, "PNG", exif=b"\x00\x08\x00\x01\x01\x12\x00\x03")) == 0
    assert difference(saved(PHOTO, "PNG", icc_profile=bytes(2_000_000))) == 0
    entries = b"\x12\x01\x03\x00\x01\x00\x00\x00\x06\x00\x00\x00" + b"\x1a\x01\x02\x00\x03\x00\x00\x0072\x00\x00"
    exif = b"Exif\x00\x00II*\x00\x08\x00\x00\x00\x02\x00" + entries + bytes(4)  # its resolution is text
    assert difference(saved(PHOTO.rotate(90, expand=True), "JPEG", exif=exif, quality=95)) < 8


def test_a_jpeg_may_lack_its_end_marker_but_not_its_pixels():
    whole = saved(PHOTO, "JPEG")
    assert difference(whole[:-2], load_photo(whole)) == 0
    with pytest.raises(nes_hf.NesError, match="cut short"):
        load_photo(whole[:-150])


@pytest.mark.parametrize(
    ("unread", "expected_status", "message"),
    [
        ("scan.JP2", 0, "1 files are left out"),
        ("raw.DNG", 1, "Skipped raw.DNG"),  # the extra `raw` opens it, and finds that it is no RAW file
    ],
)
def test_what_counts_as_a_photo_in_a_folder(cli, checkpoint, photos, tmp_path, unread, expected_status, message):
    pytest.importorskip("rawpy")
    folder, others = (
        tmp_path / "in",
        ["@eaDir/a.png/THUMB.png", "#recycle/b.png", "$RECYCLE.BIN/c.png", "a-masklabel.png"],
    )
    for name in ["a.png", unread, "../elsewhere/d.png", *others]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos[0], folder / name)
    PHOTO.save(folder / "b.mpo", "MPO", save_all=True, append_images=[PHOTO])
    pytest.importorskip("pillow_heif").from_pillow(PHOTO).save(folder / "c.HIF")
    for link, target in (("linked", "elsewhere"), ("twice", "elsewhere"), ("loop", "in"), ("broken", "gone")):
        os.symlink(tmp_path / target, folder / link)
    status, output, messages = cli("caption", folder, "--model", checkpoint)
    assert status == expected_status and [json.loads(line)["file_name"] for line in output.splitlines()] == [
        "a.png",
        "b.mpo",
        "c.HIF",
        "linked/d.png",
    ]
    assert all(text in messages for text in (message, unread, "broken"))
