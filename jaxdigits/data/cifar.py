"""CIFAR-10's binary files: for each image, a label and then its red, green and blue planes."""

from pathlib import Path

import numpy as np

from jaxdigits.data.raw import RawData, check_size
from jaxdigits.errors import InputError, reading

RECORD = 1 + 3 * 32 * 32
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def read_cifar(path: Path) -> RawData:
    """One batch, with the class names of any `batches.meta.txt` beside it."""
    check_size([size := path.stat().st_size], 1, path)
    if not size or size % RECORD:
        raise InputError(f"{path} is cut off, or is not a CIFAR-10 batch: those have {RECORD:,} bytes for each image.")
    records, names = np.fromfile(path, np.uint8).reshape(-1, RECORD), path.with_name("batches.meta.txt")
    with reading(names, "class names"):
        classes = tuple(names.read_text("utf-8-sig").split()) if names.exists() else CLASSES
    images = np.stack(np.unstack(records[:, 1:].reshape(-1, 3, 32, 32), axis=1), axis=3)
    return RawData(images, records[:, 0].copy(), "CIFAR-10's records", class_names=classes)
