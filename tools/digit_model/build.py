"""Rebuild the ready-made digit model. `jaxdigits/assets/digits/README.md` says what it needs.

MNIST, pen scans and fonts are put on made-up paper, and then pass through the ink path that a
user's picture takes. The network thus learns to read whatever that path leaves behind.
"""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from copy import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scenes
from PIL import Image, ImageDraw, ImageFont, ImageOps

import jaxdigits as jd
from jaxdigits.nn.zoo import normalized
from jaxdigits.recognition.ink import as_mnist
from jaxdigits.storage.model_file import READY_MADE

DIGITS, LETTERS = "0123456789", "AEHKMNRWXkmnwx#%"
SOURCES = {"mnist": 0.5, "pen": 0.3, "fonts": 0.2}
IN_A_LINE, NO_DIGIT = 0.46, 0.04
CHUNK, VALIDATION_SHARE, MAX_STYLES = 4000, 0.05, 8
# fmt: off
NETWORK = jd.Model((28, 28, 1), [
    *normalized(32, 5, same=False, pool=True), *normalized(64), *normalized(80, pool=True),
    *normalized(128, same=False), *normalized(192, same=False), jd.Flatten(), jd.Dense(10),
])
# fmt: on

type Glyphs = list[tuple[Image.Image, int]]


class Stock(NamedTuple):
    """Without `letters`, only digits are made."""

    glyphs: dict[str, Glyphs]
    letters: list[Image.Image]


def pen_scans(folder: Path, left_out: list[int]) -> Glyphs:
    """Scans lie in a folder named for their digit. The writer's number begins the file's or an outer folder's name."""
    glyphs = []
    for path in sorted(folder.rglob("*.png")):
        writer = re.search(r"\bw?(\d+)_", path.relative_to(folder).as_posix())
        if writer and path.parent.name in tuple(DIGITS) and int(writer[1]) not in left_out:
            ink = ImageOps.autocontrast(ImageOps.invert(Image.open(path).convert("L")))
            glyphs.append((scenes.trim(ink.point(lambda level: 1.6 * level)), int(path.parent.name)))
    return glyphs


def typeset(font: Path, character: str) -> Image.Image:
    ImageDraw.Draw(ink := Image.new("L", (200, 200))).text((50, 30), character, 255, ImageFont.truetype(font, 80))
    return scenes.trim(ink)


def has_digits(font: Path) -> bool:
    """A font without them draws one box for all."""
    return len({typeset(font, digit).tobytes() for digit in DIGITS}) == len(DIGITS)


def pictures(stock: Stock, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """`CHUNK` inputs and labels. What is no digit gets a random label, which teaches the network to doubt."""
    rng, images, labels = np.random.default_rng(seed), [], []

    def draw() -> tuple[Image.Image, int]:
        glyphs = stock.glyphs[source := rng.choice(list(SOURCES), p=list(SOURCES.values()))]
        glyph, label = glyphs[rng.integers(len(glyphs))]
        return scenes.crossed(glyph, rng) if (source, label) == ("mnist", 7) and rng.random() < 0.35 else glyph, label

    while len(images) < CHUNK:
        (glyph, label), kind = draw(), rng.uniform(0 if stock.letters else NO_DIGIT, 1)
        if kind < NO_DIGIT:
            pixels = scenes.no_digit(lambda: draw()[0], lambda: stock.letters[rng.integers(len(stock.letters))], rng)
        else:
            pixels = scenes.in_a_line(glyph, lambda: draw()[0], rng) if kind < IN_A_LINE else scenes.alone(glyph, rng)
        if (image := as_mnist(pixels)).any():
            images.append(image)
            labels.append(label if kind >= NO_DIGIT else rng.integers(len(DIGITS)))
    return np.stack(images), np.array(labels)


def made_up(stock: Stock, seeds: range, plain: jd.Split) -> jd.Split:
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        chunks = [*pool.map(partial(pictures, stock), seeds, chunksize=5), (plain.images, plain.labels)]
    return jd.Split(*map(np.concatenate, zip(*chunks, strict=True)))


def dataset(scans: Path, left_out: list[int], font_folders: list[Path], count: int) -> jd.Dataset:
    """No glyph is both in the training and in the validation split."""
    mnist = jd.load_data("mnist").train
    families = [sorted(filter(has_digits, folder.rglob("*.[ot]tf"))) for folder in font_folders]
    fonts = [font for family in families for font in family[:: 1 + len(family) // MAX_STYLES]]
    glyphs = {
        "mnist": [
            (scenes.trim(Image.fromarray(image[..., 0])), label)
            for image, label in zip(mnist.images, mnist.labels, strict=True)
        ],
        "pen": pen_scans(scans, left_out),
        "fonts": [(typeset(font, digit), int(digit)) for font in fonts for digit in DIGITS],
    }
    print({source: len(each) for source, each in glyphs.items()}, flush=True)
    letters = [typeset(font, letter) for font in fonts for letter in LETTERS]
    held = {name: np.random.default_rng(0).random(len(each)) < VALIDATION_SHARE for name, each in glyphs.items()}

    def split(side: bool, seeds: range) -> jd.Split:
        chosen = {name: [each[i] for i in np.flatnonzero(held[name] == side)] for name, each in glyphs.items()}
        return made_up(Stock(chosen, [] if side else letters), seeds, mnist.take(held["mnist"] == side))

    return jd.Dataset(split(False, range(2, 2 + count // CHUNK)), None, tuple(DIGITS), split(True, range(2)))


def train(data: jd.Dataset, epochs: float) -> jd.Classifier:
    augmentation = jd.Augmentation(shift=0.05, rotate=6, scale=0.1, shear=0.08, warp=0.06)
    recipe = jd.get_recipe(
        "mnist-best", model=NETWORK, epochs=epochs, batch_size=256, augmentation=augmentation, label_smoothing=0
    )
    run = jd.fit(replace(recipe, name="digits", summary="The ready-made digit model"), data)
    print(f"{run.validation_accuracy:.2%} on validation images after {run.train_seconds:.0f} s")
    return replace(run, preprocessing="ink")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="the kensanata/numbers collection")
    parser.add_argument("fonts", type=Path, nargs="+", help="a folder for each family of open fonts")
    parser.add_argument("--left-out", type=int, nargs="*", default=[4, 10, 16, 19], help="writers kept for testing")
    parser.add_argument("--pictures", type=int, default=480_000)
    parser.add_argument("--epochs", type=float, default=6)
    parser.add_argument("--out", type=Path, default=READY_MADE)
    given = parser.parse_args()
    jd.save(train(dataset(given.scans, given.left_out, given.fonts, given.pictures), given.epochs), given.out)
