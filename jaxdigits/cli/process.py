"""Process-wide settings: the device, the compilation cache, messages and Ctrl-C."""

import logging
import os
import platform
import shutil
import signal
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from PIL import Image

from jaxdigits.cli.terminal import say
from jaxdigits.compiled import program_cache
from jaxdigits.data.archives import as_given
from jaxdigits.data.downloads import cache_folder
from jaxdigits.data.pictures import MAX_PIXELS
from jaxdigits.errors import InputError, check_choice
from jaxdigits.tuned.memory import keep_memory

INSTALL_HINTS = {
    "cpu": "Unset JAX_PLATFORMS",
    "gpu": 'Run pip install "jax[cuda13]"',
    "tpu": 'Run pip install "jax[tpu]"',
}


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(as_given(record.getMessage()))


def set_up(device: str | None = None, trains: bool = False) -> str:
    """Prepare the process for a command, and return the name of the device that it will compute on."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("jaxdigits")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # pictures have their own limit
    if trains:
        keep_memory()
    if device is not None:
        _choose(device)
    _cache_compilations()
    return device or jax.default_backend()


def _choose(device: str) -> None:
    check_choice("device", device, INSTALL_HINTS)
    try:
        jax.devices(device)
    except RuntimeError:
        raise InputError(f"JAX finds no {device.upper()}. {INSTALL_HINTS[device]}, or leave out --device.") from None
    jax.config.update("jax_default_device", device)


def _cache_compilations() -> None:
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    # Code compiled for one processor can fail on another, and home folders are shared across clusters.
    folder = cache_folder() / "compiled" / f"{jax.__version__}-{zlib.crc32(platform.node().encode()):08x}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if not os.access(folder, os.W_OK):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        program_cache.folder = folder
    show = warnings.showwarning

    def mend_cache(message: Warning | str, *details: Any, **more: Any) -> None:
        """JAX compiles anew after a damaged entry, but never replaces it."""
        if "persistent compilation cache entry" not in str(message):
            return show(message, *details, **more)
        shutil.rmtree(folder, ignore_errors=True)

    warnings.showwarning = mend_cache


def describe_devices(platform: str) -> str:
    count, processes = jax.device_count(platform), jax.process_count()
    return platform if count == 1 else f"{count} {platform} devices" + f" in {processes} processes" * (processes > 1)


class Stop:
    """Called, it says whether a stop was requested. `status` is the exit status for that signal."""

    requested, status = False, 128 + signal.SIGINT

    def __call__(self) -> bool:
        return self.requested


@contextmanager
def stop_on_signal() -> Iterator[Stop]:
    """Turn Ctrl-C and SIGTERM into a request to stop. A second Ctrl-C interrupts at once."""
    stop = Stop()

    def request(number: int, _: object) -> None:
        stop.requested, stop.status = True, 128 + number
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
