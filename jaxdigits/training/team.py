"""The devices that a run trains on, in one process or in several."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxdigits.errors import SettingError

CPU_ROOM = 2**28  # the bytes of images that are worth a second copy in memory


class Team:
    """By default, every device of every process, or the one that `jax.default_device` names."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        default = jax.config.jax_default_device
        if devices is None:
            devices = jax.devices(default) if isinstance(default, str | None) else [default]
        if not (own := [device for device in devices if device.process_index == jax.process_index()]):
            raise SettingError("The devices to train on must include one of this process.")
        self.device, self.alone = own[0], len(own) == len(devices)
        self.mesh = Mesh(np.array(devices), ("batch",), axis_types=(AxisType.Auto,)) if len(devices) > 1 else None
        self.leads = devices[0].process_index == jax.process_index()

    @property
    def room(self) -> int:
        """The bytes of images that may stay on a device."""
        limit = self.device.platform != "cpu" and (self.device.memory_stats() or {}).get("bytes_limit")
        return limit // 4 if limit else CPU_ROOM

    def put(self, tree: Any) -> Any:
        """A copy on every device."""
        if not self.mesh:
            return jax.device_put(tree, self.device)
        whole = NamedSharding(self.mesh, PartitionSpec())
        return jax.tree.map(lambda array: _spread(array, whole), tree)

    def own(self, tree: Any) -> Any:
        """This process's copy, on one device."""
        return jax.tree.map(lambda array: array.addressable_data(0), tree) if self.mesh else tree

    def largest(self, *numbers: int) -> list[int]:
        """The maximum of each number over all processes, so that all decide alike."""
        if self.alone:
            return list(numbers)
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(np.array(numbers, np.int32)).max(axis=0).tolist()


def _spread(array: Any, sharding: NamedSharding) -> jax.Array:
    """`device_put` would first compare the array across processes."""
    copies = [jax.device_put(array, device) for device in sharding.mesh.local_devices]
    return jax.make_array_from_single_device_arrays(np.shape(array), sharding, copies)
