"""A classifier as an ONNX graph. ONNX puts channels first, so the graph transposes on the way in and to flatten."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from jaxdigits.data.scale import BYTES, Scale
from jaxdigits.errors import InputError
from jaxdigits.inference.classifier import Classifier
from jaxdigits.nn.activations import GELU, ReLU, Sigmoid, Tanh
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.edges import Edges
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.normalization import BatchNorm, GroupNorm, LayerNorm, Standardize
from jaxdigits.nn.pooling import AvgPool, Flatten, GlobalAvgPool, MaxPool
from jaxdigits.nn.tree import Node
from jaxdigits.nn.zoo import LAYERS

OPSET, IR_VERSION = 17, 8  # what runtimes have read since 2022
ACTIVATIONS = {ReLU: "Relu", Sigmoid: "Sigmoid", Tanh: "Tanh"}


class Graph:
    """The nodes and constants so far."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output. Inputs are such names, arrays, or shapes as tuples."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: Any) -> str:
        values = np.array(array, np.int64 if isinstance(array, tuple) else np.float32)
        self.constants.append(numpy_helper.from_array(values, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(members: Sequence[Classifier], scale: Scale, notes: dict[str, str]) -> bytes:
    """The ONNX file of one classifier or an ensemble's `members`, for images on `scale`. `notes` are its metadata."""
    model, node = members[0].model, Graph()
    x = node("Cast", "images", to=TensorProto.FLOAT)
    if scale != BYTES:
        x = node("Round", node("Mul", node("Clip", node("Div", node("Sub", x, scale.low), scale.span), 0, 1), 255))
    x = node("Transpose", node("Div", x, 255), perm=(0, 3, 1, 2))
    logits = [_logits(node, member, x) for member in members]
    calibrated = [node("Div", each, member.temperature) for each, member in zip(logits, members, strict=True)]
    mean = node("Mean", *(node("Softmax", each) for each in calibrated), output="probabilities")
    node("Identity", node("Log", node("Max", mean, np.finfo("f").tiny)) if members[1:] else logits[0], output="logits")
    dtype = TensorProto.UINT8 if scale == BYTES else TensorProto.FLOAT
    images = helper.make_tensor_value_info("images", dtype, ("N", *model.input_shape))
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ("N", model.classes))
        for name in ("logits", "probabilities")
    ]
    graph = helper.make_graph(node.nodes, "jaxdigits", [images], outputs, node.constants)
    proto = helper.make_model(
        graph, producer_name="jaxdigits", opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    helper.set_model_props(proto, notes)
    return proto.SerializeToString()


def _logits(node: Graph, classifier: Classifier, x: str) -> str:
    """With the ink path, a blank image has logits of 0."""
    values = [x]
    for each in classifier.model.nodes(classifier.params):
        values.append(
            node("Sum", *(values[end] for end in each.ends)) if each.ends else _layer(node, each, values[each.source])
        )
    if classifier.preprocessing != "ink":
        return values[-1]
    return node("Mul", values[-1], node("Sign", node("ReduceMax", node("Flatten", x), axes=[1])))


def _layer(node: Graph, placed: Node, x: str) -> str:
    layer, params, shape = placed.layer, placed.params, placed.input_shape
    if type(layer) not in LAYERS:
        raise InputError(f"ONNX has no form for your own code in {placed.name}. Export to a .jax file instead.")
    bias = [params["bias"]] if "bias" in params else []
    match layer:
        case Dense():
            return node("Gemm", x, params["kernel"], *bias)
        case Conv():
            (top, bottom), (left, right) = layer.margins(shape)
            kernel = np.transpose(params["kernel"], (3, 2, 0, 1))
            return node("Conv", x, kernel, *bias, pads=(top, left, bottom, right), strides=[layer.stride] * 2)
        case Edges():
            return node("Conv", x, layer.kernel(shape[2]).transpose(3, 2, 0, 1))
        case MaxPool() | AvgPool():
            operator = "MaxPool" if isinstance(layer, MaxPool) else "AveragePool"
            return node(operator, x, kernel_shape=[layer.size] * 2, strides=[layer.size] * 2)
        case GlobalAvgPool():
            return node("Flatten", node("GlobalAveragePool", x))
        case Flatten():
            return node("Flatten", node("Transpose", x, perm=(0, 2, 3, 1))) if len(shape) == 3 else x
        case BatchNorm():
            return node(
                "BatchNormalization", x, params["scale"], *bias, *layer.stored_moments(params), epsilon=layer.epsilon
            )
        case Standardize():
            return _standardize(node, x, list(range(1, len(shape) + 1)), layer.epsilon)
        case LayerNorm():
            return _affine(node, placed, _standardize(node, x, [1], layer.epsilon))
        case GroupNorm():
            z = _standardize(node, node("Reshape", x, (0, layer.groups, -1)), [2], layer.epsilon)
            return _affine(node, placed, node("Reshape", z, (0, shape[-1], *shape[:-1])))
        case GELU():
            return node("Mul", node("Mul", x, node("Add", node("Erf", node("Div", x, 2**0.5)), 1)), 0.5)
        case Dropout():
            return x
    return node(ACTIVATIONS[type(layer)], x)


def _standardize(node: Graph, x: str, axes: list[int], epsilon: float) -> str:
    centred = node("Sub", x, node("ReduceMean", x, axes=axes))
    variance = node("ReduceMean", node("Mul", centred, centred), axes=axes)
    return node("Div", centred, node("Sqrt", node("Add", variance, epsilon)))


def _affine(node: Graph, placed: Node, z: str) -> str:
    scale, bias = (
        np.reshape(placed.params[name], (-1, *[1] * (len(placed.input_shape) - 1))) for name in ("scale", "bias")
    )
    return node("Add", node("Mul", z, scale), bias)
