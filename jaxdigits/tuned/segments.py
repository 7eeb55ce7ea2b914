"""The forward pass over a batch in blocks. A batch normalisation that measures needs them all, and ends a segment."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdigits.nn.model import as_float
from jaxdigits.nn.normalization import BatchNorm
from jaxdigits.nn.params import Path
from jaxdigits.tuned.elementwise import Moments, batch_moments
from jaxdigits.tuned.network import Step, Values, result, run
from jaxdigits.tuned.rows import KEPT, barrier


def forward(
    steps: Sequence[Step], blocks: Array, count: int, precision: str, measuring: bool
) -> tuple[Array, dict[Path, Moments]]:
    """The output for the first `count` images of `blocks` (blocks, size, H, W, C), and the measured moments."""
    starts = blocks.shape[1] * np.arange(len(blocks))
    real = starts[:, None] + np.arange(blocks.shape[1]) < count

    def run_segment(segment: Sequence[Step], later: Sequence[Step], values: Values) -> Values:
        """The values that `later` steps read. Recomputing the rest on the way back is quicker than storing it."""

        @partial(jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(KEPT))
        def each(block: tuple[Values, Array]) -> Values:
            given, first = block
            found = run(segment, {number: _float(x) for number, x in given.items()}, precision, first)
            if not later:
                return {0: barrier(result(segment, found))}
            return {step.number: barrier(found[step.number]) for step in segment if step.number in _read_by(later)}

        return lax.map(each, ({number: values[number] for number in _read_by(segment) & values.keys()}, starts))

    values, segment, measured = {0: blocks}, list[Step](), {}
    for index, step in enumerate(steps):
        if measuring and type(step.node.layer) is BatchNorm:
            values |= run_segment(segment, steps[index:], values) if segment else {}
            measured[step.node.path] = _moments(_float(values[step.node.source]), step, real)
            segment, step = [], step._replace(moments=measured[step.node.path])
        segment.append(step)
    return run_segment(segment, [], values)[0].reshape(-1, *steps[-1].node.output_shape)[:count], measured


def _float(x: Array) -> Array:
    """The images stay uint8 until a block reads them."""
    return as_float(x, {"like": jnp.float32(0)})


def _read_by(steps: Sequence[Step]) -> set[int]:
    return {source for step in steps for source, _ in step.inputs}


def _moments(x: Array, step: Step, real: np.ndarray) -> Moments:
    """Over all blocks of x, and the images in them that are `real` (blocks, size)."""
    others = [1 + place for place, axis in enumerate(step.takes) if axis]
    shares = np.expand_dims(real / real.sum(), others).astype(np.float32)
    return batch_moments(x, 1 + step.channels, None if real.all() else shares)
