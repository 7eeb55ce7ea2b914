"""The forward pass over a batch in blocks. In training, batch normalisation needs all blocks, and so ends a stretch."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model, as_float
from jaxdigits.nn.normalization import BatchNorm
from jaxdigits.nn.tuned.elementwise import Moments, along, measure
from jaxdigits.nn.tuned.network import Step, follow, route
from jaxdigits.nn.tuned.rows import KEPT, fence


def forward(model: Model, params: Params, blocks: Array, key: Array | None, count: int) -> Array:
    """The logits of the first `count` images of `blocks` (blocks, size, H, W, C). The rest is padding."""
    starts = blocks.shape[1] * jnp.arange(len(blocks))
    real = starts[:, None] + jnp.arange(blocks.shape[1])[None] < count

    def stretch(steps: Sequence[Step], until: Step | None, x: Array) -> tuple[Array, Moments | None]:
        """The backward pass makes the large temporaries anew, which is quicker than fetching them from memory."""

        @partial(jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(KEPT))
        def each(block: tuple[Array, Array, Array]) -> tuple[Array, Moments | None]:
            y = fence(follow(steps, as_float(block[0], params), model.precision, block[1]))
            return y, until and _measure(y, until, block[2])

        return lax.map(each, (x, starts, real))

    x, steps, weights = blocks, list[Step](), real.sum(axis=1, dtype=jnp.float32) / count
    for step in route(model, params, key):
        if key is not None and type(step.stage.layer) is BatchNorm:
            x, moments = stretch(steps, step, x)
            assert moments
            mean, spread = measure(moments[0], 1, along(weights, moments[0], 0))
            steps, step = [], step._replace(moments=(mean, spread + weights @ moments[1]))
        steps.append(step)
    return stretch(steps, None, x)[0].reshape(-1, model.classes)[:count]


def _measure(x: Array, step: Step, real: Array) -> Moments:
    share = len(real) * x.shape[step.channels] / x.size / real.sum(dtype=x.dtype)
    return measure(x, step.channels, along(real.astype(x.dtype) * share, x, step.order.index(0)))
