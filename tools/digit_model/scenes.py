"""Made-up pictures of writing: glyphs on paper, with the slant, neighbours, rules and grain of real ones.

A glyph is an "L" image of light ink on black, cut to its box.
"""

import io
import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

HEIGHT = 60
type Draw = Callable[[], Image.Image]


def trim(ink: Image.Image) -> Image.Image:
    return ink.crop(ink.point([0] * 40 + [255] * 216).getbbox())


def written(glyph: Image.Image, rng: Generator, slant: float, thin: bool) -> Image.Image:
    """The glyph about `HEIGHT` tall, in another hand."""
    width = glyph.width * HEIGHT / max(glyph.height, 0.7 * glyph.width) * rng.uniform(0.7, 1.3)
    glyph = glyph.resize((max(round(width), 3), HEIGHT), Image.Resampling.BICUBIC)
    lean, margin = slant * HEIGHT, 10
    left, right, bottom = -margin - max(lean, 0), glyph.width + margin - min(lean, 0), HEIGHT + margin
    quad = np.array([left, -margin, left + lean, bottom, right + lean, bottom, right, -margin]) + rng.normal(0, 3, 8)
    size = round(right - left), bottom + margin
    glyph = trim(glyph.transform(size, Image.Transform.QUAD, quad.tolist(), Image.Resampling.BILINEAR))
    if rng.random() < 0.5:
        glyph = _bent(glyph, rng)
    if not thin:
        return glyph
    depth = ndimage.distance_transform_edt(np.pad(np.asarray(glyph) > 80, 1)).astype(np.float32)
    ridge = (depth - ndimage.maximum_filter(depth, 5) + rng.uniform(1.2, 3)).clip(0, 1) * (depth > 0)
    return trim(Image.fromarray((255 * ridge).astype(np.uint8)))


def alone(glyph: Image.Image, rng: Generator) -> np.ndarray:
    """One digit with or without a margin, as on a screen, a scan or a photo."""
    ink = written(glyph, rng, rng.normal(0.02, 0.12), rng.random() < 0.35)
    if rng.random() < 0.15:
        ink = trim(ink.rotate(rng.normal(0, 10), Image.Resampling.BILINEAR, expand=True))
    if rng.random() < 0.15:  # a dry pen or worn type
        blots = Image.fromarray(rng.integers(256, size=(12, 12), dtype=np.uint8)).resize(ink.size)
        ink = ImageChops.multiply(ink, blots.point(lambda level: 5 * (level - 45)))
    elif rng.random() < 0.2:  # bold type, or ink that has run
        spread = ImageOps.expand(ink, 8).filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 3.5)))
        ink = trim(spread.point(lambda level: 10 * (level - 25)))
        ink = _scaled(ink, rng.uniform(0.45, 1))
    left, top, right, bottom = rng.integers(-1, rng.choice([3, 30]), 4).tolist()
    return on_paper(ink.crop((-left, -top, ink.width + right, ink.height + bottom)), rng, rough=rng.random() < 0.3)


def in_a_line(glyph: Image.Image, other: Draw, rng: Generator) -> np.ndarray:
    """One digit cut loosely from a line of slanted writing."""
    slant, thin = rng.uniform(-0.1, 0.75), rng.random() < 0.75
    main = written(glyph, rng, slant, thin)
    ink, left, top = Image.new("L", (5 * HEIGHT, 3 * HEIGHT)), 2 * HEIGHT - main.width // 2, HEIGHT
    right, bottom = left + main.width, top + main.height
    ink.paste(255, (left, top), main)
    pen, reach = ImageDraw.Draw(ink), [rng.uniform(0, 0.5) * HEIGHT for _ in range(2)]
    for side in (0, 1):
        if rng.random() < 0.45:
            neighbour = _scaled(written(other(), rng, slant, thin), rng.uniform(0.6, 1.15))
            gap = round(HEIGHT * (rng.uniform(0, 0.25) - max(slant, 0) * rng.uniform(0.2, 0.8)))
            ink.paste(
                255, (right + gap if side else left - gap - neighbour.width, top + rng.integers(-8, 20)), neighbour
            )
            reach[side] = max(min(reach[side], gap + 0.6 * neighbour.width), 0)
        elif side and rng.random() < 0.4:  # a full stop or a comma
            x, y = right + HEIGHT * rng.uniform(-0.5 * max(slant, 0), 0.2), bottom + rng.uniform(-22, 0)
            pen.line([(x, y), (x + rng.uniform(-6, 3), y + rng.uniform(4, 10))], 255, rng.integers(4, 8))
    if rng.random() < 0.3:
        y = rng.choice([bottom + rng.uniform(-15, 12), top + rng.uniform(-12, 5)], p=[0.8, 0.2])
        _rule(ink, [(0, y), (ink.width, y + rng.normal(0, 5))], rng)
    if rng.random() < 0.25:
        x = rng.choice([left - rng.uniform(-5, 15), right + rng.uniform(-5, 15)])
        _rule(ink, [(x, 0), (x + rng.normal(0, 4), ink.height)], rng)
    if rng.random() < 0.15:  # the tail of a letter in another line
        x, y, way = rng.uniform(left - 20, right + 20), *((top, -1) if rng.random() < 0.5 else (bottom, 1))
        pen.line([(x, y + way * rng.uniform(-10, 8)), (x - way * 40 * slant, y + way * 40)], 220, rng.integers(2, 5))
    box = left - reach[0], top - rng.uniform(-2, 28), right + reach[1], bottom + rng.uniform(-3, 28)
    return on_paper(ink.crop(box), rng, rough=True)


