"""The MNIST record recipe (tuomaso/train_mnist_fast) in PyTorch, as a script of its own.

conv 24@5, pool, conv 32@3, pool, dense 256, dense 10; one epoch at batch 256; Adam with betas (0.7, 0.9);
one cycle to a rate of 0.01. The data stays in memory, the layout is channels-last and the optimiser is fused.
"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

MNIST = Path(__file__).parents[1] / "jaxdigits" / "assets" / "mnist"
BATCH = 256


def load(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = (
        torch.from_numpy(np.frombuffer(gzip.decompress((MNIST / name).read_bytes()), np.uint8, offset=offset).copy())
        for name, offset in ((f"{part}-images-idx3-ubyte.gz", 16), (f"{part}-labels-idx1-ubyte.gz", 8))
    )
    return images.view(-1, 28, 28, 1).float().sub_(0.1307 * 255).div_(0.3081 * 255).permute(0, 3, 1, 2), labels.long()


def has_bfloat16() -> bool:
    """Emulated bfloat16 is far slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def record_run(train: tuple, test: tuple, seed: int, bfloat16: bool, compiled: bool = False) -> float:
    """Train, and return the test accuracy."""
    torch.manual_seed(seed)
    features = nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU()
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10))
    model = model.to(memory_format=torch.channels_last)
    forward = torch.compile(model, dynamic=False) if compiled else model
    batches = torch.randperm(len(train[1])).split(BATCH)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.7, 0.9), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, len(batches), cycle_momentum=False)
    for batch in batches:
        with torch.autocast("cpu", enabled=bfloat16):
            loss = nn.functional.cross_entropy(forward(train[0][batch]), train[1][batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad(), torch.autocast("cpu", enabled=bfloat16):
        answers = torch.cat([forward(images).argmax(1) for images in test[0].split(250)])
    return (answers == test[1]).float().mean().item()


if __name__ == "__main__":
    print(json.dumps({"test_accuracy": record_run(load("train"), load("t10k"), int(sys.argv[1]), has_bfloat16())}))
