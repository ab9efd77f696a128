"""`caption --format xmp` and `txt` beside what the user already has."""

import shutil

import pytest
from photo_readers import read_tags, shown_in_darktable, write_tags
from PIL import Image

import nes_hf
from nes_hf.data.outputs.sidecars import joined
from nes_hf.data.xmp import Sidecar

MINE = {"XMP-dc:Description": "Biscuit", "IPTC:Keywords": ["Pets", "Home"], "XMP-xmp:Rating": 5}


@pytest.fixture
def photo(tmp_path, photos):
    (tmp_path / "in").mkdir()
    Image.open(photos[0]).save(tmp_path / "in" / "a.jpg", quality=95)
    return tmp_path / "in" / "a.jpg"


@pytest.fixture
def caption(photo, calibrated):
    return lambda **options: nes_hf.caption_photos(photo.parent, calibrated, **{"format": "xmp"} | options)


def test_darktable_still_shows_the_photos_own_caption_keywords_and_stars(caption, photo, tmp_path):
    write_tags([photo], MINE)
    before = photo.read_bytes()
    assert caption().captioned == 1 and photo.read_bytes() == before
    shown = shown_in_darktable(photo.parent, tmp_path / "darktable")["a"]
    assert (shown["Description"], shown["Rating"]) == ("Biscuit", 5) and {"Pets", "Home", "dog"} <= set(
        shown["Subject"]
    )
    assert "dog" in read_tags([f"{photo}.xmp"])[0]["AltTextAccessibility"]


def test_a_photos_own_caption_is_joined_or_kept_aside(caption, photo):
    write_tags([photo], MINE)
    caption(existing="append")
    assert Sidecar.open(photo).caption.startswith("Biscuit, ")
    caption(existing="replace", prefix="New:")
    assert Sidecar.open(photo).caption.startswith("New:")
    assert "Biscuit" in (photo.parent / "sidecars.jsonl.bak").read_text()


def test_an_untouched_sidecar_follows_later_changes_of_the_photo_and_its_other_sidecar(caption, photo):
    caption()
    write_tags([photo], MINE)
    caption()
    assert Sidecar.open(photo).caption == "Biscuit"
    write_tags([photo.with_suffix(".xmp")], {"XMP-dc:Description": "Crumb"})
    caption()
    assert Sidecar.open(photo).caption == "Crumb" and caption().captioned == 0


def test_refresh_takes_out_only_the_tags_that_it_added(caption, photo):
    write_tags([photo], {"XMP-dc:Subject": ["grass"]})
    caption()
    write_tags([f"{photo}.xmp"], {"XMP-xmp:Rating": 3})
    assert "dog" in Sidecar.open(photo).tags
    caption(forbid=["dog", "grass"], refresh=True)
    sidecar = Sidecar.open(photo)
    assert "dog" not in sidecar.tags + sidecar.alt_text.split() and "grass" in sidecar.tags
    assert sidecar.packet.values("xmp:Rating") == ["3"]


def test_a_tag_that_the_user_took_out_does_not_come_back(caption, photo):
    caption()
    (sidecar := Sidecar.open(photo)).remove_tags(["dog"])
    photo.with_name("a.jpg.xmp").write_bytes(sidecar.to_bytes())
    assert caption(prefix="New:", refresh=True).kept == 1 and "dog" not in Sidecar.open(photo).tags


@pytest.mark.parametrize(("description", "existing"), [("", None), ("Mine", "append")])
def test_a_removed_tag_stays_out_when_the_caption_is_renewed(caption, photo, description, existing):
    caption()
    (sidecar := Sidecar.open(photo)).remove_tags(["dog"])
    sidecar.set_caption(description)
    photo.with_name("a.jpg.xmp").write_bytes(sidecar.to_bytes())
    later = {"refresh": True, "forbid": ["dog"]}, {"refresh": True}, {"overwrite": True}
    for options in ({"existing": existing, "prefix": "New:"}, *later):
        assert caption(**options).captioned == 1 and "dog" not in Sidecar.open(photo).tags


