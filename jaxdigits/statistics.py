"""`update_statistics`: measure what layers such as batch normalisation evaluate with."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxdigits.functional import by_platform, check_batch
from jaxdigits.nn.model import Model, as_float
from jaxdigits.nn.params import Params, Path, with_entry
from jaxdigits.nn.tree import node_output
from jaxdigits.tuned import blocks

BATCH = 128

type Measured = dict[Path, dict[str, Array]]


def update_statistics(model: Model, params: Params, images: ArrayLike) -> Params:
    """`params` with each layer's statistics measured on `images` (N, H, W, C), without dropout.

    A model with no statistics gets its parameters back unchanged.

    >>> model = jd.Model((1, 1, 1), [jd.BatchNorm(), jd.Flatten()])
    >>> images = np.array([0.25, 0.75], np.float32).reshape(2, 1, 1, 1)
    >>> jd.update_statistics(model, jd.init(model, jax.random.key(0)), images)["norm1"]["mean"].tolist()
    [0.5]
    """
    for path, statistics in (_measure(model, params, images) if model.statistics else {}).items():
        for name, value in statistics.items():
            params = with_entry(params, (*path, name), value)
    return params


@jax.jit
def _measure(model: Model, params: Params, images: Array) -> Measured:
    check_batch(model, params, images)

    def measure(batch: Array) -> Measured:
        return by_platform(
            blocks.can_measure(model, params, images),
            cpu=lambda: blocks.statistics(model, params, batch),
            plain=lambda: _measure_batch(model, params, batch),
        )

    # Equal batches need no padding. Each takes every nth image, so that sorted data gives mixed batches.
    count = -(-len(images) // BATCH)
    batches = jnp.swapaxes(images[: len(images) // count * count].reshape(-1, count, *images.shape[1:]), 0, 1)
    measured = lax.map(measure, batches)
    return {node.path: node.layer.combine(measured[node.path]) for node in model.nodes() if node.layer.statistics}


def _measure_batch(model: Model, params: Params, images: Array) -> Measured:
    """Each layer evaluates with what it has just measured."""
    values, measured = [as_float(images, params)], {}
    for node in model.nodes(params):
        if node.layer.statistics:
            measured[node.path] = node.layer.measure(node.params, values[node.source])
            node = node._replace(params=node.params | measured[node.path])
        values.append(node_output(node, values))
    return measured
