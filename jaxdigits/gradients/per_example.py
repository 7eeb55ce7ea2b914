"""Each image's own gradient, worked out a chunk of images at a time."""

from collections.abc import Callable
from copy import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdigits.errors import SettingError
from jaxdigits.nn.forward import check_batch, loss
from jaxdigits.nn.layer import Params, Weights
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.model import Model
from jaxdigits.nn.tuned.plans import FEW_CHANNELS
from jaxdigits.nn.tuned.rows import fence

CHUNK = 16


class _PatchConv(Conv):
    """A convolution as one product with all patches. Winograd's kernel transform only pays over a batch."""

    @property
    def kind(self) -> str:
        return "conv"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        (height, width, filters), x = self.output_shape(x.shape[1:]), jnp.pad(x, ((0, 0), *self.margins, (0, 0)))
        rows = fence(jnp.concatenate([fence(x)[:, :, j : j + width] for j in range(self.window[1])], axis=-1))
        patches = fence(jnp.concatenate([rows[:, i : i + height] for i in range(self.window[0])], axis=-1))
        y = patches.reshape(-1, patches.shape[-1]) @ params["kernel"].reshape(-1, filters)
        return self.add_bias(params, y.reshape(-1, height, width, filters))


@partial(jax.jit, static_argnames="chunk")
def per_example_grads(
    model: Model, params: Params, images: Array, labels: Array, *, label_smoothing: float = 0.0, chunk: int = CHUNK
) -> Params:
    """The tree of `params` with a first axis N, for `images` (N, H, W, C) and `labels` (N,) in evaluation mode.

    Each includes the L2 terms, so their mean is the gradient of `loss`.
    """
    return _each(lambda grads: grads, model, params, images, labels, label_smoothing, chunk)


@partial(jax.jit, static_argnames="chunk")
def per_example_norms(
    model: Model, params: Params, images: Array, labels: Array, *, label_smoothing: float = 0.0, chunk: int = CHUNK
) -> Array:
    """The L2 norms (N,) of `per_example_grads`, of which only `chunk` are ever in memory."""

    def norm(grads: Params) -> Array:
        return jnp.sqrt(sum(jnp.sum(array**2) for array in jax.tree.leaves(grads)))

    return _each(norm, model, params, images, labels, label_smoothing, chunk)


def _each(
    keep: Callable[[Params], Any], model: Model, params: Params, images: Array, labels: Array, eps: float, chunk: int
) -> Any:
    check_batch(model, params, images, labels)
    if chunk < 1:
        raise SettingError(f"The chunk must be 1 or more, not {chunk}.")

    layers = [
        _PatchConv(**vars(layer)) if type(layer) is Conv and shape[-1] > FEW_CHANNELS else layer
        for layer, shape in zip(model.layers, model.shapes, strict=False)
    ]
    model = replace(model, layers=layers)

    def one(example: tuple[Array, Array]) -> Any:
        image, label = example
        return keep(jax.grad(loss, argnums=1)(model, params, image[None], label[None], label_smoothing=eps))

    return lax.map(one, (images, labels), batch_size=min(chunk, len(images)))
