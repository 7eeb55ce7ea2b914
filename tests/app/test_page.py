"""The page in a real Chromium. With JAXDIGITS_NEED_BROWSER set, a missing browser fails instead of skipping."""

import os
import re
import shutil
import subprocess
import sys
from copy import replace

import pytest
from drawings import STROKES, photographed, row
from playwright.sync_api import Error, expect, sync_playwright

import jaxdigits as jd

pytestmark = pytest.mark.xdist_group("page")  # one server and one browser
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error as error:
            give_up = pytest.fail if os.environ.get("JAXDIGITS_NEED_BROWSER") else pytest.skip
            give_up(f"No Chromium. Put one on PATH, or run `playwright install chromium`. {error.message[:200]}")
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def address(browser):
    command = [sys.executable, "-m", "jaxdigits", "app", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"XLA_FLAGS": ""}) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture
def visit(browser, address):
    """Open the page. No script may fail, and nothing may be loaded from elsewhere."""
    pages, faults = [], []

    def open_page(**options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: address in request.url or faults.append(request.url))
        page.goto(address)
        expect(page.locator("#answer")).to_have_text("Nothing drawn yet")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


def lines(page, digit, place=0):
    page.locator("#canvas").scroll_into_view_if_needed()
    box = page.locator("#canvas").bounding_box()
    size = 0.55 * box["height"]
    return [
        [(box["x"] + 30 + size * (x + place), box["y"] + 40 + size * y) for x, y in line] for line in STROKES[digit]
    ]


def draw(page, digit, place=0):
    for first, *rest in lines(page, digit, place):
        page.mouse.move(*first)
        page.mouse.down()
        for point in rest:
            page.mouse.move(*point)
        page.mouse.up()


def test_draw_undo_clear_and_look_inside(visit):
    page = visit()
    answer = page.locator("#answer")
    draw(page, "2")
    expect(answer).to_have_text("2")
    assert (page.locator("#top li").count(), page.locator("#bars progress").count()) == (3, 10)
    draw(page, "7", 1)
    expect(answer).to_have_text("27")
    page.locator("#digits button").nth(1).click()
    expect(page.locator("#label")).to_have_text("7")
    expect(page.locator("#gradients tr").first).to_contain_text("conv1 kernel")
    page.keyboard.press("c")
    expect(answer).to_have_text("Nothing drawn yet")
    for expected in ("27", "2"):
        page.locator("#undo").click()
        expect(answer).to_have_text(expected)
    page.locator("#clear").click()
    expect(page.locator("#inside-views")).to_be_hidden()


def test_draw_by_keyboard(visit):
    page = visit()
    page.locator("#canvas").focus()
    for key in ["Space", *["ArrowRight"] * 7, *["ArrowDown", "ArrowDown", "ArrowLeft"] * 5, "Space"]:
        page.keyboard.press(key)
    expect(page.locator("#answer")).to_have_text("7")


def test_draw_by_finger_on_a_scrolled_phone(visit):
    page = visit(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True, device_scale_factor=3)
    page.evaluate("scrollTo(0, 90)")
    touch = page.context.new_cdp_session(page)
    for line in lines(page, "5"):
        for index, (x, y) in enumerate(line):
            kind = "touchMove" if index else "touchStart"
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator("#answer")).to_have_text("5")
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [90, 360]


def test_choose_drop_and_paste_photos_and_bad_ones(visit, tmp_path):
    page = visit()
    for text in ("45", "27", "52"):
        photographed(row(text)).save(tmp_path / f"{text}.jpg")
    page.locator("#photo-file").set_input_files(tmp_path / "45.jpg")
    expect(page.locator("#answer")).to_have_text("45")
    for text, event in [("27", "DragEvent('drop', {dataTransfer"), ("52", "ClipboardEvent('paste', {clipboardData")]:
        script = f"""bytes => {{
            const files = new DataTransfer();
            files.items.add(new File([new Uint8Array(bytes)], 'a.jpg'));
            document.dispatchEvent(new {event}: files}}));
        }}"""
        page.evaluate(script, list((tmp_path / f"{text}.jpg").read_bytes()))
        expect(page.locator("#answer")).to_have_text(text)
    (tmp_path / "bad.png").write_text("text")
    for field, cause in [("#photo-file", "not a picture"), ("#model-file", "of another kind")]:
        page.locator(field).set_input_files(tmp_path / "bad.png")
        expect(page.locator("#error")).to_contain_text(cause)
    expect(page.locator("#top li")).to_have_count(0)


def test_a_loaded_model_answers_and_its_names_stay_text(visit, trained, tmp_path):
    jd.save(replace(trained, class_names=tuple(f"<i>{digit}</i>" for digit in range(10))), tmp_path / "m")
    page = visit()
    file = {"name": "<i>mine", "mimeType": "application/octet-stream", "buffer": (tmp_path / "m").read_bytes()}
    page.locator("#model-file").set_input_files(file)
    expect(page.locator("#model option:checked")).to_have_text("<i>mine")
    draw(page, "2")
    expect(page.locator("#answer")).to_have_text("<i>2</i>")
    assert page.locator("i").count() == 0


def test_train_reload_stop_draw_and_download(visit):
    page = visit()
    page.get_by_label("Epochs").fill("500")
    page.get_by_label("Recipe").select_option("mlp")
    page.locator("#start").click()
    expect(page.locator("#loss polyline")).to_have_count(2)
    page.reload()
    expect(page.locator("#status")).to_contain_text("Step")
    draw(page, "7")
    expect(page.locator("#answer")).to_have_text("7")
    page.locator("#stop").click()
    expect(page.locator("#status")).to_contain_text(re.compile(r"Stopped.* 9\d\.\d\d% on the test"))
    expect(page.locator("#model option:checked")).to_have_text("mlp, run 1")
    expect(page.locator("#maps")).to_contain_text("Filters of dense1")
    with page.expect_download() as download:
        page.locator("#download").click()
    assert jd.load(download.value.path()).training["recipe"]["epochs"] == 500
