"""Time to 99% on MNIST, against the record recipe in PyTorch: in a warm process, and from start to exit."""

import statistics
import tempfile
from collections import defaultdict
from functools import partial
from itertools import count

import torch_peer
from common import interleave, print_machine, run_python, spread

import jaxdigits as jd

REPEATS = 5
# glibc then keeps freed memory, which spares PyTorch page faults at every step. jaxdigits runs without this.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}


def warm() -> None:
    data, train, test = jd.load_data("mnist"), torch_peer.load("train"), torch_peer.load("t10k")
    peer = partial(torch_peer.record_run, train, test)
    runs = {
        "jaxdigits": lambda seed: jd.evaluate(jd.fit(jd.get_recipe("mnist"), data, seed=seed), data).accuracy,
        "PyTorch float32": partial(peer, bfloat16=False),
        "PyTorch float32, compiled": partial(peer, bfloat16=False, compiled=True),
    }
    if torch_peer.has_bfloat16():
        runs["PyTorch bfloat16"] = partial(peer, bfloat16=True)
        runs["PyTorch bfloat16, compiled"] = partial(peer, bfloat16=True, compiled=True)
    accuracies, seeds = defaultdict(list), defaultdict(count)
    contenders = {name: lambda name=name: accuracies[name].append(runs[name](next(seeds[name]))) for name in runs}
    for name, seconds in interleave(contenders, REPEATS).items():
        print(f"warm, {name}: {spread(seconds)} s, mean accuracy {statistics.mean(accuracies[name]):.2%}", flush=True)


def whole_process() -> None:
    runs = defaultdict(list)
    for seed in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("empty", "filled"):
                command = ("train.py", "--seed", seed, "--out", f"{folder}/{cache}", "--json")
                runs[f"jaxdigits, {cache} cache"].append(run_python(*command, JAXDIGITS_CACHE=folder))
        runs["PyTorch"].append(run_python(torch_peer.__file__, seed))
        runs["PyTorch, memory kept"].append(run_python(torch_peer.__file__, seed, **KEEP_MEMORY))
    for name, each in runs.items():
        seconds, megabytes = [run.seconds for run in each], max(run.megabytes for run in each)
        print(f"whole process, {name}: {spread(seconds)} s, {megabytes:.0f} MB", flush=True)


print_machine("torch")
whole_process()  # first, since a child's peak memory starts from its parent's
warm()
