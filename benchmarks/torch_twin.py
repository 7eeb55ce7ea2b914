"""A reference network and its weights, rebuilt from PyTorch's own layers."""

import numpy as np
import torch
from torch import nn

import jaxdigits as jd

REFERENCE = ("mlp", "lenet", "svhn-cnn", "face-cnn")


class FlattenChannelsLast(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def to_torch(array: np.ndarray) -> torch.Tensor:
    """Kernels go from (height, width, in, out) to (out, in, height, width), and from (in, out) to (out, in)."""
    tensor = torch.tensor(np.asarray(array))
    return tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.t()


def images_to_torch(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images).permute(0, 3, 1, 2)


def twin(model: jd.Model, params: dict) -> nn.Sequential:
    network = nn.Sequential()
    for name, layer, shape in zip(model.names, model.layers, model.shapes, strict=False):
        match layer:
            case jd.Conv():
                module = nn.Conv2d(shape[-1], layer.filters, layer.size, padding=layer.margins[0][0])
            case jd.Dense():
                module = nn.Linear(shape[0], layer.units)
            case jd.Dropout():
                module = nn.Dropout(layer.rate)
            case _:
                module = {jd.ReLU: nn.ReLU(), jd.MaxPool: nn.MaxPool2d(2), jd.Flatten: FlattenChannelsLast()}[
                    type(layer)
                ]
        if name in params:
            module.weight.data, module.bias.data = (to_torch(params[name][p]).contiguous() for p in ("kernel", "bias"))
        network.add_module(name, module)
    return network.to(memory_format=torch.channels_last)


def twin_loss(
    model: jd.Model, network: nn.Module, weights: dict, images: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    """`weights` are the network's named parameters."""
    value = nn.functional.cross_entropy(torch.func.functional_call(network, weights, images), labels)
    penalised = [
        (name, layer.l2) for name, layer in zip(model.names, model.layers, strict=True) if getattr(layer, "l2", 0)
    ]
    return value + sum(l2 * weights[f"{name}.weight"].square().sum() for name, l2 in penalised)
