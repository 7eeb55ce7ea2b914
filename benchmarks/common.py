"""What the benchmarks share: interleaved timing, whole processes, and the description of the machine."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]


class Process(NamedTuple):
    seconds: float
    megabytes: float
    output: Any


def print_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *packages))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}", flush=True)


def interleave(contenders: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Seconds for each call, taking turns so that noise hits all alike. A first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, run in contenders.items():
            time.sleep(0.05)  # lets the other side's threads stop spinning
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
    return {name: times[1:] for name, times in seconds.items()}


def spread(values: Sequence[float], scale: float = 1, digits: int = 2) -> str:
    """The median, and the range."""
    low, middle, high = (f"{scale * pick(values):.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def run_python(*arguments: object, parse: Callable = json.load, **environment: str) -> Process:
    """Run a script that prints JSON, from start to exit. Peak memory needs Linux or macOS."""
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=os.environ | environment) as process:
        output = parse(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss if hasattr(os, "wait4") else float("nan")
    return Process(time.perf_counter() - began, peak / (2**20 if sys.platform == "darwin" else 2**10), output)
