"""MNIST's form: light ink on black, 20 pixels long, with its centre of mass at index 14 of 28."""

import numpy as np

SHAPE = (28, 28, 1)
BOX = 20
CENTRE = 14.0
FAINTEST = 128  # of an image's brightest pixel
SAMPLE = 512


def in_mnist_form(images: np.ndarray) -> np.ndarray:
    """For each uint8 image of (N, H, W, C), whether it has that form."""
    if images.shape[1:] != SHAPE:
        return np.zeros(len(images), bool)
    return np.concatenate([_in_form(images[start : start + SAMPLE]) for start in range(0, len(images), SAMPLE)])


def _in_form(images: np.ndarray) -> np.ndarray:
    pixels = images[..., 0].astype(np.float32)
    ones = np.ones(SHAPE[0], np.float32)  # sums are several times quicker as products
    profiles = np.stack([(pixels.reshape(-1, SHAPE[1]) @ ones).reshape(-1, SHAPE[0]), ones @ pixels])
    inked = profiles > 0
    length = (SHAPE[0] - inked.argmax(axis=2) - inked[..., ::-1].argmax(axis=2)).max(axis=0)
    centres = profiles @ np.arange(SHAPE[0], dtype=np.float32) / np.maximum(profiles @ ones, 1e-9)
    bright = images.reshape(len(images), -1).max(axis=1) >= FAINTEST
    return bright & (length >= BOX - 4) & (length <= BOX + 1) & (abs(centres - CENTRE).max(axis=0) <= 1)


def looks_like_mnist(images: np.ndarray) -> bool:
    """Whether nearly all of (N, H, W, C) have that form."""
    return bool(in_mnist_form(images[:: -(-len(images) // SAMPLE)]).mean() > 0.9)
