"""What those who caption folders ask for: training sets, photo libraries and alt text."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import nes_hf
from nes_hf.data.inputs import is_excluded
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.photos import load_photo

ROOT = Path(__file__).parent.parent
DARKTABLE = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="two&#xA;lines"
 xmlns:d="http://purl.org/dc/elements/1.1/" xmlns:digiKam="http://www.digikam.org/ns/1.0/" ATTRIBUTE>
<d:subject><rdf:Bag><rdf:li>Ferien</rdf:li></rdf:Bag></d:subject><!-- a note -->
<digiKam:TagsList><rdf:Seq><rdf:li>Jahr/Ferien</rdf:li></rdf:Seq></digiKam:TagsList>ELEMENT
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
LANGUAGES = '<rdf:li xml:lang="x-default">Mine &amp; yours</rdf:li><rdf:li xml:lang="de">Meins</rdf:li>'


@pytest.fixture
def folder(tmp_path, photos):
    (tmp_path / "photos").mkdir()
    for name, number in (("dog.png", 0), ("cat.png", 3)):
        shutil.copy(photos[number], tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def caption(folder, calibrated):
    return lambda **options: nes_hf.caption_photos(folder, calibrated, **options)


def exif(path):
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not on the PATH")
    command = ["exiftool", "-json", "-validate", "-warning", "-all", path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]


@pytest.mark.parametrize("existing", ["skip", "append", "prepend", "replace"])
def test_an_existing_caption_is_joined_once_or_kept_aside(caption, folder, existing):
    (folder / "dog.caption").write_bytes(b"\xef\xbb\xbf1dog, caf\xe9\r\n")
    options = {"format": "txt", "extension": "caption", "existing": existing, "prefix": "ohwx,", "suffix": ", film"}
    caption(**options)
    assert caption(**options).already_done == 2
    for hidden in folder.glob(".sidecars*"):
        hidden.unlink()
    caption(**options)
    ours = (folder / "cat.caption").read_bytes().replace(b"cat", b"dog").strip()
    assert re.fullmatch(rb"ohwx, \w.*\., film", ours)
    text = (folder / "dog.caption").read_bytes()
    shape = {"skip": rb"...1dog, caf.\r\n", "append": rb"...1dog, caf., ohwx, [^,]*, film\r\n"}
    shape |= {"prepend": rb"...ohwx, [^,]*, film, 1dog, caf.\r\n", "replace": rb"ohwx, [^,]*, film\n"}
    assert re.fullmatch(shape[existing], text)
    assert [b"1dog" in path.read_bytes() for path in folder.glob("*.bak*")] == [True] * (existing == "replace")


def test_replacing_follows_the_latest_options(caption, folder):
    for prefix in ("one", "two", "one"):
        assert caption(format="txt", existing="replace", prefix=prefix).captioned == 2
        assert (folder / "dog.txt").read_text().startswith(prefix)
    assert not list(folder.glob("*.bak*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "txt", "extension": ".PNG"}, "cannot end"),
        ({"format": "txt", "extension": "/../x"}, "cannot end"),
        ({"existing": "append"}, "is for --format txt"),
        ({"format": "txt", "existing": "append", "overwrite": True}, "contradict"),
        ({"prefix": "two\nlines"}, "one line"),
        ({"min_confidence": 70}, "between 0 and 1"),
        ({"exclude": "*.png"}, "but for excluded"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(caption, folder, options, message):
    with pytest.raises(nes_hf.NesError, match=message):
        caption(**options)
    assert len(list(folder.iterdir())) == 2


def test_exclusion_is_by_file_or_folder():
    patterns = ["*_mask.*", "drafts/", "**/2019/raw"]
    names = ["a/B_MASK.png", "x/drafts/a.png", "2019/raw/a.png", "raw/a.png", "drafts.png"]
    assert [is_excluded(name, patterns) for name in names] == [True, True, True, False, False]


@pytest.mark.parametrize("form", ["ATTRIBUTE", "ELEMENT"])
def test_xmp_keeps_all_that_a_sidecar_held(caption, folder, form):
    forms = {
        "ATTRIBUTE": 'd:description="Mine &amp; yours"',
        "ELEMENT": f"<d:description><rdf:Alt>{LANGUAGES}</rdf:Alt></d:description>",
    }
    sidecar, photo = folder / "dog.png.xmp", (folder / "dog.png").read_bytes()
    sidecar.write_text(re.sub("ATTRIBUTE|ELEMENT", lambda found: forms[form] * (found[0] == form), DARKTABLE))
    caption(format="xmp", prefix="<Café>")
    kept, new = exif(sidecar), exif(folder / "cat.png.xmp")
    assert (kept["Description"], kept["Rating"], kept["Label"]) == ("Mine & yours", 4, "two\nlines")
    assert kept["Subject"][:2] == kept["HierarchicalSubject"][:2] == ["Ferien", "dog"]
    assert kept["TagsList"][:2] == ["Jahr/Ferien", "dog"] and "a note" in sidecar.read_text()
    assert new["Description"] == new["AltTextAccessibility"] and new["Description"].startswith("<Café> ")
    assert new["Validate"] == "OK" and "cat" in new["Subject"] and "TagsList" not in new
    caption(format="xmp", existing="replace")
    replaced = exif(sidecar)
    assert "dog" in replaced["Description"] and replaced["Subject"] == kept["Subject"]
    assert replaced.get("Description-de") == ("Meins" if form == "ELEMENT" else None)
    assert "Mine & yours" in (folder / "sidecars.jsonl.bak").read_text() and (folder / "dog.png").read_bytes() == photo


def test_a_damaged_sidecar_costs_only_its_photo(caption, folder):
    (folder / "dog.png.xmp").write_text("<x:xmpmeta")
    summary = caption(format="xmp")
    assert (summary.failed, summary.captioned) == (["dog.png"], 1) and (
        folder / "dog.png.xmp"
    ).read_text() == "<x:xmpmeta"


def test_doubtful_photos_get_no_sidecar_and_are_listed(cli, calibrated, folder):
    Image.new("RGB", (40, 40), "white").save(folder / "blank.png")
    (folder / "doubtful.csv").write_text("My own list")
    command = ["caption", folder, "--model", calibrated, "--min-confidence", 0.05]
    messages = cli(*command, "--format", "txt")[2]
    assert "2 captioned, 0 already done, 1 doubtful, 0 skipped" in messages and "doubtful.csv." in messages
    assert (
        "blank.png,A blank image.,0.0" in (folder / "doubtful.csv").read_text() and not (folder / "blank.txt").exists()
    )
    assert "3 already done" in cli(*command, "--format", "txt")[2]
    assert [path.read_text() for path in folder.glob("*.bak*")] == ["My own list"]
    assert [json.loads(line)["review"] for line in cli(*command)[1].splitlines()] == [True, False, False]
    cli(*command[:-2], "--format", "txt")
    assert (folder / "blank.txt").exists() and not (folder / "doubtful.csv").exists()


def test_a_cut_caption_is_marked_and_warned_of(cli, calibrated, folder):
    messages = cli("caption", folder, "--model", calibrated, "--max-new-tokens", 2, "--output", folder / "out.csv")[2]
    header, row, _ = (folder / "out.csv").read_text().splitlines()
    assert "cut 2 captions" in messages and header.endswith("confidence,truncated") and row.endswith("0.0,true")


def test_tags_and_opening_words(calibrated, photos):
    model = nes_hf.load_model(calibrated)
    (described,) = model.caption(photos[0], tags=1, prompt="the dog")
    assert described.tags == ["dog"] and described.caption.startswith("the dog ") and described.caption.endswith(".")
    assert "dog" not in model.caption(photos[0], tags=5, forbid="dog")[0].tags


def test_lengths_are_whole_sentences():
    assert ENGLISH.whole_sentences("Dr. A. Lee has 1.5 dogs. One is") == "Dr. A. Lee has 1.5 dogs."


def test_a_white_drawing_on_transparency_is_seen():
    for ink, backdrop in (("white", 0), ("black", 255)):
        ImageDraw.Draw(drawing := Image.new("RGBA", (40, 40))).ellipse((5, 5, 35, 35), outline=ink)
        assert load_photo(drawing).getpixel((20, 20)) == (backdrop,) * 3


def test_raw_and_jpeg_xl_are_read_or_named(caption, folder, monkeypatch, caplog):
    import imagecodecs
    import tifffile

    pixels = np.asarray(Image.open(folder / "dog.png"))
    (folder / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, lossless=True))
    with tifffile.TiffWriter(folder / "b.DNG") as file:  # a preview, turned, and then the sensor's data
        version = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, 6), (271, "s", 0, "Maker"), (272, "s", 0, "Model")]
        file.write(np.rot90(pixels), subfiletype=1, subifds=1, extratags=version, metadata=None)
        pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        file.write(np.zeros((64, 64), np.uint16), photometric="cfa", subfiletype=0, extratags=pattern, metadata=None)
    for name in ("a.jxl", "b.DNG"):
        assert np.array_equal(load_photo(folder / name), pixels)
    assert caption().captioned == 4
    monkeypatch.setattr("nes_hf.data.inputs.UNREAD_ENDINGS", (".jxl", ".dng"))
    assert caption().captioned == 2 and "2 files are left out" in caplog.text


def test_the_manuals_recipes(cli, calibrated, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    recipes = (ROOT / "docs" / "captioning.md").read_text().partition("## Recipes")[2].partition("\n## ")[0]
    for command in re.findall(r"^nes-hf (.*)", recipes, re.MULTILINE):
        status, _, messages = cli(*shlex.split(command), "--model", calibrated)
        assert status == 0, messages
    assert (folder / "dog.txt").read_text().startswith("ohwx") and "dog" in exif(folder / "dog.png.xmp")["Subject"]
    assert "review" in Path("alt-text.csv").read_text()
