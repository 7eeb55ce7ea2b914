"""One run over several processes, by `jax.distributed`."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import jax
import numpy as np

from jaxdigits.cli.terminal import describe, say
from jaxdigits.errors import InputError, SettingError

OPTIONS = ("coordinator", "processes", "process_id")
PATIENCE = 30  # seconds of silence, after which a process counts as dead


@contextmanager
def joined(coordinator: str | None, processes: int | None, number: int | None, device: str | None) -> Iterator[None]:
    """Connect, if the options or the environment call for it. After an error, leave without waiting for the others."""
    try:
        _connect(coordinator, processes, number, device)
    except jax.errors.JaxRuntimeError as error:
        raise InputError(f"The processes cannot connect. Is the coordinator's port in use? Cause: {error}") from None
    if jax.distributed.is_initialized():  # the collectives chatter on standard output, which is for results
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)
    try:
        yield
    except Exception as error:
        if not jax.distributed.is_initialized():
            raise
        if isinstance(error, InputError | OSError | MemoryError):
            say(f"Error: {describe(error)}")
        elif "gloo" in str(error).lower() or isinstance(error, jax.errors.JaxRuntimeError):
            say(f"Error: The processes cannot go on together, and one may have died. Use --resume. Cause: {error}")
        else:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(2 if isinstance(error, SettingError) else 1)


def _connect(coordinator: str | None, processes: int | None, number: int | None, device: str | None) -> None:
    common = {"heartbeat_timeout_seconds": PATIENCE}
    if (coordinator, processes, number) != (None, None, None):
        if coordinator is None or processes is None or number is None or number >= processes:
            raise SettingError("Give --coordinator HOST:PORT, --processes N and a --process-id under N, all three.")
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise SettingError(f"--coordinator takes HOST:PORT, such as node1:7000, not {coordinator!r}.")
        say(f"Process {number} waits for the others at {coordinator}")
        bind = {
            "coordinator_bind_address": coordinator,  # not every interface
            "cluster_detection_method": "deactivate",
        }
        jax.distributed.initialize(coordinator, processes, number, **bind | common)  # type: ignore[arg-type]
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:  # set by srun, and not by a batch script alone
        jax.distributed.initialize(**common)  # type: ignore[arg-type]
    elif device in (None, "tpu") and importlib.util.find_spec("libtpu"):
        with suppress(ValueError):  # JAX found no pod
            jax.distributed.initialize(**common)  # type: ignore[arg-type]


def from_first(text: str) -> str:
    """The first process's text, in every process."""
    if jax.process_count() == 1:
        return text
    from jax.experimental.multihost_utils import broadcast_one_to_all

    padded = np.frombuffer(os.fsencode(text).ljust(4096, b"\0"), np.uint8)
    return os.fsdecode(np.asarray(broadcast_one_to_all(padded), np.uint8).tobytes().rstrip(b"\0"))
