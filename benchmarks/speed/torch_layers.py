"""A network from PyTorch's own layers, given its description as in a model file."""

import torch
from torch import nn


class FlattenChannelsLast(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class GlobalAvgPool(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)


class Standardize(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 2, 3, 1)
        return nn.functional.layer_norm(x, x.shape[1:], eps=1e-4).permute(0, 3, 1, 2)


class Residual(nn.Module):
    def __init__(self, layers: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.layers, self.shortcut = layers, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x) + self.shortcut(x)


def build(description: dict) -> nn.Sequential:
    height, width, channels = description["input_shape"]
    return _sequence(description["layers"], torch.zeros(2, channels, height, width)).to(
        memory_format=torch.channels_last
    )


def _sequence(layers: list[dict], x: torch.Tensor) -> nn.Sequential:
    network = nn.Sequential()
    for layer in layers:
        network.append(_module(layer["type"], layer["settings"], x))
        x = network[-1](x)
    return network


def _module(kind: str, settings: dict, x: torch.Tensor) -> nn.Module:
    """With a stride, PyTorch pads both sides alike and `lax` one side, which is the same work."""
    match kind:
        case "Conv":
            padding, stride = settings["size"] // 2 * (settings["padding"] == "same"), settings.get("stride", 1)
            return nn.Conv2d(x.shape[1], settings["filters"], settings["size"], stride, padding, bias=settings["bias"])
        case "Dense":
            return nn.Linear(x.shape[1], settings["units"])
        case "Dropout":
            return nn.Dropout(settings["rate"])
        case "BatchNorm":
            return nn.BatchNorm2d(x.shape[1])
        case "MaxPool":
            return nn.MaxPool2d(settings["size"])
        case "AvgPool":
            return nn.AvgPool2d(settings["size"])
        case "Residual":
            return Residual(*(_sequence(settings[branch], x) for branch in ("layers", "shortcut")))
        case "GlobalAvgPool":
            return GlobalAvgPool()
    return {"ReLU": nn.ReLU, "Flatten": FlattenChannelsLast, "Standardize": Standardize}[kind]()
