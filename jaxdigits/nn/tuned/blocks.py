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
from jaxdigits.nn.normalization import STATISTICS
from jaxdigits.nn.objective import cross_entropy
from jaxdigits.nn.tuned import network, stretches

CACHE_FLOATS = 2_700_000
CORE_FLOATS = 700_000  # in evaluation, where each core works through blocks of its own
SMALLEST_BLOCK = 16  # a vector of floats
FEWEST_COUPLED = 3  # the blocks from which a batch gains in spite of batch normalisation

type Shared = tuple[Model, Params, Array | None, Array]  # with the key and the label smoothing
type Block = tuple[Array, Array, Array, Array]  # images, labels, their weights in the mean, the first one's index


def logits(model: Model, params: Params, images: Array, key: Array | None) -> Array:
    coupled = _coupled(model, key)
    blocks = _cut(images, _size(model, len(images), CORE_FLOATS if key is None else CACHE_FLOATS))
    if len(blocks) == 1 or (coupled and (len(blocks) < FEWEST_COUPLED or jax.sharding.get_abstract_mesh().size > 1)):
        return network.forward(model, params, images, key)
    return stretches.forward(model, params, blocks, key, len(images), coupled)[0]


def statistics(model: Model, params: Params, images: Array) -> Params:
    """The moments that each batch normalisation finds in `images`, without dropout."""
    blocks = _cut(images, _size(model, len(images), CACHE_FLOATS))
    _, found = stretches.forward(model, params, blocks, None, len(images), measuring=True)
    return {name: dict(zip(STATISTICS, moments, strict=True)) for name, moments in found.items()}


def mean_cross_entropy(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array
) -> tuple[Array, Array]:
    """The mean and the logits. Only the mean may be differentiated."""
    mesh, independent = jax.sharding.get_abstract_mesh(), network.known(model) and not _coupled(model, key)
    devices = max(mesh.size, 1) if mesh.are_all_axes_auto else 1
    size = _size(model, -(-len(images) // devices), CACHE_FLOATS)
    if size == len(images) or mesh.manual_axes or not independent:  # shard_map would sum each block over devices
        whole = (network.forward if mesh.manual_axes else logits)(model, params, images, key)
        return cross_entropy(whole, labels, smoothing).mean(), whole
    cut = partial(_cut, size=size, devices=devices)
    weights = cut(jnp.full(len(images), 1 / len(images), jnp.float32))
    blocks = cut(images), cut(labels), weights, size * jnp.arange(len(weights))
    total = partial(_total, (model, params, key, smoothing))
    if devices > 1:  # each device takes whole blocks, since the layout within one cannot be divided
        shares = jax.tree.map(lambda array: array.reshape(devices, -1, *array.shape[1:]), blocks)
        value, each = jax.vmap(total)(lax.with_sharding_constraint(shares, PartitionSpec(mesh.axis_names)))
    else:
        value, each = total(blocks)
    return value.sum(), each.reshape(-1, model.classes)[: len(images)]


def _coupled(model: Model, key: Array | None) -> bool:
    return model.normalizes and key is not None


def _size(model: Model, images: int, floats: int) -> int:
    """The images in a block: whole vectors of them, with little padding and few blocks."""
    most = max(floats // network.footprint(model), SMALLEST_BLOCK)
    if images <= most or not network.known(model):
        return images

    def cost(size: int) -> float:  # in images; padding also copies the batch
        return -(-images // size) * (size + most / 8) + images / 10 * (images % size > 0)

    return min(range(most - most % SMALLEST_BLOCK, most // 3, -SMALLEST_BLOCK), key=cost)


def _cut(array: Array, size: int, devices: int = 1) -> Array:
    """Blocks of `size`, equally many for each device, filled up with zeros."""
    padding = [(0, -len(array) % (size * devices))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(-1, size, *array.shape[1:])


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
