"""How long a user waits: for `infer.py`, and from lifting the pen to the answer in Chromium."""

import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, print_machine, run_python, spread
from handwriting import PHOTO, papers
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import Page, sync_playwright

import jaxdigits as jd

WATCH = """() => {
  window.waits = [];
  addEventListener("pointerup", (event) => (window.lifted = event.timeStamp), true);
  const note = () => window.lifted && (waits.push(performance.now() - lifted), (window.lifted = 0));
  new MutationObserver(note).observe(document.getElementById("answer"), { childList: true });
}"""


def write_zeros(page: Page, name: str, digits: int, repeats: int = 20) -> None:
    box, waits = page.locator("#canvas").bounding_box(), []
    for _ in range(repeats):
        page.keyboard.press("c")
        for place in range(digits):
            page.evaluate("waits = []")
            for angle in np.linspace(0, 2 * math.pi, 16):
                page.mouse.move(
                    box["x"] + 70 + 110 * place + 38 * math.sin(angle), box["y"] + 140 - 70 * math.cos(angle)
                )
                if not angle:
                    page.mouse.down()
            page.mouse.up()
            page.wait_for_function("() => waits.length")
        waits.append(page.evaluate("waits[0]"))
        assert page.locator("#answer").text_content() == "0" * digits
    print(f"pen to answer, {name}: {spread(waits, digits=0)} ms", flush=True)


def pen() -> None:
    command = [sys.executable, "-m", "jaxdigits", "app", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server, sync_playwright() as driver:
        try:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(server.stdout.readline().strip(), wait_until="networkidle")
            page.evaluate(WATCH)
            write_zeros(page, "one digit", 1)
            write_zeros(page, "five digits", 5, 8)
            page.get_by_label("Recipe").select_option("mnist-best")
            page.locator("#start").click()
            page.locator("#status", has_text="Step ").wait_for()
            page.locator("#canvas").scroll_into_view_if_needed()
            write_zeros(page, "one digit while training", 1)
        finally:
            server.terminate()


def photo(folder: Path) -> None:
    paper = papers(PHOTO, np.random.default_rng(0), 1)[0]
    ImageDraw.Draw(paper).line([(900, 700), (1100, 700), (980, 1000)], "navy", 14)
    paper.save(path := folder / "photo.jpg", quality=90)
    seconds = {"empty": [], "filled": []}
    for attempt in range(7):
        for times in seconds.values():
            run = run_python("infer.py", "--json", path, JAXDIGITS_CACHE=str(folder / str(attempt)))
            assert run.output["label"] == "7"
            times.append(run.seconds)
    for cache, times in seconds.items():
        print(f"infer.py on one 12-megapixel photo, {cache} cache: {spread(times)} s", flush=True)


def small_files(folder: Path) -> None:
    """Dark on light at twice the size, so that each takes the whole ink path."""
    images = jd.load_data("mnist").train.images[..., 0]
    for count in (5_000, 50_000):
        (files := folder / f"files-{count}").mkdir()
        for index, image in enumerate(images[:count]):
            ImageOps.invert(Image.fromarray(image)).resize((56, 56)).save(files / f"{index}.png")
        run = run_python("infer.py", files, "--out", folder / "answers.csv", parse=lambda _: None)
        print(f"infer.py on {count:,} files: {count / run.seconds:,.0f} a second, {run.megabytes:.0f} MB", flush=True)


print_machine()
with tempfile.TemporaryDirectory() as temporary:
    small_files(Path(temporary))
    photo(Path(temporary))
pen()
