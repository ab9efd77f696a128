"""The demo and the report, in a browser. The tiny model sees a dog in the first photo and a cat in the fourth."""

import base64
import io
import json
import socket
import threading

import pytest
import tiny
from PIL import Image
from playwright.sync_api import expect

import nes_hf
from nes_hf.demo import CSS, build_demo, description_html
from nes_hf.demo.typed_words import typed_names, typed_words
from nes_hf.modeling.judge import Description
from nes_hf.modeling.objects import OBJECT_NAMES

DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, content] of Object.entries(files))
        dataTransfer.items.add(new File([Uint8Array.from(atob(content), letter => letter.charCodeAt(0))], name));
    document.querySelector(".pixi-target").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
expect.set_options(timeout=20_000)


def test_text_stays_text():
    assert "<i>" not in description_html(Description("<i>", ["<i>"], [], {"<i>": 0.5}, ["<i>"], 0.5, {"<i>": 0.5}))


def test_a_caption_is_shown_as_no_likelier_than_its_nouns():
    html = description_html(Description("A dog in a hat.", confidence=0.99, noun_confidence={"dog": 1, "hat": 0.3}))
    assert "Doubtful:</b> 30% likely to be right" in html and "99%" not in html


@pytest.mark.parametrize(
    "typed",
    ["cat, hot dog", "cat;hot dog", "cat hot dog", "cat and hot dog", "cat\nhot dog,", 'cat "hot dog"', "cat、hot dog"],
)
def test_words_may_be_separated_as_people_type_them(typed):
    assert sorted(typed_words(typed, OBJECT_NAMES)) == ["cat", "hot dog"]


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        *(
            (typed, [("beagle", ""), ("pug", "")])
            for typed in ("beagle, pug", "beagle; pug", "beagle and pug", "beagle pug")
        ),
        ("beagle, pug\ntabby, cat", [("beagle", ""), ("pug", ""), ("tabby", "cat")]),
        ("Boston terrier, Shih Tzu, Rex", [("Boston terrier", ""), ("Shih Tzu", ""), ("Rex", "")]),
        ("dog, cat", [("dog", ""), ("cat", "")]),
    ],
)
def test_names_may_be_separated_as_people_type_them(model, typed, names):
    assert [name[:2] for name in typed_names(typed, model.memory)] == names


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as server:
        status, _, message = cli("demo", "--port", server.getsockname()[1])
    assert status == 2 and "--port" in message


@pytest.fixture(scope="module")
def captioner(calibrated, tmp_path_factory):
    return nes_hf.load_captioner(
        calibrated, settings={"detector": tiny.write_detr(tmp_path_factory.mktemp("detr"), "dog")}
    )


@pytest.fixture(scope="module")
def page(browser, captioner):
    demo = build_demo(captioner)
    _, address, _ = demo.launch(server_name="127.0.0.1", css=CSS, ssr_mode=False, prevent_thread_lock=True, quiet=True)
    page = browser.new_page()
    page.route(lambda url: not url.startswith((address, "blob:", "data:")), lambda route: route.abort())
    page.goto(address)
    expect(page.locator(".said")).to_be_visible()  # of the example
    yield page
    page.close()
    demo.close()


def drop(page, files):
    page.evaluate(DROP, {name: base64.b64encode(content).decode() for name, content in files.items()})


def show(page, photo, word):
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(page.locator(".said")).to_have_count(0)
    drop(page, {photo.name: photo.read_bytes()})
    expect(page.locator(".said")).to_contain_text(word)


def test_nothing_stale_stays_beside_a_photo(page, photos, captioner, monkeypatch):
    for name in ("damaged.png", "notes.txt"):
        show(page, photos[0], "dog")
        drop(page, {name: photos[0].read_bytes()[:60] if name == "damaged.png" else b"Words."})
        expect(page.get_by_role("alert").filter(has_text=name)).to_be_visible()
        expect(page.locator(".said")).to_have_count(0)

    started, go_on, describe = threading.Event(), threading.Semaphore(0), captioner.describe_prepared

    def slowly(*arguments, **options):
        started.set()
        assert go_on.acquire(timeout=60)
        return describe(*arguments, **options)

    monkeypatch.setattr(captioner, "describe_prepared", slowly)
    drop(page, {"first.png": photos[0].read_bytes()})
    while not started.is_set():
        page.wait_for_timeout(50)
    started.clear()
    drop(page, {"second.png": photos[3].read_bytes(), "marker.txt": b"Words."})
    expect(page.get_by_role("alert").filter(has_text="marker.txt")).to_be_visible()
    go_on.release()
    while not started.is_set():
        page.wait_for_timeout(50)
    page.wait_for_timeout(500)
    assert page.locator(".said").count() == 0
    go_on.release()
    expect(page.locator(".said")).to_contain_text("cat")


def test_the_caption_comes_in_the_chosen_language_above_the_english(page, photos, monkeypatch):
    def choose(name):
        page.get_by_label("Language", exact=True).click()
        page.get_by_role("option", name=name, exact=True).click()

    monkeypatch.setattr("nes_hf.writers.translating.Translator", tiny.MarkingTranslator)
    show(page, photos[0], "dog")
    english = page.locator(".said").inner_text()
    choose("German")
    expect(page.locator(".said")).to_have_text([f"de {english}", english])
    choose("English")
    expect(page.locator(".said")).to_have_text([english])


