"""Editing a sidecar: the caption in all its forms, tags, the repair of bare sidecars, and bad files."""

import random
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from photo_readers import read_tags
from PIL import Image

from nes_hf.data.xmp import Packet, Sidecar, read_caption, sidecar_path
from nes_hf.data.xmp.packet import MAX_BYTES, MAX_MARKS, NAMESPACES, RDF
from nes_hf.modeling.errors import NesError

STORED = Path(__file__).parent / "stored" / "v1" / "outputs" / "xmp"
DECLARED = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in (NAMESPACES | {"my": "urn:my/"}).items())
CAPTION_FIELDS = ("dc:description", "tiff:ImageDescription", "exif:UserComment", "acdsee:notes")


def xmp(elements="", attributes=""):
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"><rdf:Description rdf:about="" '
        f"{DECLARED} {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
    )


def alt(name, default=None, **others):
    texts = ({"x-default": default} if default else {}) | others
    items = "".join(f'<rdf:li xml:lang="{language}">{text}</rdf:li>' for language, text in texts.items())
    return f"<{name}><rdf:Alt>{items}</rdf:Alt></{name}>"


def bag(name, *values):
    return f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{value}</rdf:li>' for value in values)}</rdf:Bag></{name}>"


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


def opened(photo, content):
    sidecar_path(photo).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Sidecar.open(photo)


def saved(sidecar):
    return opened(sidecar.photo, sidecar.to_bytes())


