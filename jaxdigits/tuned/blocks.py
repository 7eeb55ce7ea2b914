"""Work through a large batch in blocks that fit the processor's cache.

For the loss, each block runs forward and backward before the next begins. Memory then stays
flat in the batch size, and no call waits for the system to hand over fresh pages.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.sharding import PartitionSpec

from jaxdigits.nn.model import Model, as_float
from jaxdigits.nn.normalization import BatchNorm
from jaxdigits.nn.objective import cross_entropy
from jaxdigits.nn.params import Params, Path
from jaxdigits.nn.tree import Node
from jaxdigits.nn.zoo import LAYERS
from jaxdigits.tuned import network, segments

CACHE_FLOATS = 2_700_000
CORE_FLOATS = 700_000  # in evaluation, where each core works through blocks of its own
MIN_BLOCK = 16  # a vector of floats
MIN_COUPLED = 3  # with batch normalisation, cutting a batch pays only from this many blocks on

type Shared = tuple[Model, Params, Array | None, Array]  # with the key and the label smoothing
type Block = tuple[Array, Array, Array, Array]  # images, labels, their weights in the mean, the first one's index


def applies(params: Params, images: Array) -> bool:
    """The tuned path is float32, and merges the batch axis with others, which explicit sharding forbids."""
    arrays = jax.tree.leaves(params)
    sharded = any(any(jax.typeof(array).sharding.spec) for array in [images, *arrays])
    return all(array.dtype == jnp.float32 for array in arrays) and not sharded


def divisible(nodes: Sequence[Node]) -> bool:
    """True unless a layer other than BatchNorm mixes examples, or a user's layer draws random numbers."""
    return all(type(node.layer) is BatchNorm or not (node.layer.mixes_examples or _draws(node)) for node in nodes)


def output(model: Model, params: Params, images: Array, key: Array | None, depth: int | None = None) -> Array:
    """The logits, or the output of the first `depth` nodes."""
    steps = network.lay_out(nodes := model.nodes(params, key)[:depth])
    coupled = _coupled(nodes)
    blocks = _cut(images, _size(nodes, len(images), CORE_FLOATS if key is None else CACHE_FLOATS))
    if len(blocks) == 1 or (coupled and (len(blocks) < MIN_COUPLED or jax.sharding.get_abstract_mesh().size > 1)):
        return network.forward(steps, as_float(images, params), model.precision)
    return segments.forward(steps, blocks, len(images), model.precision, coupled)[0]


def can_measure(model: Model, params: Params, images: Array) -> bool:
    """Whether `statistics` serves this model."""
    only_moments = all(type(node.layer) is BatchNorm for node in model.nodes() if node.layer.statistics)
    return only_moments and applies(params, images) and divisible(model.nodes())


def statistics(model: Model, params: Params, images: Array) -> dict[Path, dict[str, Array]]:
    """The moments that each batch normalisation finds in `images`, without dropout."""
    blocks = _cut(images, _size(nodes := model.nodes(params), len(images), CACHE_FLOATS))
    _, found = segments.forward(network.lay_out(nodes), blocks, len(images), model.precision, measuring=True)
    return {path: dict(zip(BatchNorm.statistics, moments, strict=True)) for path, moments in found.items()}


def mean_cross_entropy(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array
) -> tuple[Array, Array]:
    """The mean and the logits. Only the mean may be differentiated."""
    mesh, nodes = jax.sharding.get_abstract_mesh(), model.nodes(params, key)
    independent = divisible(nodes) and not _coupled(nodes)
    devices = max(mesh.size, 1) if mesh.are_all_axes_auto else 1
    size = _size(nodes, -(-len(images) // devices), CACHE_FLOATS)
    if size == len(images) or mesh.manual_axes or not independent:  # shard_map would sum each block over devices
        whole = (_whole if mesh.manual_axes else output)(model, params, images, key)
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


def _whole(model: Model, params: Params, images: Array, key: Array | None, first: Array | int = 0) -> Array:
    return network.forward(network.lay_out(model.nodes(params, key)), as_float(images, params), model.precision, first)


def _coupled(nodes: Sequence[Node]) -> bool:
    return any(node.layer.mixes_examples and node.key is not None for node in nodes)


def _draws(node: Node) -> bool:
    """Whether a user's layer reads its key. Every block would then get the same random numbers."""
    if node.key is None or node.ends or type(node.layer) in LAYERS:
        return False
    x = jax.ShapeDtypeStruct((1, *node.input_shape), jnp.float32)
    jaxpr = jax.make_jaxpr(lambda key, x: node.layer.forward(node.params, x, key))(node.key, x).jaxpr
    return any(used is jaxpr.invars[0] for equation in jaxpr.eqns for used in equation.invars)


def _size(nodes: Sequence[Node], images: int, floats: int) -> int:
    """The images in a block: whole vectors of them, with little padding and few blocks."""
    most = max(floats // network.footprint(network.lay_out(nodes)), MIN_BLOCK)
    if images <= most or not divisible(nodes):
        return images

    def cost(size: int) -> float:  # in images; padding also copies the batch
        return -(-images // size) * (size + most / 8) + images / 10 * (images % size > 0)

    return min(range(most - most % MIN_BLOCK, most // 3, -MIN_BLOCK), key=cost)


def _cut(array: Array, size: int, devices: int = 1) -> Array:
    """Blocks of `size`, equally many for each device, filled up with zeros."""
    padding = [(0, -len(array) % (size * devices))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(-1, size, *array.shape[1:])


def _share(shared: Shared, block: Block) -> tuple[Array, Array]:
    (model, params, key, smoothing), (images, labels, weights, first) = shared, block
    block_logits = _whole(model, params, images, key, first)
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
