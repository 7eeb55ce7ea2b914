"""How the package compiles its own programs, and keeps them between runs of the command line."""

import hashlib
import os
import pickle
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax._src.config import enable_compilation_cache
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jaxlib.xla_client import get_topology_for_devices

from jaxdigits.tuned.accelerate import known_platform


@cache
def jit_for(platform: str, function: Callable, donate: bool = True, threads: bool = True) -> Callable:
    """`jax.jit` that traces only this platform's path, with the first argument static and the second donated.

    Without `threads`, a CPU device does not divide its elementwise operations among the cores.
    """

    @wraps(function)
    def traced(*arguments: Any, **named: Any) -> Any:
        with known_platform(platform):
            return function(*arguments, **named)

    options: dict[str, Any] = {"xla_backend_optimization_level": 1}  # as fast as 3, and compiled sooner
    options |= {} if threads else {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    options = options if platform == "cpu" else {}
    return jax.jit(traced, static_argnums=0, donate_argnums=(1,) * donate, compiler_options=options)


class ProgramCache:
    """Compiled programs in a folder, found by their arguments. JAX's own cache finds one only after tracing it.

    The key knows no code but the package's, so this is for the command line, where no user's code runs.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._programs: dict[str, Callable] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def __call__(self, jitted: Any) -> Callable:
        """A function from `jit_for`, which uses the folder if there is one."""

        def call(static: Any, *arguments: Any, **named: Any) -> Any:
            leaves, tree = jax.tree.flatten((arguments, named))
            key = repr((jitted.__name__, static, tree, [*map(jax.typeof, leaves)]))
            with self._locks[key]:
                if key not in self._programs:
                    self._programs[key] = self._find(key, lambda: jitted.lower(static, *arguments, **named).compile())
            return self._programs[key](*arguments, **named)

        return call if self.folder else jitted

    def _find(self, key: str, make: Callable[[], jax.stages.Compiled]) -> Callable:
        assert self.folder
        processor = get_topology_for_devices(jax.devices()).fingerprint(), os.process_cpu_count()
        settings = jax.config.values, os.environ.get("XLA_FLAGS"), processor
        path = self.folder / f"{hashlib.sha256(repr((key, settings, _code())).encode()).hexdigest()}-program"
        with suppress(Exception):  # whatever is wrong with the file, it is replaced
            return deserialize_and_load(*pickle.loads(zlib.decompress(path.read_bytes())))
        with enable_compilation_cache(False):  # a program that JAX's cache gave is saved without its code
            program = make()
        with suppress(OSError):
            path.write_bytes(zlib.compress(pickle.dumps(serialize(program)), 0))  # for its checksum
        return program


@cache
def _code() -> list[Any]:
    """What changes when the package or a library that it traces is edited or upgraded."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return [*map(version, ("jax", "jaxlib", "numpy", "optax")), *(zlib.crc32(file.read_bytes()) for file in files)]


program_cache = ProgramCache()
