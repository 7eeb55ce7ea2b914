"""`apply`, `loss` and `features`: check the shapes, then take the path that suits the platform."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxdigits.errors import InputError, check_choice
from jaxdigits.nn.model import Model, activations, as_float, check_params, in_precision
from jaxdigits.nn.objective import cross_entropy, penalty
from jaxdigits.nn.params import Params
from jaxdigits.nn.tree import forward_pass
from jaxdigits.tuned import blocks

known_platform = jax.make_user_context()  # where the caller knows it, only that platform's path is traced


def apply(model: Model, params: Params, images: ArrayLike, *, key: Array | None = None, tuned: bool = True) -> Array:
    """The logits (N, classes) of `images` (N, H, W, C), which are uint8 or floats in [0, 1].

    A `key` means training mode. `tuned=False` takes the plain `lax` path on every platform.

    >>> jd.apply(model, params, images).shape
    (4, 10)
    """
    return _output(model, params, images, key, tuned)


def features(model: Model, params: Params, images: ArrayLike, layer: str) -> Array:
    """The output (N, ...) of one of `model.names`, for `images` (N, H, W, C) in evaluation mode.

    >>> jd.features(model, params, images, "flatten1").shape
    (4, 784)
    """
    check_choice("layer", layer, names := model.names)
    return _output(model, params, images, None, True, names.index(layer) + 1)


def loss(
    model: Model,
    params: Params,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array | None = None,
    label_smoothing: Array | float = 0.0,
    tuned: bool = True,
) -> Array:
    """The mean cross-entropy for integer `labels` (N,), plus the layers' L2 terms.

    A label outside the classes gives NaN. The other arguments are those of `apply`.

    >>> jax.grad(jd.loss, argnums=1)(model, params, images, labels)["dense1"]["kernel"].shape
    (784, 10)
    """
    return loss_and_logits(model, params, images, labels, key, label_smoothing, tuned)[0]


@partial(jax.jit, static_argnames=("tuned", "depth"))
def _output(
    model: Model, params: Params, images: Array, key: Array | None, tuned: bool, depth: int | None = None
) -> Array:
    check_batch(model, params, images)

    def plain() -> Array:
        lowered = in_precision(model, params)
        return as_float(forward_pass(model.nodes(lowered, key)[:depth], as_float(images, lowered))[-1], params)

    return by_platform(
        tuned and blocks.applies(params, images), lambda: blocks.output(model, params, images, key, depth), plain
    )


@partial(jax.jit, static_argnames="tuned")
def loss_and_logits(
    model: Model, params: Params, images: Array, labels: Array, key: Array | None, smoothing: Array, tuned: bool = True
) -> tuple[Array, Array]:
    """The loss, and for metrics the logits behind it, which carry no gradient."""
    check_batch(model, params, images, labels)

    def plain() -> tuple[Array, Array]:
        logits = activations(model, params, images, key)[-1]
        return cross_entropy(logits, labels, smoothing).mean(), logits

    value, logits = by_platform(
        tuned and blocks.applies(params, images),
        cpu=lambda: blocks.mean_cross_entropy(model, params, images, labels, key, smoothing),
        plain=plain,
    )
    return value + penalty(model, params), lax.stop_gradient(logits)


def by_platform[Result](tuned: bool, cpu: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """`cpu()` on a CPU if `tuned`, and else `plain()`."""
    if tuned and known_platform.value is None:
        return lax.platform_dependent(cpu=cpu, default=plain)
    return cpu() if tuned and known_platform.value == "cpu" else plain()


def check_batch(
    model: Model, params: Params, images: Array | np.ndarray, labels: Array | np.ndarray | None = None
) -> None:
    """Check shapes and dtypes, which is all that is known while tracing."""
    if isinstance(images, list | tuple) or isinstance(labels, list | tuple):
        raise InputError("Images and labels must be arrays, not lists.")
    if images.shape[1:] != model.input_shape or not len(images):
        expected = ", ".join(map(str, model.input_shape))
        raise InputError(f"The model takes images of shape (N, {expected}) with N > 0, not {images.shape}.")
    if images.dtype != jnp.uint8 and not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(f"Images must be uint8, or floats in [0, 1], not {images.dtype}.")
    if labels is not None and (labels.shape != images.shape[:1] or not jnp.issubdtype(labels.dtype, jnp.integer)):
        raise InputError(f"Labels must be integers of shape ({len(images)},), not {labels.dtype} {labels.shape}.")
    check_params(model, params)