def no_digit(other: Draw, letter: Draw, rng: Generator) -> np.ndarray:
    """Two digits, a letter or a scribble."""
    ink, kind = Image.new("L", (4 * HEIGHT, 2 * HEIGHT)), rng.random()
    if kind < 0.75:
        x, slant, thin = 10, rng.normal(0, 0.1), rng.random() < 0.5
        for _ in range(2):
            ink.paste(255, (x, 20 + rng.integers(-5, 6)), glyph := written(other(), rng, slant, thin))
            x += glyph.width + rng.integers(-6, 8)
    elif kind < 0.92:
        ink.paste(255, (10, 20), written(letter(), rng, rng.normal(0, 0.15), rng.random() < 0.5))
    else:
        points = ndimage.zoom(rng.uniform(20, 100, (rng.integers(10, 16), 2)), (6, 1))
        ImageDraw.Draw(ink).line(points.ravel().tolist(), 255, rng.integers(2, 8), "curve")
    return 255 - np.asarray(trim(ink))[..., None]


def on_paper(ink: Image.Image, rng: Generator, rough: bool) -> np.ndarray:
    """uint8 (H, W, 1), as a camera or a scanner would give it."""
    if rough:
        pressure = Image.fromarray(rng.integers(110, 256, (4, 4), np.uint8)).resize(ink.size)
        ink = ImageChops.multiply(ink, pressure).filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.6)))
    ink = _scaled(ink, rng.uniform(0.33, 1))
    level = np.asarray(ink, np.float32) / 255
    if not rough:
        return (255 * (1 - (level > 0.4 if rng.random() < 0.2 else level))).astype(np.uint8)[..., None]
    stains = np.asarray(Image.fromarray(rng.normal(1, 0.025, (5, 5)).astype(np.float32)).resize(ink.size))
    paper = rng.uniform(130, 220) * stains * (1 - rng.uniform(0.4, 0.95) * level)
    grey = paper + rng.uniform(0.5, 4) * rng.standard_normal(level.shape, np.float32)
    Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(file))[..., None]


def crossed(seven: Image.Image, rng: Generator) -> Image.Image:
    """A European 7 from one of MNIST's: a bar through the stem, and often a hook where the pen began."""
    seven = ImageOps.expand(seven.resize((3 * seven.width, 3 * seven.height), Image.Resampling.BICUBIC), 20)
    ink, pen = np.asarray(seven), ImageDraw.Draw(seven)
    y = round(seven.height * rng.uniform(0.48, 0.6))
    x, (left, right), tilt = int(ink[y].argmax()) + 2, rng.uniform(7, 20, 2), rng.normal(-1, 2)
    pen.line([(x - left, y - tilt), (x + right, y + tilt)], 255, 6)
    if rng.random() < 0.5:
        top = ink[: seven.height * 2 // 5] > 128
        x = int(top.any(axis=0).argmax())
        y = int(top[:, x].argmax())
        pen.line([(x + 3, y), (x + rng.uniform(-7, 2), y + rng.uniform(6, 18))], 255, 6)
    return trim(seven)


def _bent(glyph: Image.Image, rng: Generator) -> Image.Image:
    ink = np.asarray(ImageOps.expand(glyph, 8))
    bends = [Image.fromarray(knots).resize(ink.shape[::-1]) for knots in rng.normal(0, 3, (2, 5, 4)).astype(np.float32)]
    return trim(Image.fromarray(ndimage.map_coordinates(ink, np.indices(ink.shape) + np.array(bends), order=1)))


def _scaled(ink: Image.Image, scale: float) -> Image.Image:
    return ink.resize((math.ceil(ink.width * scale), math.ceil(ink.height * scale)), Image.Resampling.HAMMING)


def _rule(ink: Image.Image, ends: list[tuple[float, float]], rng: Generator) -> None:
    ImageDraw.Draw(line := Image.new("L", ink.size)).line(ends, int(rng.integers(70, 256)), rng.integers(2, 6))
    ink.paste(ImageChops.lighter(ink, line))
