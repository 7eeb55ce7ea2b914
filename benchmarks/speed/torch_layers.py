"""A network from PyTorch's own layers, given its description as in a model file."""

import torch
from torch import nn


class FlattenChannelsLast(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Standardize(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 2, 3, 1)
        return nn.functional.layer_norm(x, x.shape[1:], eps=1e-4).permute(0, 3, 1, 2)


def build(description: dict) -> nn.Sequential:
    height, width, channels = description["input_shape"]
    network, x = nn.Sequential(), torch.zeros(2, channels, height, width)
    for layer in description["layers"]:
        network.append(_module(layer["type"], layer["settings"], x.shape[1]))
        x = network[-1](x)
    return network.to(memory_format=torch.channels_last)


def _module(kind: str, settings: dict, inputs: int) -> nn.Module:
    match kind:
        case "Conv":
            padding = settings["size"] // 2 * (settings["padding"] == "same")
            return nn.Conv2d(inputs, settings["filters"], settings["size"], padding=padding, bias=settings["bias"])
        case "Dense":
            return nn.Linear(inputs, settings["units"])
        case "Dropout":
            return nn.Dropout(settings["rate"])
        case "BatchNorm":
            return nn.BatchNorm2d(inputs)
        case "MaxPool":
            return nn.MaxPool2d(settings["size"])
    return {"ReLU": nn.ReLU, "Flatten": FlattenChannelsLast, "Standardize": Standardize}[kind]()
