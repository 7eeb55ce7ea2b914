"""The research features, at full size.

sweep      64 MLPs by jd.sweep, by 64 warm calls of jd.fit, and by torch.func.vmap
examples   per-example gradients of lenet, against torch.func
stream     600,000 and 6,000,000 images from a memory map (Linux; needs 5 GB of disk)
kills      kill a run at 20 random moments, resume, and compare the bits
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from copy import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch
from common import ROOT, interleave, print_machine, spread
from torch.func import functional_call, grad, vmap
from torch_twin import images_to_torch, twin

import jaxdigits as jd
from jaxdigits.storage import checkpoint

TRAIN = [sys.executable, str(ROOT / "train.py")]


def compare(name: str, contenders: dict, repeats: int, scale: int = 1, unit: str = "s") -> None:
    seconds = interleave(contenders, repeats)
    ours = statistics.median(next(iter(seconds.values())))
    for contender, times in seconds.items():
        ratio = statistics.median(times) / ours
        print(f"{name}, {contender}: {spread(times, scale)} {unit}, {ratio:.2f} times the first", flush=True)


def torch_sweep(data: jd.Dataset, seeds: int, rates: np.ndarray, epochs: int, batch: int) -> None:
    """As ours: Adam, a batch order for each seed that its rates share, and ten validation passes."""
    images, labels = torch.tensor(data.train.images).flatten(1) / 255, torch.tensor(data.train.labels).long()
    shapes = (10, 784), (10, 1), (10, 10), (10, 1)
    weights = [(0.05 * torch.randn(seeds, len(rates), *shape)).requires_grad_() for shape in shapes]
    moments = [[torch.zeros_like(weight) for weight in weights] for _ in range(2)]
    forward = vmap(lambda w, x: w[2] @ (w[0] @ x.T + w[1]).relu() + w[3], (0, None))  # images last is the faster layout
    orders = [torch.stack([torch.randperm(55_000) for _ in range(seeds)]).split(batch, 1) for _ in range(epochs)]
    batches, sizes = [index for epoch in orders for index in epoch], torch.tensor(rates).float()
    for step, index in enumerate(batches, 1):
        logits = vmap(forward)(weights, images.index_select(0, index.ravel()).view(seeds, -1, 784))
        wanted = labels[index][:, None, None].expand(-1, len(rates), -1, -1)
        grads = torch.autograd.grad(-logits.log_softmax(2).gather(2, wanted).mean(3).sum(), weights)
        with torch.no_grad():
            scale = -sizes * (1 - step / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            for weight, gradient, mean, square in zip(weights, grads, *moments, strict=True):
                mean.lerp_(gradient, 0.1)
                square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
                weight.addcdiv_(mean * scale.view(-1, *[1] * (weight.ndim - 2)), square.sqrt().add_(1e-8))
            if step % (len(batches) // 10) == 0:
                right = vmap(forward, (0, None))(weights, images[55_000:]).argmax(2) == labels[55_000:]
    assert right.float().mean(-1).max() > 0.9


def sweep() -> None:
    data, recipe = jd.load_data("mnist"), jd.get_recipe("mlp", epochs=4, validation=5000 / 60_000)
    for seeds in (4, 64):
        rates = np.geomspace(0.03, 0.003, 64 // seeds)
        alone = [(replace(recipe, learning_rate=rate), seed) for rate in rates for seed in range(seeds)]
        contenders = {
            "jd.sweep": partial(jd.sweep, recipe, data, seeds=seeds, learning_rates=rates),
            "64 fits": lambda alone=alone: [jd.fit(each, data, seed=seed) for each, seed in alone],
            "torch.func.vmap": partial(torch_sweep, data, seeds, rates, 4, recipe.batch_size),
        }
        compare(f"{seeds} seeds x {len(rates)} rates", contenders, 2)


def examples() -> None:
    model, train = jd.get_model("lenet"), jd.load_data("mnist").train
    network = twin(model, params := jd.init(model, jax.random.key(0)))
    weights = {name: weight.detach() for name, weight in network.named_parameters()}

    def loss(weights: dict, image: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(functional_call(network, weights, image[None]), label[None])

    def norm(*example: torch.Tensor) -> torch.Tensor:
        return torch.stack([each.norm() for each in grad(loss)(*example).values()]).norm()

    for count in (64, 1024):
        batch = jax.device_put((train.images[:count], train.labels[:count]))
        theirs = weights, images_to_torch(train.images[:count]) / 255, torch.tensor(train.labels[:count]).long()
        contenders = {
            "jaxdigits": lambda batch=batch: jax.block_until_ready(jd.per_example_grads(model, params, *batch))
        }
        for chunk in (None, 32):
            contenders[f"torch.func, chunk {chunk}"] = partial(
                vmap(grad(loss), (None, 0, 0), chunk_size=chunk), *theirs
            )
        compare(f"gradients of {count} images", contenders, 25, 1000, "ms")
        contenders = {"jaxdigits": lambda batch=batch: jd.per_example_norms(model, params, *batch).block_until_ready()}
        for chunk in (None, 32):
            contenders[f"torch.func, chunk {chunk}"] = partial(vmap(norm, (None, 0, 0), chunk_size=chunk), *theirs)
        compare(f"norms of {count} images", contenders, 25, 1000, "ms")


def stream() -> None:
    train = jd.load_data("mnist").train
    for copies in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            images = np.lib.format.open_memmap(f"{folder}/images.npy", "w+", np.uint8, (copies * len(train), 28, 28, 1))
            images.reshape(copies, *train.images.shape)[:] = train.images
            images.flush()
            np.save(f"{folder}/labels.npy", np.tile(train.labels, copies))
            began, peak = time.perf_counter(), 0
            command = [*TRAIN, "--recipe", "mlp", "--epochs", "1", "--data", folder, "--out", f"{folder}/run", "--json"]
            with subprocess.Popen(command) as process:
                while process.poll() is None:
                    status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2]
                    peak = max(peak, int((status or "0").split()[0]))
                    time.sleep(0.02)
            print(
                f"{len(images):,} images: {time.perf_counter() - began:.1f} s, {peak / 1024:.0f} MB private", flush=True
            )


def kills() -> None:
    """Every other kill waits for a checkpoint's temporary file, so that it lands during a save."""
    rng, quiet = np.random.default_rng(0), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*TRAIN, "--out", (whole := Path(folder, "whole"))], check=True, **quiet)
        for trial in range(20):
            run = Path(folder, str(trial))
            with subprocess.Popen([*TRAIN, "--out", run, "--checkpoint-seconds", "0"], **quiet) as process:
                while not (run / "run.json").exists():
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 1.5))
                while trial % 2 and process.poll() is None and not any(run.glob(".*.tmp")):
                    pass
                process.kill()
            saving, file = any(run.glob(".*.tmp")), run / "checkpoint.safetensors"
            step = checkpoint.read(file)[0]["step"] if file.exists() else None
            subprocess.run([*TRAIN, "--resume", run], check=True, **quiet)
            files = ("model.safetensors", "metrics.jsonl")
            same = all((run / name).read_bytes() == (whole / name).read_bytes() for name in files)
            print(f"checkpoint at step {step}, killed during a save: {saving}, the same bits: {same}", flush=True)


MEASURES = {measure.__name__: measure for measure in (sweep, examples, stream, kills)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("measure", choices=MEASURES)
measure = MEASURES[parser.parse_args().measure]
print_machine("torch")
measure()
