"""Arrays whose axes lie in memory in any order, so that a value keeps its layout from one kernel to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdigits.tuned.rows import barrier

type Shape = tuple[int, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Laid:
    """A value whose axis `order[i]` is axis i of `array`. An axis that is broadcast may be left at length 1."""

    array: Array
    order: Shape = field(metadata={"static": True})

    @classmethod
    def plain(cls, array: Array) -> Laid:
        return cls(array, tuple(range(len(getattr(array, "shape", ())))))

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape[self.order.index(axis)] for axis in range(len(self.order)))

    @property
    def long_axes(self) -> list[int]:
        """The order without the axes of length 1, whose places make no difference."""
        return [axis for place, axis in enumerate(self.order) if self.array.shape[place] > 1]

    def permuted[Item](self, items: Sequence[Item]) -> tuple[Item, ...]:
        """One item for each of the value's axes, in the order of the array's."""
        return tuple(items[axis] for axis in self.order)

    def expanded(self, shape: Shape) -> Laid:
        """At its full `shape`."""
        if not self.order or self.shape == shape:
            return self
        return Laid(jnp.broadcast_to(self.array, self.permuted(shape)), self.order)

    def filled(self, axis: int, length: int) -> Laid:
        """With the last entry along an axis repeated up to `length`. Zeros could lead to NaN."""
        place, present = self.order.index(axis), self.shape[axis]
        if present == length:
            return self
        last = lax.slice_in_dim(self.array, present - 1, present, axis=place)
        return Laid(jnp.concatenate([self.array, jnp.repeat(last, length - present, place)], place), self.order)

    def masked(self, axis: int, real: Laid) -> Laid:
        """With zeros along an axis wherever the vector `real` is false."""
        mask = lax.broadcast_in_dim(real.array, self.array.shape, [self.order.index(axis)])
        return Laid(lax.select(mask, self.array, lax.full_like(self.array, 0)), self.order)

    def laid(self, order: Sequence[int] | None = None, fused: bool = False) -> Array:
        """The array with its axes in that order, by default the usual one. Unless `fused`, in a pass of its own."""
        if (order := tuple(sorted(self.order) if order is None else order)) == self.order:
            return self.array
        moved = [self.long_axes.index(axis) for axis in order if axis in self.long_axes]
        x, shape = self.array, tuple(self.shape[axis] for axis in order)
        if moved != sorted(moved):  # axes of length 1 would slow XLA's loops
            x = lax.squeeze(x, np.flatnonzero(np.equal(x.shape, 1)).tolist())
            x = lax.transpose(x, moved) if fused else barrier(lax.transpose(barrier(x), moved))
        return lax.reshape(x, shape)
