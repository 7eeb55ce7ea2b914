"""The optimisers that recipes name, as optax transformations."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxdigits.errors import SettingError, check_choice
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Params, flatten, leaf_name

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
        velocity = optax.trace(self.momentum, self.nesterov) if self.momentum else optax.identity()
        adam = optax.scale_by_adam(self.momentum, 0.95 if self.kind == "muon" else 0.999, nesterov=self.nesterov)
        decay = optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity()
        descend = optax.scale(-rate)
        hidden, other = {
            "sgd": ((decay, descend, velocity), (descend, velocity)),
            "adam": ((adam, decay, descend), (adam, descend)),
            "muon": (
                (velocity, optax.stateless_with_tree_map(orthogonalize), decay, descend),
                (adam, optax.scale(-rate * self.adam_ratio)),
            ),
        }[self.kind]

        def roles(params: Params) -> Params:
            layers = [node for node in model.nodes(params) if not node.ends]
            weights = [f"{n.name}/kernel" for n in layers if any(x.ndim > 1 for x in jax.tree.leaves(n.params))]
            inner = {name for name in flatten(params) if name.endswith("/kernel") and name not in weights[-1:]}
            return jax.tree.map_with_path(lambda path, _: "hidden" if leaf_name(path) in inner else "other", params)

        return optax.partition({"hidden": optax.chain(*hidden), "other": optax.chain(*other)}, roles)


def orthogonalize(update: Array, _: Array | None = None) -> Array:
    """Bring the singular values of a kernel's update, as (inputs, outputs), near to 1.

    Each Newton-Schulz step is X ← X p(XᵀX). Unlike `optax.contrib.muon`, this iterates on the small matrix
    XᵀX alone. It starts from that matrix's norm, a closer bound than X's own, which saves a step.
    """
    x = update.reshape(-1, update.shape[-1])
    tall = x.shape[0] >= x.shape[1]
    a, b, c = NEWTON_SCHULZ
    with jax.default_matmul_precision("highest"):
        gram = x.T @ x if tall else x @ x.T
        trace = jnp.trace(gram) + 1e-20  # divided out first, so that the squares cannot underflow
        size = trace * (jnp.linalg.norm(gram / trace) + 1e-6)
        identity = jnp.eye(len(gram), dtype=x.dtype)

        def step(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            gram, product = carry
            factor = a * identity + b * gram + c * (gram @ gram)
            return factor @ gram @ factor, product @ factor

        _, product = jax.lax.fori_loop(0, NEWTON_SCHULZ_STEPS, step, (gram / size, identity * jax.lax.rsqrt(size)))
        return (x @ product if tall else product @ x).reshape(update.shape)
