"""The models that the page can use: the ready-made one, and the latest that were trained or loaded."""

import math
import secrets
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from jaxdigits.errors import InputError
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.predict import classify, predict
from jaxdigits.storage.model_file import FILE_NAME, load

MAX_MODELS = 100
MAX_BYTES = 1_000_000_000  # of all model files together
MAX_VALUES = 2_000_000  # in all layers' outputs for one image
LONGEST_NAME = 80


class Entry(NamedTuple):
    """`size` is that of its file, in bytes."""

    name: str
    classifier: Classifier
    size: int = 0


class ModelStore:
    """The first entry is the default. A full store refuses more, and never drops a model to make room."""

    def __init__(self, name: str, classifier: Classifier) -> None:
        self.entries = {"default": Entry(name, classifier)}
        self._lock = threading.Lock()

    def __getitem__(self, key: str) -> Entry:
        if key not in self.entries:
            raise InputError("That model is no longer here. Reload the page, and load it from its file.")
        return self.entries[key]

    def check_room(self, size: int = 0) -> None:
        """Raise `InputError` unless one more file of `size` bytes fits."""
        entries = list(self.entries.values())
        if len(entries) >= MAX_MODELS or size + sum(entry.size for entry in entries) > MAX_BYTES:
            raise InputError("The server holds all the models that it may. Download what you need, and restart it.")

    def add(self, name: str, content: bytes) -> str:
        """Open the bytes of a model file, and return its key."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, FILE_NAME)).write_bytes(content)
            try:
                classifier = load(path)
            except InputError as error:
                raise InputError(str(error).replace(str(path), "the file")) from None
        if sum(map(math.prod, classifier.model.shapes)) > MAX_VALUES:
            raise InputError(f"The page shows models of up to {MAX_VALUES:,} activations. Use jaxdigits infer.")
        warm_up(classifier)
        with self._lock:
            key = secrets.token_hex(4)
            self.entries = self.entries | {key: Entry(name[:LONGEST_NAME], classifier, len(content))}
        return key


def warm_up(classifier: Classifier) -> None:
    """Compile for the batch sizes of a drawing, so that the first answer is as quick as the rest."""
    for count in (1, 16):
        classify(classifier, np.zeros((count, *classifier.model.input_shape), np.uint8))
    predict(classifier, Image.new("L", (8, 8)))  # loads what reads pictures
