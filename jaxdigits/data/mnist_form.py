"""MNIST's form: light ink on black, 20 pixels long, with its centre of mass at index 14 of 28."""

import numpy as np

SHAPE = (28, 28, 1)
BOX = 20
CENTRE = 14.0
SAMPLE = 512


def in_mnist_form(images: np.ndarray) -> np.ndarray:
    """For each of (N, H, W, C), whether it has that form."""
    if images.shape[1:] != SHAPE:
        return np.zeros(len(images), bool)
    profiles = np.stack([images.sum(axis=(2, 3), dtype=np.float32), images.sum(axis=(1, 3), dtype=np.float32)])
    inked = profiles > 0
    length = (SHAPE[0] - inked.argmax(axis=2) - inked[..., ::-1].argmax(axis=2)).max(axis=0)
    centres = profiles @ np.arange(SHAPE[0], dtype=np.float32) / np.maximum(profiles.sum(axis=2), 1e-9)
    return (length >= BOX - 4) & (length <= BOX + 1) & (abs(centres - CENTRE).max(axis=0) <= 1)


def looks_like_mnist(images: np.ndarray) -> bool:
    """Whether nearly all of (N, H, W, C) have that form."""
    return bool(in_mnist_form(images[:: -(-len(images) // SAMPLE)]).mean() > 0.9)
