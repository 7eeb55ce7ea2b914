"""A classifier as an ONNX graph. ONNX puts channels first, so the graph transposes on the way in and to flatten."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from jaxdigits.data.scale import BYTES, Scale
from jaxdigits.errors import InputError
from jaxdigits.nn.activations import ReLU, Sigmoid, Tanh
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.layer import Shape
from jaxdigits.nn.linear import Conv, Dense
from jaxdigits.nn.model import Stage, stages
from jaxdigits.nn.normalization import BatchNorm, Standardize
from jaxdigits.nn.spatial import Flatten, MaxPool
from jaxdigits.nn.zoo import LAYERS
from jaxdigits.storage.classifier import Classifier

OPSET, IR_VERSION = 17, 8  # what runtimes have read since 2022
ACTIVATIONS = {ReLU: "Relu", Sigmoid: "Sigmoid", Tanh: "Tanh"}


class Graph:
    """The nodes and constants so far."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output. Inputs are such names, or arrays."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.array(array, np.float32), f"constant{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(classifier: Classifier, scale: Scale, notes: dict[str, str]) -> bytes:
    """The ONNX file for images on `scale`, with `notes` as its metadata."""
    model, node = classifier.model, Graph()
    x = node("Cast", "images", to=TensorProto.FLOAT)
    if scale != BYTES:
        x = node("Round", node("Mul", node("Clip", node("Div", node("Sub", x, scale.low), scale.span), 0, 1), 255))
    x = node("Transpose", node("Div", x, 255), perm=(0, 3, 1, 2))
    for stage, shape in zip(stages(model, classifier.params, None), model.shapes, strict=False):
        x = _layer(node, stage, x, shape)
    node("Softmax", node("Div", node("Identity", x, output="logits"), classifier.temperature), output="probabilities")
    dtype = TensorProto.UINT8 if scale.kind == "uint8" else TensorProto.FLOAT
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


def _layer(node: Graph, stage: Stage, x: str, shape: Shape) -> str:
    layer, params = stage.layer, stage.params
    if type(layer) not in LAYERS:
        raise InputError(f"ONNX has no form for your own layer {stage.name}. Export to a .jax file instead.")
    bias = [params["bias"]] if "bias" in params else []
    match layer:
        case Dense():
            return node("Gemm", x, params["kernel"], *bias)
        case Conv():
            (top, bottom), (left, right) = layer.margins
            return node("Conv", x, np.transpose(params["kernel"], (3, 2, 0, 1)), *bias, pads=(top, left, bottom, right))
        case MaxPool():
            return node("MaxPool", x, kernel_shape=[layer.size] * 2, strides=[layer.size] * 2)
        case Flatten():
            return node("Flatten", node("Transpose", x, perm=(0, 2, 3, 1))) if len(shape) == 3 else x
        case BatchNorm():
            layer.check_statistics(params)
            arrays = (params[name] for name in ("scale", "bias", "mean", "variance"))
            return node("BatchNormalization", x, *arrays, epsilon=layer.epsilon)
        case Standardize():
            axes = range(1, len(shape) + 1)
            centred = node("Sub", x, node("ReduceMean", x, axes=list(axes)))
            variance = node("ReduceMean", node("Mul", centred, centred), axes=list(axes))
            return node("Div", centred, node("Sqrt", node("Add", variance, layer.epsilon)))
        case Dropout():
            return x
    return node(ACTIVATIONS[type(layer)], x)
