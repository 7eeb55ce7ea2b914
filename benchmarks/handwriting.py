"""Accuracy, calibration and speed of `jaxdigits infer` on real handwriting.

The folder holds one subfolder for each set, and those one for each digit. Settings were chosen on the
files at even places in each set, and on other writers of pen-scans. This scores the rest.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import ROOT, print_machine
from PIL import Image, ImageChops, ImageFilter, ImageOps

import jaxdigits as jd

PHOTO = 4000, 3000
type Cases = Iterator[tuple[Path, str]]


def files(name: str) -> Cases:
    paths = sorted((given.folder / name).glob("*/*"))
    writers = [path for path in paths if name == "pen-scans" and int(path.name[1:3]) in given.writers]
    return ((path, path.parent.name) for path in writers or paths[not given.tuning :: 2])


def papers(size: tuple[int, int], rng: np.random.Generator, count: int = 6) -> list[Image.Image]:
    """Tinted, grainy paper that is lit from one side and crossed by the edge of a shadow."""
    across, down = np.meshgrid(*[np.linspace(-1, 1, 200, dtype=np.float32)] * 2)
    sheets = []
    for _ in range(count):
        x, y, offset, slope = rng.normal(0, 0.6, 4)
        shadow = rng.uniform(0.2, 0.5) / (1 + np.exp((x * across + y * down + offset / 2) / rng.uniform(0.02, 0.15)))
        light = Image.fromarray((210 * (1 - shadow) * (1 + 0.15 * slope * across)).astype(np.float32)).resize(size)
        grey = np.asarray(light) + 5 * rng.standard_normal(size[::-1], np.float32)
        sheets.append(ImageOps.colorize(Image.fromarray(grey.clip(0, 255).astype(np.uint8)), "black", "#fff8e8"))
    return sheets


def write(paper: Image.Image, scan: Image.Image, corner: tuple[int, int]) -> None:
    patch = paper.crop((*corner, corner[0] + scan.width, corner[1] + scan.height))
    paper.paste(ImageChops.multiply(patch, scan.filter(ImageFilter.GaussianBlur(0.8)).convert("RGB")), corner)


def pen_digits(rng: np.random.Generator, count: int, height: float) -> list[tuple[Image.Image, str]]:
    """Scans of one writer, cut to their ink and about `height` tall."""
    writer = f"w{rng.choice(given.writers):02}"
    own, digits = [case for case in SCANS if case[0].name.startswith(writer)], []
    for path, label in (own[index] for index in rng.integers(len(own), size=count)):
        scan = Image.open(path).convert("L")
        scan = scan.crop(scan.point(lambda level: 255 * (level < 215)).getbbox())
        scale = height * rng.uniform(0.85, 1.15) / scan.height
        digits.append((scan.resize((max(round(scan.width * scale), 1), round(scan.height * scale))), label))
    return digits


def photos(folder: Path) -> Cases:
    """One digit, 120 to 500 pixels tall, anywhere on 12 megapixels."""
    sheets = papers(PHOTO, rng := np.random.default_rng(0))
    for index in range(given.count):
        paper, ((scan, label),) = sheets[index % len(sheets)].copy(), pen_digits(rng, 1, rng.uniform(120, 500))
        write(paper, scan, tuple(rng.integers(40, np.subtract(PHOTO, scan.size) - 40).tolist()))
        paper.save(path := folder / f"{index}.jpg", quality=88)
        yield path, label


def rows(folder: Path, closest: float = 0.03, widest: float = 0.5) -> Cases:
    """Two to eight digits on a sloping line. The gaps between their boxes are in digit heights."""
    sheets = papers((2400, 700), rng := np.random.default_rng(1))
    for index in range(given.count):
        paper, height, slope = sheets[index % len(sheets)].copy(), rng.uniform(70, 160), rng.normal(0, 0.03)
        digits, left = pen_digits(rng, rng.integers(2, 9), height), int(rng.integers(40, 200))
        for scan, _ in digits:
            write(paper, scan, (left, round(350 - scan.height / 2 + slope * left + rng.normal(0, 0.07 * height))))
            left += scan.width + round(height * rng.uniform(closest, widest))
        paper.crop((0, 0, min(left + 150, paper.width), paper.height)).save(path := folder / f"{index}.jpg", quality=88)
        yield path, "".join(label for _, label in digits)


def mnist(folder: Path) -> Cases:
    test = jd.load_data("mnist").test
    for index, (image, label) in enumerate(zip(test.images, test.labels, strict=True)):
        Image.fromarray(image[..., 0]).save(path := folder / f"{index}.png")
        yield path, str(label)


def score(name: str, cases: Cases) -> None:
    paths, labels = zip(*cases, strict=True)
    options = ["--number"] * name.endswith("rows") + ["--model", str(given.model)] * bool(given.model)
    began = time.perf_counter()
    command = [sys.executable, ROOT / "infer.py", "--json", *options, *paths]
    answers = list(map(json.loads, subprocess.run(command, stdout=subprocess.PIPE).stdout.splitlines()))
    seconds = time.perf_counter() - began
    right = np.array([answer["label"] == label for answer, label in zip(answers, labels, strict=True)])
    sure = np.array([answer["top"][0]["probability"] if answer["top"] else 0 for answer in answers])
    doubtful = np.array([answer["doubtful"] for answer in answers])
    calibration = abs(np.bincount((sure * 10).astype(int).clip(max=9), right - sure)).sum() / len(right)
    print(
        f"{name}: {right.mean():.2%} of {len(right):,}; calibration error {calibration:.1%}; "
        f"{doubtful.mean():.1%} doubtful, and {right[~doubtful].mean():.2%} of the rest right; "
        f"{len(right) / seconds:.0f} files a second, start-up included",
        flush=True,
    )


MADE = {"photos": photos, "rows": rows, "touching rows": lambda folder: rows(folder, -0.08, 0.1), "mnist": mnist}
SETS = ("pen-scans", "tight-crops", "drawn", "printed", "old-paper", *MADE)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
parser.add_argument("--tuning", action="store_true", help="score the files at even places instead")
parser.add_argument("--writers", type=int, nargs="+", default=[4, 10, 16, 19], help="of pen-scans")
parser.add_argument("--count", type=int, default=500, help="of the photos, and of the rows")
parser.add_argument("--model", type=Path)

if __name__ == "__main__":
    given = parser.parse_args()
    SCANS = list(files("pen-scans"))
    print_machine()
    for name in given.sets:
        with tempfile.TemporaryDirectory() as folder:
            score(name, MADE[name](Path(folder)) if name in MADE else files(name))