def test_words_names_and_verifying(page, photos):
    show(page, photos[0], "dog")
    expect(page.locator(".said [class]").first).to_have_text("dog")
    expect(page.get_by_text("likely to be right")).to_be_visible()
    page.get_by_label("Verify with a detector").check()
    expect(page.get_by_text("the detector's score")).to_be_visible()
    page.get_by_label("Verify with a detector").uncheck()
    for required, forbidden, shown in (("street", "grass", ".said"), ("grass", "grass", ".problem")):
        page.get_by_label("Require").fill(required)
        page.get_by_label("Forbid").fill(forbidden)
        page.get_by_role("button", name="Caption", exact=True).click()
        expect(page.locator(shown)).to_contain_text(required)
    expect(page.locator(".said")).to_have_count(0)
    for label in ("Require", "Forbid"):
        page.get_by_label(label).fill("")
    page.get_by_label("Names to teach").fill("Rex,bus,dog")
    page.get_by_role("button", name="Caption", exact=True).click()
    expect(page.locator(".account")).to_contain_text("Rex")
    page.get_by_label("Names to teach").fill("")


def test_uploading_several_photos_and_painting(page, photos):
    show(page, photos[0], "dog")
    Image.open(photos[3]).save(tiff := io.BytesIO(), "TIFF")
    files = {"=cat.tiff": tiff.getvalue(), "dog.png": photos[0].read_bytes()}
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload", exact=True).click()
    chooser.value.set_files([{"name": name, "mimeType": "image/*", "buffer": data} for name, data in files.items()])
    expect(page.locator(".said")).to_contain_text("cat")
    with page.expect_download() as download:
        page.get_by_text("Download the captions").click()
    _, cat, dog = download.value.path().read_text().splitlines()
    assert "cat" in cat.split(",")[1] and "dog" in dog.split(",")[1] and not cat.startswith("=")

    page.get_by_role("button", name="Brush", exact=True).click()
    box = page.locator(".pixi-target canvas").bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.5 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.52 * box["width"], box["y"] + 0.5 * box["height"], steps=3)
    page.mouse.up()
    page.get_by_role("button", name="Caption", exact=True).click()
    expect(page.get_by_text("Before painting")).to_be_visible()
    page.get_by_role("button", name="Undo", exact=True).click()
    expect(page.get_by_text("Before painting")).to_have_count(0)
    expect(page.locator(".said")).to_contain_text("cat")


def test_undo_keeps_the_photo_that_the_caption_is_of(page, photos):
    def middle():
        page.wait_for_timeout(700)
        shot = Image.open(io.BytesIO(page.locator(".pixi-target canvas").screenshot())).convert("RGB")
        return shot.getpixel((shot.width // 2, shot.height // 2))

    show(page, photos[0], "dog")
    dog = middle()
    drop(page, {"cat.png": photos[3].read_bytes()})
    expect(page.locator(".said")).to_contain_text("cat")
    cat = middle()
    for _ in range(2):
        page.get_by_role("button", name="Undo").click()  # of which there is only one
    expect(page.locator(".said")).to_contain_text("cat")
    assert middle() == cat != dog


def test_many_photos_show_progress_and_fit_a_phone(page, photos, captioner, monkeypatch):
    go_on, describe = threading.Event(), captioner.describe_prepared

    def slowly(prepared, **options):
        assert len(prepared) != 2 or go_on.wait(60)  # the last batch
        return describe(prepared, **options)

    monkeypatch.setattr(captioner, "describe_prepared", slowly)
    page.set_viewport_size({"width": 360, "height": 700})
    drop(page, {photo.name: photo.read_bytes() for photo in photos[:6]})
    expect(page.get_by_role("status").filter(has_text="Captioned 4 of 6")).to_be_visible()
    go_on.set()
    expect(page.locator(".photos figcaption")).to_have_count(6)
    boxes = [figure.bounding_box() for figure in page.locator(".photos figure").all()]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 360 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 720})


def test_a_correction_reaches_the_photos_of_the_same_thing_and_can_be_searched_for(page, world):
    images = [world / "images" / f"{number}.png" for number in (4, 1, 7, 13)]  # a cat, a dog, a horse and that dog
    drop(page, {photo.name: photo.read_bytes() for photo in images})
    captions = page.locator(".photos figcaption")
    expect(captions).to_contain_text(["cat", "dog", "horse", "dog"])
    before = captions.all_inner_texts()
    page.get_by_label("Photo to correct").click()
    page.get_by_role("option", name="2. 1.png").click()
    expect(page.get_by_label("Its caption")).to_have_value(before[1].splitlines()[0])
    page.get_by_label("Its caption").fill("Biscuit on the grass.")
    page.get_by_role("button", name="Correct", exact=True).click()
    expect(page.locator(".note")).to_contain_text("1.png shows Biscuit")
    expect(captions).to_contain_text(["cat", "Your caption", "horse", "Biscuit"])
    assert captions.all_inner_texts()[::2] == before[::2]

    for query, first in (("horse", "3. 7.png"), ("biscuit", "2. 1.png"), ("", "1. 4.png")):
        page.get_by_label("Search these photos").fill(query)
        page.get_by_role("button", name="Search", exact=True).click()
        expect(captions.first).to_contain_text(first)

    show(page, images[3], "dog")  # clearing the page forgets the correction


def test_the_report_sorts_by_any_system_and_fits_a_phone(browser, cli, world, tmp_path):
    for name, bad in (("first", 1), ("second", 2)):
        rows = [{"image_id": n, "caption": "A zebra and a kite." if n == bad else "The grass."} for n in range(1, 37)]
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    systems = ["--predictions", tmp_path / "first.json", tmp_path / "second.json"]
    cli("evaluate", *systems, "--references", world / "captions.json", "--report", tmp_path / "report.html")
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.set_content((tmp_path / "report.html").read_text())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for name, worst in (("first", "1.png"), ("second", "2.png")):
        page.get_by_label(name).check()
        assert min(page.locator("figcaption").all(), key=lambda label: label.bounding_box()["y"]).inner_text() == worst