@pytest.mark.parametrize("between", ["overwrite", "replace", "rename"])
def test_a_sidecar_that_is_ours_alone_goes_on_following_its_photo(caption, photo, between):
    (photo.parent / "old").mkdir()
    shutil.copy(photo, photo := photo.parent / "old" / "b.jpg")
    write_tags([photo], {"XMP-dc:Description": "Crumb"} if between == "replace" else {"XMP-xmp:Rating": 1})
    caption()
    if between == "rename":
        photo = photo.parent.rename(photo.parent.with_name("new")) / photo.name
    caption(**{"overwrite": {"overwrite": True}, "replace": {"existing": "replace"}, "rename": {}}[between])
    write_tags([photo], {"XMP-xmp:Rating": 2})
    caption()
    assert "dog" in Sidecar.open(photo).caption and Sidecar.open(photo).packet.values("xmp:Rating") == ["2"]
    write_tags([photo], MINE)
    caption()
    assert Sidecar.open(photo).caption == "Biscuit" and "Pets" in Sidecar.open(photo).tags


@pytest.mark.parametrize("is_saved", [False, True], ids=["ours alone", "saved by an application"])
def test_overwriting_keeps_the_photos_own_caption_unless_told_to_replace_it(caption, photo, is_saved):
    write_tags([photo], MINE)
    caption()
    if is_saved:
        write_tags([f"{photo}.xmp"], {"XMP-xmp:Rating": 3})
    for options in ({}, {}, {"min_confidence": 1}):
        caption(overwrite=True, **options)
        assert Sidecar.open(photo).caption == "Biscuit" and not list(photo.parent.glob("*.bak*"))
    caption(overwrite=True, existing="replace")
    assert "dog" in Sidecar.open(photo).caption and "Biscuit" in (photo.parent / "sidecars.jsonl.bak").read_text()
    caption(refresh=True, min_confidence=1)
    assert Sidecar.open(photo).caption == "Biscuit"


def test_overwriting_leaves_the_users_text_where_our_caption_is_too_doubtful(caption, photo):
    photo.with_suffix(".txt").write_text("Mine.")
    assert caption(format="txt", overwrite=True, min_confidence=1).doubtful == 1
    assert photo.with_suffix(".txt").read_text() == "Mine."


def test_a_photo_whose_metadata_cannot_be_carried_over_is_named_and_left_alone(caption, photo):
    photo.with_suffix(".xmp").write_text("<x:xmpmeta")
    summary = caption()
    assert (summary.failed, summary.captioned) == (["a.jpg"], 0) and not photo.with_name("a.jpg.xmp").exists()


def test_nothing_in_an_applications_library_is_read_or_written(caption, photo, calibrated):
    (library := photo.parent / "My.photoslibrary").mkdir()
    shutil.copy(photo, library)
    assert caption().captioned == 1
    for source, output in ((library / "a.jpg", None), (photo, library / "out.csv")):
        with pytest.raises(nes_hf.NesError, match="photoslibrary"):
            nes_hf.caption_photos(source, calibrated, output)
    assert [path.name for path in library.iterdir()] == ["a.jpg"]


def test_one_file_never_gets_two_encodings(caption, photo):
    photo.with_suffix(".txt").write_bytes(before := "café, table".encode("cp1252"))
    assert caption(format="txt", existing="prepend", prefix="Loïc,").failed == ["a.jpg"]
    assert photo.with_suffix(".txt").read_bytes() == before


@pytest.mark.parametrize(
    ("own", "how", "expected"),
    [
        ("ohwx, cat, whiskers,", "prepend", "ohwx, A dog. cat, whiskers,"),
        ("cat, ohwx, whiskers", "prepend", "ohwx, A dog. cat, whiskers"),
        ("ohwx", "prepend", "ohwx, A dog."),
        ("ohwx, cat", "append", "ohwx, cat, A dog."),
        ("ohwxy, cat", "prepend", "ohwx, A dog. ohwxy, cat"),
    ],
)
def test_a_trigger_word_stands_once(own, how, expected):
    assert joined(own, "ohwx, A dog.", how, "ohwx,") == expected == joined(expected, "ohwx, A dog.", how, "ohwx,")
