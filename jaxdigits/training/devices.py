"""The mesh of devices that a run trains on, in one process or in several."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxdigits.compiled import jit_for
from jaxdigits.data.aligned import aligned
from jaxdigits.errors import SettingError

CPU_CAPACITY = 2**28  # the bytes of images that are worth a second copy in memory


class Devices:
    """By default, every device of every process, or the one that `jax.default_device` names. One needs no `mesh`."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        default = jax.config.jax_default_device
        if devices is None:
            devices = jax.devices(default) if isinstance(default, str | None) else [default]
        if not (local := [device for device in devices if device.process_index == jax.process_index()]):
            raise SettingError("The devices to train on must include one of this process.")
        self.first, self.single_process = local[0], len(local) == len(devices)
        self.mesh = Mesh(np.array(devices), ("batch",), axis_types=(AxisType.Auto,)) if len(devices) > 1 else None
        self.is_primary = devices[0].process_index == jax.process_index()

    @property
    def capacity(self) -> int:
        """The bytes of images that may stay on a device."""
        limit = self.first.platform != "cpu" and (self.first.memory_stats() or {}).get("bytes_limit")
        return limit // 4 if limit else CPU_CAPACITY

    def jit(self, function: Callable) -> Callable:
        """`jit_for` these devices. With one for each core, each runs its operations alone."""
        if self.mesh and len(self.mesh.local_devices) >= (os.process_cpu_count() or 1):
            return jit_for(self.first.platform, function, threads=False)
        return jit_for(self.first.platform, function)

    def replicate(self, tree: Any, copy: bool = False) -> Any:
        """The tree on every device. With `copy` it shares no memory with the original, so either may be donated."""
        if not self.mesh:
            if self.first.platform == "cpu" and not copy:  # which then reads NumPy's memory in place
                tree = jax.tree.map(aligned, tree)
            return jax.device_put(tree, self.first, may_alias=not copy)
        whole, local = NamedSharding(self.mesh, PartitionSpec()), self.mesh.local_devices

        def put(array: Any) -> jax.Array:  # one `device_put` would first compare the array across processes
            copies = [jax.device_put(array, device, may_alias=not copy) for device in local]
            return jax.make_array_from_single_device_arrays(np.shape(array), whole, copies)

        return jax.tree.map(put, tree)

    def local(self, tree: Any) -> Any:
        """A replicated tree, on this process's first device."""
        return jax.tree.map(lambda array: array.addressable_data(0), tree) if self.mesh else tree

    def copy(self, tree: Any) -> Any:
        """A copy of a replicated tree."""
        return self.replicate(self.local(tree), copy=True)

    def all_max(self, *numbers: int) -> list[int]:
        """The maximum of each number over all processes, which lets them take the same decision."""
        if self.single_process:
            return list(numbers)
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(np.array(numbers, np.int32)).max(axis=0).tolist()
