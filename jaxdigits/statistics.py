"""`update_statistics`: measure what layers such as batch normalisation evaluate with."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxdigits.functional import check_batch, on_best_path, output_and_state
from jaxdigits.nn.freezing import Names, freeze
from jaxdigits.nn.model import Model, as_float
from jaxdigits.nn.params import Params, Path, flatten, is_within, with_entry, with_leaves
from jaxdigits.nn.tree import node_output

BATCH = 128
RUNNING_STEPS = 500  # after which an average with a momentum of 0.99 keeps under 1% of its start

type Measured = dict[Path, dict[str, Array]]


def update_statistics(model: Model, params: Params, images: ArrayLike, *, frozen: Names = ()) -> Params:
    """`params` with each layer's statistics measured on `images` (N, H, W, C), without dropout.

    The layers named in `frozen` keep theirs, and a model with no statistics gets its parameters back unchanged.
    The running averages of a Flax or Equinox network follow 500 batches of the images, in training mode.

    >>> model = jd.Model((1, 1, 1), [jd.BatchNorm(), jd.Flatten()])
    >>> images = np.array([0.25, 0.75], np.float32).reshape(2, 1, 1, 1)
    >>> jd.update_statistics(model, jd.init(model, jax.random.key(0)), images)["norm1"]["mean"].tolist()
    [0.5]
    """
    model = freeze(model, frozen)
    if model.state:
        params = with_leaves(params, _run_averages(model, params, images))
    for path, statistics in (_measure(model, params, images) if model.statistics else {}).items():
        for name, value in statistics.items():
            params = with_entry(params, (*path, name), value)
    return params


@jax.jit
def _measure(model: Model, params: Params, images: Array) -> Measured:
    check_batch(model, params, images)

    def measure(batch: Array) -> Measured:
        return on_best_path(partial(_measure_batch, model, batch), model, params, tuned=True)

    measured = lax.map(measure, _batches(images))
    return {node.path: node.layer.combine(measured[node.path]) for node in model.nodes() if node.layer.statistics}


@jax.jit
def _run_averages(model: Model, params: Params, images: Array) -> dict[str, Array]:
    check_batch(model, params, images)
    batches = _batches(images)

    def step(number: Array, state: dict[str, Array]) -> dict[str, Array]:
        batch, key = batches[number % len(batches)], jax.random.key(number)
        return state | output_and_state(model, with_leaves(params, state), batch, key)[1]

    start = {name: array for name, array in flatten(params).items() if is_within(name, model.state)}
    return lax.fori_loop(0, RUNNING_STEPS, step, start)


def _batches(images: Array) -> Array:
    """Equal batches need no padding. Each takes every nth image, so that sorted data gives mixed batches."""
    count = -(-len(images) // BATCH)
    return jnp.swapaxes(images[: len(images) // count * count].reshape(-1, count, *images.shape[1:]), 0, 1)


def _measure_batch(model: Model, images: Array, params: Params, dtype: DTypeLike) -> Measured:
    """Each layer evaluates with what it has just measured."""
    values, measured = [as_float(images, params)], {}
    for node in model.nodes(params):
        if node.layer.statistics:
            measured[node.path] = node.layer.measure(node.params, values[node.source].astype(dtype))
            node = node._replace(params=node.params | measured[node.path])
        values.append(node_output(node, values))
    return measured
