"""`apply`, `loss` and `features`: check the shapes, then take the path that suits the platform."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxdigits.errors import InputError, check_choice
from jaxdigits.nn.model import Model, as_float, check_params, in_precision
from jaxdigits.nn.objective import Targets, check_targets, mean_cross_entropy, penalty
from jaxdigits.nn.params import Params
from jaxdigits.nn.tree import forward_with_state
from jaxdigits.tuned.accelerate import by_platform, rewritten

type Outputs = tuple[Array, dict[str, Array]]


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
    return on_best_path(partial(_outputs, model, images, key, depth), model, params, tuned, per_core=key is None)


@partial(jax.jit, static_argnames="tuned")
def loss_and_outputs(
    model: Model, params: Params, images: Array, targets: Targets, key: Array | None, tuned: bool = True
) -> tuple[Array, Outputs]:
    """The loss, and the logits and the state behind it, which carry no gradient."""
    check_batch(model, params, images, targets)

    def mean_loss(params: Params, dtype: DTypeLike) -> tuple[Array, Outputs]:
        logits, state = _outputs(model, images, key, None, params, dtype)
        return mean_cross_entropy(logits, targets), lax.stop_gradient((logits, state))

    value, outputs = on_best_path(mean_loss, model, params, tuned)
    return value + penalty(model, params), outputs


def _outputs(
    model: Model, images: Array, key: Array | None, depth: int | None, params: Params, dtype: DTypeLike
) -> Outputs:
    values, state = forward_with_state(model.nodes(params, key)[:depth], as_float(images, params))
    return values[-1].astype(dtype), state


def on_best_path[Result](
    function: Callable[[Params, DTypeLike], Result], model: Model, params: Params, tuned: bool, per_core: bool = False
) -> Result:
    """`function(params, their dtype)` in the model's precision, which on the tuned path is that of the products."""
    dtype = jnp.result_type(float, *jax.tree.leaves(params))

    def plain() -> Result:
        return function(in_precision(model, params), dtype)

    if not tuned or dtype != jnp.float32:
        return plain()
    return by_platform(lambda: rewritten(partial(function, params, dtype), model.precision, per_core), plain)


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
