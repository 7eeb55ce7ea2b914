"""What a contender is asked to do. Networks and data come from files, so that no peer imports JAX."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

type Timed = Callable[[int], float | None]
type Pair = tuple[np.ndarray, np.ndarray]
SCORING_BATCH = 250


@dataclass(frozen=True)
class Task:
    """`method` is "sgd" or "adam" at a constant rate, or one of the peers' recipes, "record" and "muon".

    With `keep_memory`, the process keeps the memory that it frees. With `per_core`, JAX has a device for each core.
    """

    folder: str = ""
    device: str = "cpu"
    model: str = ""
    data: str = "random"
    method: str = "sgd"
    batch: int = 128
    steps: int = 1
    scored: bool = False
    precision: str = "float32"
    compiled: bool = False
    compiling: bool = False
    keep_memory: bool = True
    per_core: bool = False
    svhn: str | None = None
    draw: int = 0

    @property
    def network(self) -> dict:
        """As in a model file."""
        return json.loads(Path(self.folder, f"{self.model}.json").read_text("utf-8"))

    def split(self, part: str = "train") -> Pair:
        """uint8 images (N, H, W, C) and their labels. Random data has 8 batches."""
        if self.data != "random":
            images, labels = (np.load(Path(self.folder, f"{self.data}-{part}-{x}.npy")) for x in ("images", "labels"))
            return images, labels
        rng, network, count = np.random.default_rng(0), self.network, 8 * self.batch
        labels = np.arange(count, dtype=np.int32) % network["layers"][-1]["settings"]["units"]
        return rng.integers(256, size=(count, *network["input_shape"]), dtype=np.uint8), labels

    def batches(self, count: int, seed: int) -> np.ndarray:
        """(steps, batch): image numbers, shuffled for each epoch."""
        rng, needed = np.random.default_rng(seed), self.steps * self.batch
        return np.concatenate([rng.permutation(count) for _ in range(-(-needed // count))])[:needed].reshape(
            self.steps, -1
        )

    def rates(self) -> np.ndarray:
        """(steps,): for "record", PyTorch's one-cycle schedule; for "muon", the share of the peak rates."""
        done = np.arange(self.steps) / self.steps
        if self.method == "record":
            wave = (1 - np.cos(np.pi * np.interp(done, [0, 0.3, 1], [0, 1, 0]))) / 2
            return 0.01 * np.where(done < 0.3, 0.04 + 0.96 * wave, wave)
        return 1 - done if self.method == "muon" else np.full(self.steps, 0.01)

    @property
    def betas(self) -> tuple[float, float]:
        return (0.7, 0.9) if self.method == "record" else (0.9, 0.999)

    @property
    def moments(self) -> tuple[float, float]:
        """What the pixels are standardised with."""
        return (0.1307 * 255, 0.3081 * 255) if self.method == "record" else (0, 255)


def pooled_first(layers: list[dict]) -> list[dict]:
    """The same function with a quarter of the ReLUs, which is how a peer is at its best."""
    layers = list(layers)
    for index in range(len(layers) - 1):
        if [layer["type"] for layer in layers[index : index + 2]] == ["ReLU", "MaxPool"]:
            layers[index : index + 2] = layers[index + 1], layers[index]
    return layers
