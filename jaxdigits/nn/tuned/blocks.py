"""Work through a large batch in blocks that fit the processor's cache.

For the loss, each block runs forward and backward before the next begins. Memory then stays
flat in the batch size, and no call waits for the system to hand over fresh pages.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.sharding import PartitionSpec

from jaxdigits.nn.layer import Params
from jaxdigits.nn.model import Model
from jaxdigits.nn.objective import cross_entropy
from jaxdigits.nn.tuned import network

CACHE_FLOATS = 2_700_000
SMALLEST_BLOCK = 16

Shared = tuple[Model, Params, Array | None, Array]  # with the key and the label smoothing
Block = tuple[Array, Array, Array, Array]  # images, labels, their weights in the mean, the first one's index


def logits(model: Model, params: Params, images: Array, key: Array | None) -> Array:
    count = _count(model, images, key)
    if count == 1:
        return network.forward(model, params, images, key)
    blocks = _cut(images, count)
    starts = blocks.shape[1] * jnp.arange(count)
    each = lax.map(lambda block: network.forward(model, params, block[0], key, block[1]), (blocks, starts))
    return each.reshape(-1, model.classes)[: len(images)]


def mean_cross_entropy(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array
) -> tuple[Array, Array]:
    """The mean and the logits. Only the mean may be differentiated."""
    mesh = jax.sharding.get_abstract_mesh()
    devices = mesh.size if mesh.are_all_axes_auto and network.independent(model, training=key is not None) else 1
    count = devices * _count(model, images[: -(-len(images) // devices)], key)
    if count == 1 or mesh.manual_axes:  # shard_map would sum each block over devices
        whole = network.forward(model, params, images, key)
        return cross_entropy(whole, labels, smoothing).mean(), whole
    weights = _cut(jnp.full(len(images), 1 / len(images), jnp.float32), count)
    blocks = _cut(images, count), _cut(labels, count), weights, weights.shape[1] * jnp.arange(count)
    total = partial(_total, (model, params, key, smoothing))
    if devices > 1:  # each device takes whole blocks, since the layout within one cannot be divided
        shares = jax.tree.map(lambda array: array.reshape(devices, -1, *array.shape[1:]), blocks)
        value, each = jax.vmap(total)(lax.with_sharding_constraint(shares, PartitionSpec(mesh.axis_names)))
    else:
        value, each = total(blocks)
    return value.sum(), each.reshape(-1, model.classes)[: len(images)]


def _count(model: Model, images: Array, key: Array | None) -> int:
    if not network.independent(model, training=key is not None):
        return 1
    fewest = -(-len(images) // max(CACHE_FLOATS // network.footprint(model), SMALLEST_BLOCK))
    return next((count for count in range(fewest, 2 * fewest) if len(images) % count == 0), fewest)


def _cut(array: Array, count: int) -> Array:
    """`count` equal blocks, the last filled up with zeros."""
    padding = [(0, -len(array) % count)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(count, -1, *array.shape[1:])


def _share(shared: Shared, block: Block) -> tuple[Array, Array]:
    (model, params, key, smoothing), (images, labels, weights, first) = shared, block
    block_logits = network.forward(model, params, images, key, first)
    return jnp.sum(weights * cross_entropy(block_logits, labels, smoothing)), block_logits


@jax.custom_jvp
def _total(shared: Shared, blocks: Block) -> tuple[Array, Array]:
    shares, each = lax.map(lambda block: _share(shared, block), blocks)
    return shares.sum(), each


def _total_jvp(primals: tuple[Shared, Block], tangents: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The tangent of a scalar is its gradient dotted with the input tangents, so find the gradient at once."""
    (shared, blocks), (shared_tangents, (image_tangents, *_)) = primals, tangents
    leaves, tree = jax.tree.flatten(shared)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(shared_tangents)) if not isinstance(t, SymbolicZero)}
    images_move = not isinstance(image_tangents, SymbolicZero)

    def share(chosen: dict[int, Array], images: Array | None, block: Block) -> tuple[Array, Array]:
        merged = jax.tree.unflatten(tree, [chosen.get(index, leaf) for index, leaf in enumerate(leaves)])
        return _share(merged, block if images is None else (images, *block[1:]))

    def add_block(total: dict[int, Array], block: Block) -> tuple[dict[int, Array], Any]:
        differentiate = jax.value_and_grad(share, argnums=(0, 1), has_aux=True)
        outputs, (grads, image_grads) = differentiate(chosen, block[0] if images_move else None, block)
        return jax.tree.map(jnp.add, total, grads), (outputs, image_grads)

    chosen = {index: leaves[index] for index in moving}
    grads, ((shares, each), image_grads) = lax.scan(add_block, jax.tree.map(jnp.zeros_like, chosen), blocks)
    pairs = [(grads[index], moving[index]) for index in moving] + [(image_grads, image_tangents)] * images_move
    tangent = sum((jnp.sum(grad * direction) for grad, direction in pairs), jnp.zeros((), shares.dtype))
    return (shares.sum(), each), (tangent, jnp.zeros_like(each))


_total.defjvp(_total_jvp, symbolic_zeros=True)
