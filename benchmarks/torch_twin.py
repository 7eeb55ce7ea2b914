"""A reference network and its weights, rebuilt from PyTorch's own layers."""

from collections import OrderedDict

import numpy as np
import torch
from speed.torch_layers import build
from torch import nn

import jaxdigits as jd
from jaxdigits.storage import architecture

REFERENCE = ("mlp", "lenet", "svhn-cnn", "face-cnn")


def to_torch(array: np.ndarray) -> torch.Tensor:
    """Kernels go from (height, width, in, out) to (out, in, height, width), and from (in, out) to (out, in)."""
    tensor = torch.tensor(np.asarray(array))
    return tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.t()


def images_to_torch(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images).permute(0, 3, 1, 2)


def twin(model: jd.Model, params: dict) -> nn.Sequential:
    network = nn.Sequential(OrderedDict(zip(model.names, build(architecture.to_json(model)), strict=True)))
    for name, weights in params.items():
        module = network.get_submodule(name)
        module.weight.data, module.bias.data = (to_torch(weights[part]).contiguous() for part in ("kernel", "bias"))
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
