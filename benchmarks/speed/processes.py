"""The contenders' processes. This side imports nothing large, since a child's peak memory starts from its parent's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rows import Contender

HERE = Path(__file__).parent
ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# For the peers, what `keep_memory` does for jaxdigits: glibc keeps freed memory, in huge pages.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "4000000000"}
KEEP_MEMORY |= {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class Missing(Exception):
    """A peer that is not installed, or cannot run here."""


class Child:
    def __init__(self, command: list[str], contender: Contender, **environment: str) -> None:
        self.log, self.ours, self.megabytes = tempfile.TemporaryFile(), contender.ours, None  # noqa: SIM115
        keeps = not contender.ours and contender.task.get("keep_memory", True)
        environment = os.environ | ENVIRONMENT | (KEEP_MEMORY if keeps else {}) | environment
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = subprocess.Popen(command, cwd=HERE.parents[1], env=environment, text=True, bufsize=1, **pipes)

    def failure(self) -> Exception:
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").strip().splitlines() or ["no message"]
        return RuntimeError("\n".join(lines)) if self.ours else Missing(lines[-1][:100])

    def close(self) -> int:
        """Wait for the exit status. Peak memory needs Linux or macOS."""
        self.process.stdin.close()
        if hasattr(os, "wait4"):
            _, self.process.returncode, usage = os.wait4(self.process.pid, 0)
            self.megabytes = round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
        return self.process.wait()


class Worker(Child):
    """A warm process, which runs its task whenever it is sent a seed."""

    def __init__(self, contender: Contender, common: dict) -> None:
        task = json.dumps(common | contender.task)
        super().__init__([sys.executable, str(HERE / "worker.py"), contender.function, task], contender)

    def receive(self) -> Any:
        if not (line := self.process.stdout.readline()):
            raise self.failure()
        return json.loads(line)

    warm_up = receive

    def time(self, seed: int) -> tuple[float, float | None]:
        time.sleep(0.05)  # lets the last contender's threads stop spinning
        print(seed, file=self.process.stdin)
        return self.receive()


class Whole:
    """A new process for each run, timed from start to exit."""

    def __init__(self, contender: Contender, common: dict) -> None:
        self.contender, self.common, self.megabytes = contender, common, None
        self.cache = tempfile.mkdtemp(dir=common["folder"])

    def warm_up(self) -> None:
        self.time(0)
        self.megabytes = None

    def time(self, seed: int) -> tuple[float, float | None]:
        contender, scratch = self.contender, tempfile.mkdtemp(dir=self.common["folder"])
        if contender.function:
            words = [str(HERE / "worker.py"), contender.function, json.dumps(self.common | contender.task), str(seed)]
        else:
            words = [word.format(seed=seed, out=Path(scratch, "run")) for word in contender.task["words"]]
        began = time.perf_counter()
        cache = scratch if contender.task.get("cold") else self.cache
        child = Child([sys.executable, *words], contender, JAXDIGITS_CACHE=cache)
        output = child.process.stdout.read()
        if child.close():
            raise child.failure()
        seconds = time.perf_counter() - began
        self.megabytes = child.megabytes and max(child.megabytes, self.megabytes or 0)
        return seconds, json.loads(output)["test_accuracy"] if output.startswith("{") else None

    def close(self) -> None:
        pass


def start(contender: Contender, common: dict) -> Worker | Whole:
    return (Whole if contender.whole else Worker)(contender, common)
