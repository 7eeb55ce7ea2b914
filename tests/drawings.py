"""Pictures of digits, made from strokes."""

import numpy as np
from PIL import Image, ImageDraw

STROKES = {
    "1": [[(0.35, 0), (0.33, 1)]],
    "2": [[(0.1, 0.25), (0.25, 0.05), (0.5, 0), (0.7, 0.15), (0.65, 0.45), (0.05, 1), (0.8, 0.97)]],
    "4": [[(0.25, 0), (0.05, 0.58), (0.5, 0.55)], [(0.62, 0.05), (0.58, 1)]],
    "5": [[(0.15, 0.08), (0.1, 0.45), (0.45, 0.42), (0.65, 0.65), (0.5, 0.95), (0.05, 0.95)], [(0.3, 0.02), (0.8, 0)]],
    "7": [[(0, 0.02), (0.7, 0), (0.3, 1)]],
}


def strokes(digit="2", canvas=(280, 280), corner=(70, 50), size=180, width=14):
    """White on black, as a mask."""
    mask = Image.new("L", canvas)
    for line in STROKES[digit]:
        ImageDraw.Draw(mask).line([(corner[0] + size * x, corner[1] + size * y) for x, y in line], 255, width, "curve")
    return mask


def painted(mask, ink, paper, mode="RGB"):
    return Image.composite(Image.new(mode, mask.size, ink), Image.new(mode, mask.size, paper), mask)


def photographed(mask, ruled=False):
    """Pencil on grainy paper under a shadow, with specks."""
    rng, (width, height) = np.random.default_rng(0), mask.size
    down, across = np.mgrid[:height, :width]
    paper = 220 - 110 / (1 + np.exp((across + down / 2 - 0.6 * width) / 15))
    ink = np.maximum(np.asarray(mask) / 255, 0.5 * ruled * ((down + across // 40) % (height // 9) < 3))
    for row, column in rng.integers(0, (height, width), (12, 2)):
        ink[row : row + 3, column : column + 3] = 1
    return Image.fromarray((paper * (1 - 0.6 * ink) + rng.normal(0, 5, paper.shape)).clip(0, 255).astype(np.uint8))


def row(text, step=105, size=120, width=8, slope=0.0, canvas=(900, 400)):
    mask = Image.new("L", canvas)
    for index, digit in enumerate(text):
        mask.paste(255, mask=strokes(digit, canvas, (60 + index * step, 110 + slope * index * step), size, width))
    return mask