QUALIFIED = (
    '<rdf:li xml:lang="x-default" rdf:parseType="Resource"><rdf:value>Mine</rdf:value><my:by>Jo</my:by></rdf:li>'
)
NESTED = '<rdf:li xml:lang="x-default"><rdf:Description rdf:value="Mine" my:by="Jo"/></rdf:li>'
FORMS = {
    **{name: xmp(alt(name, "Mine")) for name in CAPTION_FIELDS},
    "attribute": xmp(attributes='dc:description="Mine"'),
    "plain": xmp("<dc:description><![CDATA[Mine]]></dc:description>"),
    "one language": xmp(alt("dc:description", en="Mine")),
    "twin language": xmp(alt("dc:description", "Mine", en="Mine")),
    "qualified": xmp(f"<dc:description><rdf:Alt>{QUALIFIED}</rdf:Alt></dc:description>"),
    "nested": xmp(f"<dc:description><rdf:Alt>{NESTED}</rdf:Alt></dc:description>"),
    "all fields": xmp("".join(alt(name, "Mine") for name in CAPTION_FIELDS[:3]), 'acdsee:notes="Mine"'),
    "behind a brand": xmp(alt("dc:description", "SONY DSC") + alt("exif:UserComment", "Mine")),
    "other prefix": xmp(alt("dc:description", "Mine")).replace("dc:", "d:").replace(":dc=", ":d="),
    "default namespace": f'<RDF xmlns="{RDF}"><Description {DECLARED} dc:description="Mine"/></RDF>',
    "last NUL": xmp(alt("dc:description", "Mine")) + "\n\0",
    **{code: xmp(alt("dc:description", "Mine")).encode(code) for code in ("utf-8-sig", "utf-16", "utf-32-be")},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_caption_is_one_in_whichever_form_it_stands(photo, form):
    sidecar = opened(photo, FORMS[form])
    assert sidecar.caption == read_caption(photo) == "Mine" and not sidecar.is_bare
    sidecar.set_caption("Ein <Bär> &\r\nmehr")
    sidecar = saved(sidecar)
    assert {text for name in CAPTION_FIELDS for text in sidecar.packet.values(name)} == {"Ein <Bär> &\r\nmehr"}
    assert sidecar.packet.has("dc:description") and (b"Jo" in sidecar.to_bytes()) == (form in ("qualified", "nested"))
    sidecar.set_caption("")
    assert saved(sidecar).caption == "" and b"mehr" not in sidecar.to_bytes()


def test_exiftool_reads_the_new_caption_from_every_form(photo, tmp_path):
    for number, content in enumerate(FORMS.values()):
        (sidecar := opened(photo, content)).set_caption("Ours")
        (tmp_path / f"form{number}.xmp").write_bytes(sidecar.to_bytes())
    found = read_tags(tmp_path.glob("form*.xmp"))
    assert [tags.get("Description") for tags in found] == ["Ours"] * len(FORMS) and "Mine" not in str(found)


def test_a_different_text_in_another_field_or_language_stays(photo):
    sidecar = opened(photo, xmp(alt("dc:description", "Mine", de="Meins") + alt("exif:UserComment", "Lens was wet")))
    sidecar.set_caption("Ours")
    assert saved(sidecar).packet.values("dc:description") == ["Ours", "Meins"]
    sidecar.set_caption("")
    assert [saved(sidecar).packet.values(name) for name in CAPTION_FIELDS] == [["Meins"], [], ["Lens was wet"], []]


@pytest.mark.parametrize("text", ["OLYMPUS DIGITAL CAMERA   ", "SONY DSC", "DCIM\\100MEDIA\\DJI_0042.JPG", "default"])
def test_a_cameras_placeholder_is_no_caption(photo, text):
    sidecar = opened(photo, xmp(alt("dc:description", text) + alt("tiff:ImageDescription", text)))
    assert sidecar.caption == ""
    sidecar.set_caption("Ours")
    assert [saved(sidecar).packet.values(name) for name in CAPTION_FIELDS[:2]] == [["Ours"], ["Ours"]]


@pytest.mark.parametrize(
    "text", ["My first digital camera", "Olympus", "Untitled", "a: 1; b: 2; c: 3; d: 4;", "猫", "?"]
)
def test_a_persons_text_is_no_placeholder(photo, text):
    assert opened(photo, xmp(alt("dc:description", text))).caption == text


@pytest.mark.parametrize(("own", "twin"), [("SONY DSC", ["Ours"]), ("Mine", ["Ours"]), ("Another text", [])])
def test_a_description_in_exif_does_not_outrank_the_new_caption(photo, own, twin):
    (exif := Image.Exif())[270] = own
    Image.new("RGB", (16, 16)).save(photo, exif=exif)
    (sidecar := opened(photo, xmp(alt("dc:description", "Mine")))).set_caption("Ours")
    assert sidecar.packet.values("tiff:ImageDescription") == twin


def test_tags_join_every_list_and_leave_it_again(photo):
    sidecar = opened(photo, xmp(bag("dc:subject", "Rex", "Dog") + bag("digiKam:TagsList", "Pets/Rex", "Dog")))
    assert sidecar.add_tags(["dog", "lawn", "Lawn", "cat / kitten", " "]) == ["lawn", "cat-kitten"]
    packet = saved(sidecar).packet
    assert (
        packet.values("dc:subject") == packet.values("lr:hierarchicalSubject") == ["Rex", "Dog", "lawn", "cat-kitten"]
    )
    assert packet.values("digiKam:TagsList") == ["Pets/Rex", "Dog", "lawn", "cat-kitten"]
    sidecar.remove_tags(["lawn", "cat-kitten"])
    assert saved(sidecar).tags == ["Rex", "Dog"] and b"lawn" not in sidecar.to_bytes()


def test_a_tag_that_the_user_has_filed_is_not_removed(photo):
    sidecar = opened(photo, xmp(bag("dc:subject", "dog") + bag("lr:hierarchicalSubject", "Animals|dog")))
    before = sidecar.to_bytes()
    sidecar.remove_tags(["dog"])
    assert sidecar.add_tags(["dog"]) == [] and sidecar.to_bytes() == before


def test_a_bare_sidecar_is_known_and_filled_in_once(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "xmp")
    assert all(Sidecar.open(path.with_suffix("")).is_bare for path in folder.glob("*.xmp"))
    assert not Sidecar.open(folder / "dog.png").fill_in(Sidecar.new(folder / "dog.png"))
    sidecar, own = Sidecar.open(folder / "embedded.jpg"), Sidecar.new(folder / "embedded.jpg")
    assert sidecar.fill_in(own)
    sidecar = saved(sidecar)
    assert not sidecar.is_bare and not sidecar.fill_in(own)
    assert (sidecar.caption, own.caption) == ("A dog on the grass.", "Rex on the lawn")
    assert sidecar.tags == sidecar.packet.values("lr:hierarchicalSubject") == ["dog", "grass", "Rex"]
    found = [sidecar.packet.values(name) for name in ("xmp:Rating", "photoshop:City", "dc:creator")]
    assert found == [["5"], ["Leeds"], ["Ann"]]


def test_a_new_sidecar_is_never_bare(photo):
    sidecar = opened(photo, " \n")
    sidecar.set_caption("Ours")
    sidecar.set_alt_text("Ours too")
    sidecar.add_tags(["dog"])
    assert not saved(sidecar).is_bare and saved(sidecar).alt_text == "Ours too"


def test_filling_in_changes_no_value_and_adds_no_rival_caption(photo):
    theirs = alt("dc:description", "Theirs") + alt("tiff:ImageDescription", "Theirs") + alt("exif:UserComment", "Note")
    other = opened(photo, xmp(theirs + bag("lr:hierarchicalSubject", "Pets|Rex"), 'xmp:Rating="5" xmp:Label="Red"'))
    sidecar = opened(photo, xmp(alt("dc:description", "Mine") + bag("dc:subject", "dog"), 'xmp:Rating="2"'))
    assert sidecar.fill_in(other)
    packet = saved(sidecar).packet
    assert [packet.values(name) for name in CAPTION_FIELDS] == [["Mine"], [], ["Note"], []]
    assert (packet.values("xmp:Rating"), packet.values("xmp:Label")) == (["2"], ["Red"])
    assert packet.values("lr:hierarchicalSubject") == ["Pets|Rex", "dog"]


ENTITIES = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10}">' for level in range(1, 10))
BAD_FILES = {
    "DOCTYPE": lambda: f'<!DOCTYPE x [<!ENTITY e0 "ha">{ENTITIES}]>' + xmp(alt("dc:description", "&e9;")),
    "64 levels": lambda: xmp("<my:a>" * 5000 + "</my:a>" * 5000),
    "tags and attributes": lambda: xmp("<my:a/>" * MAX_MARKS),
    "32 MB": lambda: xmp(" " * MAX_BYTES),
    "no rdf:RDF": lambda: "<html/>",
    "unclosed token": lambda: "<x:xmpmeta",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_sidecar_is_refused_with_its_cause(photo, cause):
    with pytest.raises(NesError, match=f"a.jpg.xmp.*{cause}"):
        opened(photo, BAD_FILES[cause]())
    sidecar_path(photo).rename(photo.with_suffix(".xmp"))
    with pytest.raises(NesError, match=f"a.xmp.*{cause}"):
        Sidecar.open(photo)


def random_sidecar(rng):
    def text():
        return "t" + "".join(
            rng.choices(["a", "ß", "猫", "🐕", " ", "&amp;", "&lt;", "&quot;", "'", "&#10;", "&#13;", "&#9;"], k=6)
        )

    def foreign(name, depth=0):
        kind = rng.randrange(4 if depth < 2 else 3)
        if kind == 3:
            return f'<{name} rdf:parseType="Resource">{foreign("dc:description", depth + 1)}<!-- kept --></{name}>'
        return [f"<{name}>{text()}</{name}>", alt(name, text(), fr=text()), bag(name, text(), text())][kind]

    caption = "Mine" + text()
    elements = [foreign(f"my:element{number}") for number in range(rng.randrange(5))]
    for name in rng.sample(CAPTION_FIELDS, rng.randrange(5)):
        elements.append(alt(name, caption, **rng.choice([{}, {"en": caption}, {"de": "Meins"}])))
    for name in rng.sample(["dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"], rng.randrange(4)):
        elements.append(bag(name, "Rex", "Ferien"))
    elements += ['</rdf:Description><rdf:Description rdf:about="" ' + DECLARED + ">"] * rng.randrange(3)
    rng.shuffle(elements)
    content = xmp("\n".join(elements), " ".join(f'my:attribute{number}="{text()}"' for number in range(3)))
    content = content.replace("rdf:", "r:").replace(":rdf=", ":r=") if rng.random() < 0.3 else content
    return content.encode(rng.choice(["utf-8", "utf-16"]))


def foreign_properties(content):
    """Every property but ours, as a parser that shares no code with the editor's reads it."""

    def tree(element):
        return element.tag, element.attrib, element.text or "", [tree(child) for child in element]

    subjects = ElementTree.fromstring(content).find(f"{{{RDF}}}RDF")
    return [(subject.attrib, [tree(child) for child in subject if "urn:my/" in child.tag]) for subject in subjects]


@pytest.mark.parametrize("seed", range(60))
def test_an_edit_changes_only_our_fields(photo, seed):
    rng = random.Random(seed)
    sidecar = opened(photo, content := random_sidecar(rng))
    names, tags, added = set(sidecar.packet.names()), sidecar.tags, []
    for step in range(6):
        text = f"Ours {step} " + "".join(rng.choices("aé猫<>&\"'\n\r\t]", k=5)) + "."
        match rng.randrange(4):
            case 0:
                sidecar.set_caption(text)
                agreed = {found for name in CAPTION_FIELDS for found in saved(sidecar).packet.values(name)}
                assert agreed - {"Meins"} == {text} == {sidecar.caption}
            case 1:
                sidecar.set_alt_text(text)
                assert saved(sidecar).alt_text == text
            case 2:
                added += sidecar.add_tags(rng.sample(["rex", "dog", "lawn", "a|b"], 2))
            case 3:
                sidecar.remove_tags(added)
                added = []
        sidecar = saved(sidecar)
        result = sidecar.to_bytes()
        assert foreign_properties(result) == foreign_properties(content) and sidecar.tags == tags + added
        for kept in ("Meins", "<!-- kept -->"):
            assert result.decode().count(kept) == Packet(content).to_bytes().decode().count(kept)
    ours = {"dc:description", "Iptc4xmpCore:AltTextAccessibility", "dc:subject", "lr:hierarchicalSubject"}
    assert names <= set(sidecar.packet.names()) <= names | ours
