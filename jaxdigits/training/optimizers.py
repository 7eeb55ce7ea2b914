"""The optimisers that recipes name, as optax transformations."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxdigits.errors import SettingError, check_choice
from jaxdigits.nn.model import Model, abstract_params
from jaxdigits.nn.params import Params, flatten, leaf_name, with_leaves

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the quintic of Keller Jordan et al.'s Muon (2024)
NEWTON_SCHULZ_STEPS = 3


@dataclass(frozen=True)
class Optimizer:
    """How gradients become updates.

    "sgd" keeps the rate inside the velocity, as Keras does. "adam" takes `momentum` as β₁. "muon"
    orthogonalises the hidden kernels' updates, and gives the other arrays to Adam at `adam_ratio`
    times the rate. `weight_decay` shrinks the hidden kernels by rate x weight_decay at each step.
    """

    kind: Literal["sgd", "adam", "muon"] = "sgd"
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0
    adam_ratio: float = 0.1

    def __post_init__(self) -> None:
        check_choice("optimizer", self.kind, ("sgd", "adam", "muon"))
        if not (0 <= self.momentum < 1 and 0 <= self.weight_decay <= 1e9 and 0 <= self.adam_ratio <= 1e9):
            raise SettingError(f"Momentum must be in [0, 1), and the other numbers from 0 to 1e9: {self}.")

    def build(self, rate: Array | float, model: Model) -> optax.GradientTransformation:
        """The transformation at one `rate`, on which its state does not depend. All kernels but the last are hidden."""
        kernels = hidden_kernels(model)

        def orthogonalize_all(updates: Params, _: Params | None) -> Params:
            return with_leaves(updates, {name: orthogonalize(x, kernels[name]) for name, x in flatten(updates).items()})

        velocity = optax.trace(self.momentum, self.nesterov) if self.momentum else optax.identity()
        adam = optax.scale_by_adam(self.momentum, 0.95 if self.kind == "muon" else 0.999, nesterov=self.nesterov)
        decay = optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity()
        descend = optax.scale(-rate)
        hidden, other = {
            "sgd": ((decay, descend, velocity), (descend, velocity)),
            "adam": ((adam, decay, descend), (adam, descend)),
            "muon": (
                (velocity, optax.stateless(orthogonalize_all), decay, descend),
                (adam, optax.scale(-rate * self.adam_ratio)),
            ),
        }[self.kind]

        def roles(params: Params) -> Params:
            return jax.tree.map_with_path(lambda path, _: "hidden" if leaf_name(path) in kernels else "other", params)

        return optax.partition({"hidden": optax.chain(*hidden), "other": optax.chain(*other)}, roles)


def hidden_kernels(model: Model) -> dict[str, int]:
    """The `hidden_kernels` of all layers. The output's kernel is in the last layer that has a matrix."""
    layers = [node for node in model.nodes(abstract_params(model)) if not node.ends]
    last = [node.name for node in layers if any(x.ndim > 1 for x in jax.tree.leaves(node.params))][-1:]
    return {
        node.full_name(name): rows
        for node in layers
        for name, rows in node.layer.hidden_kernels(node.params, node.name in last).items()
    }


def orthogonalize(update: Array, rows: int = -1) -> Array:
    """Bring the singular values of a kernel's update near to 1, as a matrix whose rows are the axes before `rows`.

    Each Newton-Schulz step is X ← X p(XᵀX). Unlike `optax.contrib.muon`, this iterates on the small matrix
    XᵀX alone. It starts from that matrix's norm, a closer bound than X's own, which saves a step.
    """
    x = update.reshape(math.prod(update.shape[:rows]), -1)
    tall = x.shape[0] >= x.shape[1]
    a, b, c = NEWTON_SCHULZ
    with jax.default_matmul_precision("highest"):
        gram = x.T @ x if tall else x @ x.T
        trace = jnp.trace(gram) + 1e-20  # divided out first, so that the squares cannot underflow
        size = trace * (jnp.linalg.norm(gram / trace) + 1e-6)
        identity, gram, factors = jnp.eye(len(gram), dtype=x.dtype), gram / size, []
        for _ in range(NEWTON_SCHULZ_STEPS):
            factors.append(factor := a * identity + b * gram + c * (gram @ gram))
            gram = factor @ gram @ factor
        product = reduce(jnp.matmul, factors) * jax.lax.rsqrt(size)
        return (x @ product if tall else product @ x).reshape(update.shape)
