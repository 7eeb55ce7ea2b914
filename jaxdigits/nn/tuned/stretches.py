"""The forward pass over a batch in blocks. A batch normalisation that measures needs them all, and ends a stretch."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jax import Array, lax

from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, as_float
from jaxdigits.nn.normalization import BatchNorm
from jaxdigits.nn.tuned.elementwise import Moments, measure
from jaxdigits.nn.tuned.network import Step, follow, route
from jaxdigits.nn.tuned.rows import KEPT, fence


def forward(
    model: Model, params: Params, blocks: Array, key: Array | None, count: int, measuring: bool
) -> tuple[Array, dict[str, Moments]]:
    """The logits of the first `count` images of `blocks` (blocks, size, H, W, C), and each layer's measured moments."""
    starts = blocks.shape[1] * np.arange(len(blocks))
    real = starts[:, None] + np.arange(blocks.shape[1]) < count

    def stretch(steps: Sequence[Step], x: Array) -> Array:
        """The backward pass makes the large temporaries anew, which is quicker than fetching them from memory."""

        @partial(jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(KEPT))
        def each(block: tuple[Array, Array]) -> Array:
            return fence(follow(steps, as_float(block[0], params), model.precision, block[1]))

        return lax.map(each, (x, starts))

    x, steps, found = blocks, list[Step](), {}
    for step in route(model, params, key):
        if measuring and type(step.stage.layer) is BatchNorm:
            x = stretch(steps, x)
            found[step.stage.name] = _measure(x, step, real)
            steps, step = [], step._replace(moments=found[step.stage.name])
        steps.append(step)
    return stretch(steps, x).reshape(-1, model.classes)[:count], found


def _measure(x: Array, step: Step, real: np.ndarray) -> Moments:
    """Over all blocks of x, and the images in them that are `real` (blocks, size)."""
    others = [1 + place for place, axis in enumerate(step.order) if axis]
    shares = np.expand_dims(real / real.sum(), others).astype(np.float32)
    return measure(x, 1 + step.channels, None if real.all() else shares)
