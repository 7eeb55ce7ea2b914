"""How images reach the device: all at once, in windows read ahead from a large array, or from a user's batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jaxdigits.data.aligned import aligned
from jaxdigits.data.dataset import Split
from jaxdigits.data.fitting import Shape, fit_images
from jaxdigits.training.calls import ROWS
from jaxdigits.training.team import Team
from jaxdigits.training.timetable import Timetable

WINDOW_BYTES = 2**23
SAMPLE = 1024
CHUNK = 2**16


class Portion(NamedTuple):
    """The data of some steps. `batches` (seeds, steps, batch size) indexes the arrays; None means all of them."""

    images: Any
    labels: Any
    batches: np.ndarray | None
    fresh: list[int]


class Feed:
    """The training images are the timetables' members of `split`, fitted to `shape`. There is a table for each seed."""

    def __init__(self, tables: Sequence[Timetable], split: Split, shape: Shape, team: Team) -> None:
        self.tables, self.table, self.split, self.shape, self.team = tables, tables[0], split, shape, team

    def portion(self, first: int, count: int) -> Portion:
        """From step `first` on. It may hold fewer than `count` steps, and none if the data has ended."""
        raise NotImplementedError

    def sample(self) -> np.ndarray:
        """Images to measure statistics on."""
        members = self.table.members
        count = _sample_size(len(members))
        return self._take(members[np.arange(count) * len(members) // count]).images

    def chunks(self) -> Iterator[Split]:
        """All training images."""
        members = self.table.members
        return (self._take(members[start : start + CHUNK]) for start in range(0, len(members), CHUNK))

    def _take(self, index: np.ndarray) -> Split:
        return Split(fit_images(self.split.images.take(index, axis=0), self.shape), self.split.labels[index])

    def _batches(self, steps: range) -> np.ndarray:
        batches = [[table.batch(step) for step in steps] for table in self.tables]
        return np.array(batches, np.int32).reshape(len(self.tables), len(steps), self.table.batch_size)


class Resident(Feed):
    """All images stay on the device."""

    def __init__(self, tables: Sequence[Timetable], split: Split, shape: Shape, team: Team) -> None:
        super().__init__(tables, Split(aligned(fit_images(split.images, shape)), split.labels), shape, team)
        self.whole = self.table.per_epoch == 1
        chosen = self.split.take(self.table.members) if self.whole else self.split
        self.arrays = team.put((chosen.images, chosen.labels))

    def portion(self, first: int, count: int) -> Portion:
        steps = range(first, first + count)
        images, labels = self.arrays
        return Portion(images, labels, None if self.whole else self._batches(steps), [*map(self.table.fresh, steps)])


class Streamed(Feed):
    """While one window of steps trains, a thread gathers the next. The one before is kept for a retreat."""

    def __init__(self, tables: Sequence[Timetable], split: Split, shape: Shape, team: Team) -> None:
        super().__init__(tables, split, shape, team)
        step_bytes = len(tables) * self.table.batch_size * math.prod(shape)
        self.length = min(max(WINDOW_BYTES // step_bytes, 1), ROWS)
        self._reader = ThreadPoolExecutor(1)
        self._windows: dict[int, Future[Portion]] = {}

    def portion(self, first: int, count: int) -> Portion:
        number, start = divmod(first, self.length)
        for ahead in (number, number + 1):
            if ahead not in self._windows:
                self._windows[ahead] = self._reader.submit(self._window, ahead * self.length)
        self._windows.pop(number - 3, None)
        images, labels, batches, fresh = self._windows[number].result()
        assert batches is not None
        fresh = fresh[start : start + count]
        return Portion(images, labels, batches[:, start : start + len(fresh)], fresh)

    def _window(self, first: int) -> Portion:
        gathered, fresh = self._gather(range(first, min(first + self.length, self.table.steps)))
        size = len(self.tables) * self.length * self.table.batch_size  # always the same, so nothing compiles anew
        padded = [np.pad(each, [(0, size - len(each))] + [(0, 0)] * (each.ndim - 1)) for each in gathered]
        places = np.arange(len(gathered[0]), dtype=np.int32).reshape(len(self.tables), -1, self.table.batch_size)
        images, labels = self.team.put(padded)
        return Portion(images, labels, places, fresh)

    def _gather(self, steps: range) -> tuple[tuple[np.ndarray, np.ndarray], list[int]]:
        chosen = self._take(self._batches(steps).ravel())
        return (chosen.images, chosen.labels), [*map(self.table.fresh, steps)]


class Drawn(Streamed):
    """A user's batches, in their order. `split` is the first, and then the latest window, to stand for them all."""

    def __init__(self, table: Timetable, batches: Iterable[Split], first: Split, shape: Shape, team: Team) -> None:
        super().__init__([table], first, shape, team)
        self.batches = iter(batches)

    def sample(self) -> np.ndarray:
        images = self._settled().images
        return images[: _sample_size(len(images))]

    def chunks(self) -> Iterator[Split]:
        yield self._settled()

    def _settled(self) -> Split:
        return self._reader.submit(lambda: self.split).result()  # after any read in progress, so timing plays no part

    def _gather(self, steps: range) -> tuple[tuple[np.ndarray, np.ndarray], list[int]]:
        size, batches = self.table.batch_size, list(islice(self.batches, len(steps)))
        filled = [batch.take(np.arange(size) % len(batch)) for batch in batches]
        images = np.concatenate([self.split.images[:0], *(batch.images for batch in filled)])
        labels = np.concatenate([self.split.labels[:0], *(batch.labels for batch in filled)])
        if len(batches) == self.length or not steps.start:
            self.split = Split(images, labels)
        return (images, labels), [*map(len, batches)]


def _sample_size(available: int) -> int:
    """A power of two, so that there are few programs to compile."""
    return min(SAMPLE, 1 << (available.bit_length() - 1))


def array_feed(tables: Sequence[Timetable], split: Split, shape: Shape, team: Team) -> Feed:
    large = len(split) * math.prod(shape) > team.room
    return (Streamed if large and tables[0].per_epoch > 1 else Resident)(tables, split, shape, team)
