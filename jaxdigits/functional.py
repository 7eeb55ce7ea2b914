"""`apply`, `loss` and `features`: check the shapes, then take the path that suits the platform."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxdigits.errors import InputError, check_choice
from jaxdigits.nn.model import Model, as_float, check_params, in_precision
from jaxdigits.nn.objective import Targets, check_targets, mean_cross_entropy, penalty
from jaxdigits.nn.params import Params
from jaxdigits.nn.tree import forward_with_state
from jaxdigits.tuned import blocks

type Outputs = tuple[Array, dict[str, Array]]

known_platform = jax.make_user_context()  # where the caller knows it, only that platform's path is traced


def apply(model: Model, params: Params, images: ArrayLike, *, key: Array | None = None, tuned: bool = True) -> Array:
    """The logits (N, classes) of `images` (N, H, W, C), which are uint8 or floats in [0, 1].

    A `key` means training mode. `tuned=False` takes the plain `lax` path on every platform.

    >>> jd.apply(model, params, images).shape
    (4, 10)
    """
    return output_and_state(model, params, images, key, tuned)[0]


def features(model: Model, params: Params, images: ArrayLike, layer: str) -> Array:
    """The output (N, ...) of one of `model.names`, for `images` (N, H, W, C) in evaluation mode.

    >>> jd.features(model, params, images, "flatten1").shape
    (4, 784)
    """
    check_choice("layer", layer, names := model.names)
    return output_and_state(model, params, images, None, True, names.index(layer) + 1)[0]


def loss(
    model: Model,
    params: Params,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    key: Array | None = None,
    label_smoothing: Array | float = 0.0,
    weights: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
    tuned: bool = True,
) -> Array:
    """The mean cross-entropy for `labels`, integers (N,) or probabilities (N, classes), plus the layers' L2 terms.

    With `weights` (N,) or `class_weights` (classes,), the mean is weighted, and is normalised as in PyTorch.
    A label outside the classes, or a negative weight, gives NaN. The other arguments are those of `apply`.

    >>> jax.grad(jd.loss, argnums=1)(model, params, images, labels)["dense1"]["kernel"].shape
    (784, 10)
    """
    targets = Targets.of(labels, label_smoothing, weights, class_weights)
    return loss_and_outputs(model, params, images, targets, key, tuned)[0]


@partial(jax.jit, static_argnames=("tuned", "depth"))
def output_and_state(
    model: Model, params: Params, images: Array, key: Array | None, tuned: bool = True, depth: int | None = None
) -> Outputs:
    """The logits or the output of the first `depth` nodes, and by name the arrays of `model.state` after this batch."""
    check_batch(model, params, images)

    def plain() -> Outputs:
        lowered = in_precision(model, params)
        values, state = forward_with_state(model.nodes(lowered, key)[:depth], as_float(images, lowered))
        return as_float(values[-1], params), state

    tuned = tuned and blocks.applies(params, images) and not model.state
    return by_platform(tuned, lambda: (blocks.output(model, params, images, key, depth), {}), plain)


@partial(jax.jit, static_argnames="tuned")
def loss_and_outputs(
    model: Model, params: Params, images: Array, targets: Targets, key: Array | None, tuned: bool = True
) -> tuple[Array, Outputs]:
    """The loss, and the logits and the state behind it, which carry no gradient."""
    check_batch(model, params, images, targets)
    logits, state = output_and_state(model, params, images, key, tuned)
    return mean_cross_entropy(logits, targets) + penalty(model, params), lax.stop_gradient((logits, state))


def by_platform[Result](tuned: bool, cpu: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """`cpu()` on a CPU if `tuned`, and else `plain()`."""
    if tuned and known_platform.value is None:
        return lax.platform_dependent(cpu=cpu, default=plain)
    return cpu() if tuned and known_platform.value == "cpu" else plain()


def check_batch(model: Model, params: Params, images: Array | np.ndarray, targets: Targets | None = None) -> None:
    """Check shapes and dtypes, which is all that is known while tracing."""
    if any(isinstance(array, list | tuple) for array in (images, *(targets or ()))):
        raise InputError("Images and labels must be arrays, not lists.")
    if images.shape[1:] != model.input_shape or not len(images):
        expected = ", ".join(map(str, model.input_shape))
        raise InputError(f"The model takes images of shape (N, {expected}) with N > 0, not {images.shape}.")
    if images.dtype != jnp.uint8 and not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(f"Images must be uint8, or floats in [0, 1], not {images.dtype}.")
    if targets:
        check_targets(targets, len(images), model.classes)
    check_params(model, params)
