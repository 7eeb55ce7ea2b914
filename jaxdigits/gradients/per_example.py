"""Each image's own gradient, worked out a chunk of images at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.errors import SettingError
from jaxdigits.functional import check_batch, loss
from jaxdigits.nn.model import Model
from jaxdigits.nn.objective import Targets
from jaxdigits.nn.params import Params

CHUNK = 16


@partial(jax.jit, static_argnames="chunk")
def per_example_grads(
    model: Model, params: Params, images: Array, labels: Array, *, label_smoothing: float = 0.0, chunk: int = CHUNK
) -> Params:
    """The tree of `params` with a first axis N, for `images` (N, H, W, C) and `labels` (N,) in evaluation mode.

    Each includes the L2 terms, so their mean is the gradient of `loss`.

    >>> jd.per_example_grads(model, params, images, labels)["dense1"]["kernel"].shape
    (4, 784, 10)
    """
    return _each(lambda grads: grads, model, params, images, labels, label_smoothing, chunk)


@partial(jax.jit, static_argnames="chunk")
def per_example_norms(
    model: Model, params: Params, images: Array, labels: Array, *, label_smoothing: float = 0.0, chunk: int = CHUNK
) -> Array:
    """The L2 norms (N,) of `per_example_grads`, of which only `chunk` are ever in memory.

    >>> jd.per_example_norms(model, params, images, labels).shape
    (4,)
    """

    def norm(grads: Params) -> Array:
        return jnp.sqrt(sum(jnp.sum(array**2) for array in jax.tree.leaves(grads)))

    return _each(norm, model, params, images, labels, label_smoothing, chunk)


def _each(
    keep: Callable[[Params], Any], model: Model, params: Params, images: Array, labels: Array, eps: float, chunk: int
) -> Any:
    check_batch(model, params, images, Targets(labels))
    if chunk < 1:
        raise SettingError(f"The chunk must be 1 or more, not {chunk}.")

    def one(example: tuple[Array, Array]) -> Any:
        image, label = example
        return keep(jax.grad(loss, argnums=1)(model, params, image[None], label[None], label_smoothing=eps))

    return lax.map(one, (images, labels), batch_size=min(chunk, len(images)))
