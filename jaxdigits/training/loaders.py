"""How images reach the device: all at once, in chunks read ahead from a large array, or from a user's batches."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdigits.data.batches import concatenated
from jaxdigits.data.dataset import Batch
from jaxdigits.data.fitting import Shape, resize_images
from jaxdigits.training.devices import Devices
from jaxdigits.training.schedule import Schedule

MAX_STEPS = 128  # in one compiled call
CHUNK_BYTES = 2**23
STATISTICS_IMAGES = 1024
SCORED_AT_ONCE = 2**16


class Chunk(NamedTuple):
    """The data of some steps. `indices` (steps, batch size) picks each step's images, and None means all of them."""

    data: Batch
    indices: np.ndarray | None
    num_valid: np.ndarray


class Loader:
    """Keeps `data` on the device, fitted to `shape`, and shuffles its `members` for each epoch by `seed`.

    An array of seeds gives `indices` an axis after the steps. Any step can be loaded again, for a rollback.
    """

    chunk_steps = MAX_STEPS

    def __init__(
        self, schedule: Schedule, data: Batch, members: np.ndarray, shape: Shape, seed: Any, devices: Devices
    ) -> None:
        self.schedule, self.data, self.members, self.shape, self.devices = schedule, data, members, shape, devices
        self.batch_shape = (*np.shape(seed), schedule.batch_size)

        @lru_cache(1)
        def order(epoch: int) -> np.ndarray:
            orders = [np.random.default_rng([each, epoch]).permutation(members) for each in np.ravel(seed)]
            return np.reshape(orders, (*np.shape(seed), -1))

        self.order = order

    @cached_property
    def resident(self) -> Batch:
        """The data on the device. A full batch has only the members, in order."""
        data = _rows(self.data, self.members) if self.schedule.num_batches == 1 else self.data
        return self.devices.replicate(self._fitted(data))

    def load(self, steps: range) -> Chunk:
        """Data for as many of `steps` as one chunk holds. It is empty only when the data has ended."""
        indices = None if self.schedule.num_batches == 1 else self.indices(steps)
        return Chunk(self.resident, indices, self.schedule.num_valid(steps))

    def indices(self, steps: range) -> np.ndarray:
        """Each step's images in `data`. The last batch of a pass is filled up with the images that began the pass."""
        size, places = self.schedule.batch_size, (divmod(step, self.schedule.num_batches) for step in steps)
        batches = [self.order(epoch).take(turn * size + np.arange(size), -1, mode="wrap") for epoch, turn in places]
        return np.array(batches, np.int32).reshape(len(steps), *self.batch_shape)

    def sample(self) -> np.ndarray:
        """Images to measure statistics on. Their number is a power of two, so that few programs are compiled."""
        count = _power_of_two(len(self.members))
        return self._take(self.members[np.arange(count) * len(self.members) // count]).images

    def everything(self) -> Iterator[Batch]:
        """All training images, a part at a time."""
        return map(self._take, np.split(self.members, range(SCORED_AT_ONCE, len(self.members), SCORED_AT_ONCE)))

    def _take(self, index: np.ndarray) -> Batch:
        return self._fitted(_rows(self.data, index))

    def _fitted(self, data: Batch) -> Batch:
        return data._replace(images=resize_images(data.images, self.shape))


class StreamingLoader(Loader):
    """While one chunk of steps trains, a thread gathers the next."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.chunk_steps = min(max(CHUNK_BYTES // math.prod((*self.batch_shape, *self.shape)), 1), MAX_STEPS)
        self._reader = ThreadPoolExecutor(1)
        self._chunks: dict[int, Future[Chunk]] = {}

    def load(self, steps: range) -> Chunk:
        number, start = divmod(steps.start, self.chunk_steps)
        for ahead in (number, number + 1):
            if ahead not in self._chunks:
                self._chunks[ahead] = self._reader.submit(self._read, ahead * self.chunk_steps)
        self._chunks.pop(number - 3, None)
        data, indices, num_valid = self._chunks[number].result()
        assert indices is not None
        return Chunk(data, indices[start:][: len(steps)], num_valid[start:][: len(steps)])

    def _read(self, first: int) -> Chunk:
        data, num_valid = self._gather(range(first, min(first + self.chunk_steps, self.schedule.steps)))
        indices = np.arange(len(data.images), dtype=np.int32).reshape(-1, *self.batch_shape)
        missing = self.chunk_steps * math.prod(self.batch_shape) - indices.size  # equal chunks share a compilation
        padded = jax.tree.map(lambda array: np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1)), data)
        return Chunk(self.devices.replicate(padded), indices, num_valid)

    def _gather(self, steps: range) -> tuple[Batch, np.ndarray]:
        return self._take(self.indices(steps).ravel()), self.schedule.num_valid(steps)


class BatchLoader(StreamingLoader):
    """A user's batches, in their order. `data` is the first of them, and then the latest chunk."""

    def __init__(self, schedule: Schedule, first: Batch, batches: Iterable[Batch], seed: int, devices: Devices) -> None:
        super().__init__(schedule, first, np.arange(0), first.images.shape[1:], seed, devices)
        self.batches = iter(batches)

    def sample(self) -> np.ndarray:
        (latest,) = self.everything()
        return latest.images[: _power_of_two(len(latest.images))]

    def everything(self) -> Iterator[Batch]:
        yield self._reader.submit(lambda: self.data).result()  # after any read in progress, so timing plays no part

    def _gather(self, steps: range) -> tuple[Batch, np.ndarray]:
        batches = list(islice(self.batches, len(steps)))
        filled = [_rows(batch, np.arange(self.schedule.batch_size) % len(batch.images)) for batch in batches]
        data = concatenated([_rows(self.data, np.arange(0)), *filled])
        if len(batches) == self.chunk_steps or not steps.start:
            self.data = data
        return data, np.array([len(batch.images) for batch in batches], int)


def array_loader(
    schedule: Schedule, data: Batch, members: np.ndarray, shape: Shape, seed: Any, devices: Devices
) -> Loader:
    """The loader that suits the size of the images."""
    streamed = len(data.images) * math.prod(shape) > devices.capacity and schedule.num_batches > 1
    return (StreamingLoader if streamed else Loader)(schedule, data, members, shape, seed, devices)


def _rows(data: Batch, index: np.ndarray) -> Batch:
    return jax.tree.map(lambda array: array.take(index, axis=0), data)


def _power_of_two(available: int) -> int:
    return min(STATISTICS_IMAGES, 1 << (available.bit_length() - 1))
