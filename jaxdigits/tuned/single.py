"""A model's form for one image at a time, where Winograd's transform of the kernel does not pay."""

import jax.numpy as jnp
from jax import Array

from jaxdigits.nn.edits import map_layers
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.linear import Conv
from jaxdigits.nn.model import Model
from jaxdigits.nn.params import Weights
from jaxdigits.nn.tree import Node
from jaxdigits.tuned.plans import FEW_CHANNELS
from jaxdigits.tuned.rows import barrier


class _PatchConv(Conv):
    """A convolution as one product with all patches."""

    @property
    def kind(self) -> str:
        return "conv"

    def forward(self, params: Weights, x: Array, key: Array | None) -> Array:
        (height, width, filters), step = self.output_shape(x.shape[1:]), self.stride
        x = barrier(jnp.pad(x, ((0, 0), *self.margins(x.shape[1:]), (0, 0))))
        rows = barrier(jnp.concatenate([x[:, :, j : j + step * width : step] for j in range(self.window[1])], axis=-1))
        patches = barrier(
            jnp.concatenate([rows[:, i : i + step * height : step] for i in range(self.window[0])], axis=-1)
        )
        y = patches.reshape(-1, patches.shape[-1]) @ params["kernel"].reshape(-1, filters)
        return self.add_bias(params, y.reshape(-1, height, width, filters))


def for_single_images(model: Model) -> Model:
    """The same function with the same parameters."""

    def patched(node: Node) -> Layer:
        wide = type(node.layer) is Conv and node.input_shape[-1] > FEW_CHANNELS
        return _PatchConv(**vars(node.layer)) if wide else node.layer

    return map_layers(model, patched)
