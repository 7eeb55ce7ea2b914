"""A Flax Linen network in a user's own loop, with one compiled call for each step."""

from collections.abc import Callable
from functools import partial

import jax
import optax
from flax import linen as nn
from tasks import Task, Timed


class Network(nn.Module):
    """From a description as in a model file, in training mode."""

    layers: list[dict]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.layers:
            x = self.layer(layer["type"], layer["settings"], x)
        return x

    def layer(self, kind: str, settings: dict, x: jax.Array) -> jax.Array:
        window = (settings.get("size"),) * 2
        match kind:
            case "Conv":
                stride, padding = settings.get("stride", 1), settings["padding"].upper()
                return nn.Conv(settings["filters"], window, stride, padding, use_bias=settings["bias"])(x)
            case "Dense":
                return nn.Dense(settings["units"])(x)
            case "BatchNorm":
                return nn.BatchNorm(use_running_average=False)(x)
            case "MaxPool":
                return nn.max_pool(x, window, window)
            case "AvgPool":
                return nn.avg_pool(x, window, window)
            case "GlobalAvgPool":
                return x.mean(axis=(1, 2))
            case "Flatten":
                return x.reshape(len(x), -1)
            case "Residual":
                return Network(settings["layers"])(x) + Network(settings["shortcut"])(x)
        return {"ReLU": nn.relu}[kind](x)


def train(task: Task, wrap: Callable = lambda function: function) -> Timed:
    """`wrap` is applied to the loss function. With `task.compiling`, a run traces and compiles the step anew."""
    network, optimizer, data = Network(task.network["layers"]), optax.sgd(0.01), jax.device_put(task.split())
    variables = jax.jit(network.init)(jax.random.key(0), data[0][:1] / 255)
    first = variables["params"], variables.get("batch_stats", {}), optimizer.init(variables["params"])

    @wrap
    def loss(params: dict, statistics: dict, images: jax.Array, labels: jax.Array) -> tuple[jax.Array, dict]:
        logits, new = network.apply({"params": params, "batch_stats": statistics}, images, mutable="batch_stats")
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), new.get("batch_stats", {})

    @partial(jax.jit, donate_argnums=0)
    def step(state: tuple, data: tuple, index: jax.Array) -> tuple:
        params, statistics, moments = state
        grads, statistics = jax.grad(loss, has_aux=True)(params, statistics, data[0][index] / 255, data[1][index])
        updates, moments = optimizer.update(grads, moments)
        return optax.apply_updates(params, updates), statistics, moments

    def run(seed: int) -> None:
        state = jax.device_put(first, may_alias=False)
        for index in task.batches(len(data[1]), seed):
            state = step(state, data, index)
        jax.block_until_ready(state)

    def compile_step(seed: int) -> None:
        jax.clear_caches()
        step.lower(first, data, task.batches(len(data[1]), seed)[0]).compile()

    return compile_step if task.compiling else run
