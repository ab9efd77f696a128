import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from nes_hf.demo import CSS, build_demo, description_html
from nes_hf.modeling.description import Description

CAT = Path(__file__).parent.parent / "docs" / "images" / "cat.jpg"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def test_text_stays_text():
    assert "<b>" not in description_html(Description("<b>", ["<b>"], [], {"<b>": 0.5}, ["<b>"], 0.5, {"<b>": 0.5}))


def use_demo(page, address):
    """Drop the photo, paint it black, and return the first caption and what was retrieved for it."""
    page.route(lambda url: not url.startswith((address, "blob:", "data:")), lambda route: route.abort())
    page.goto(address)
    page.locator(".pixi-target canvas").wait_for(state="attached")
    page.locator("input[type=file]").first.set_input_files(CAT)
    expect(page.locator(".said")).to_contain_text("cat", timeout=90_000)
    before = page.locator(".said").inner_text(), page.locator(".account ol").inner_text()
    page.get_by_role("button", name="Brush", exact=True).click()
    box = page.locator(".pixi-target canvas").bounding_box()
    for row in range(3, 9):
        page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + row / 11 * box["height"])
        page.mouse.down()
        page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + row / 11 * box["height"], steps=3)
        page.mouse.up()
    page.get_by_role("button", name="Caption", exact=True).click()
    expect(page.get_by_text("Before painting")).to_be_visible(timeout=90_000)
    return before


def test_the_page_in_a_browser(starter):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on the PATH")
    demo = build_demo(starter)
    _, address, _ = demo.launch(server_name="127.0.0.1", css=CSS, ssr_mode=False, prevent_thread_lock=True, quiet=True)
    try:
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=browser, args=QUIET).new_page()
            caption, retrieved = use_demo(page, address)
            assert caption in page.locator(".account").inner_text()
            assert retrieved != page.locator(".account ol").inner_text()
            assert page.locator(".account li").count() == 9
    finally:
        demo.close()
