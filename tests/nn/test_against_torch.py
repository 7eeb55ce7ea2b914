"""Each layer's output and hand-derived gradients equal PyTorch's, where that is installed."""

import jax
import numpy as np
import pytest
from helpers import KEY, worst_error

import jaxdigits as jd

torch = pytest.importorskip("torch")
F = torch.nn.functional


def conv(p, x, stride=1, margins=(0, 0, 0, 0)):
    return F.conv2d(F.pad(x, margins), p["kernel"].permute(3, 2, 0, 1), p["bias"], stride)


# PyTorch's take and give channels first. The input is 8 high and 7 wide, with 6 channels.
TWINS = {
    jd.Conv(4, 3, stride=2): lambda p, x: conv(p, x, 2),
    jd.Conv(4, (3, 4), "same", 2): lambda p, x: conv(p, x, 2, (1, 2, 0, 1)),
    jd.Conv(4, 1, "same", 3): lambda p, x: conv(p, x, 3),
    jd.AvgPool(3): lambda p, x: F.avg_pool2d(x, 3),
    jd.MaxPool(): lambda p, x: F.max_pool2d(x, 2),
    jd.GlobalAvgPool(): lambda p, x: F.adaptive_avg_pool2d(x, 1).flatten(1),
    jd.LayerNorm(): lambda p, x: F.layer_norm(x.movedim(1, -1), (6,), p["scale"], p["bias"]).movedim(-1, 1),
    jd.GroupNorm(3): lambda p, x: F.group_norm(x, 3, p["scale"], p["bias"]),
    jd.BatchNorm(): lambda p, x: F.batch_norm(x, None, None, p["scale"], p["bias"], training=True),
    jd.GELU(): lambda p, x: F.gelu(x),
    jd.Sequential([jd.Conv(2), jd.Tanh(), jd.Conv(3)]): lambda p, x: conv(p["conv2"], conv(p["conv1"], x).tanh()),
    jd.Residual([jd.Conv(6, 1), jd.Tanh()]): lambda p, x: conv(p["conv1"], x).tanh() + x,
    jd.Residual([jd.Conv(2)], [jd.Conv(2), jd.ReLU()]): lambda p, x: conv(p["conv1"], x) + conv(p["conv2"], x).relu(),
}


@pytest.mark.parametrize("layer", TWINS, ids=repr)
def test_a_layer_equals_its_twin(layer):
    rng, shape = np.random.default_rng(0), (8, 7, 6)
    params = jax.tree.map(lambda array: rng.normal(0, 0.3, array.shape), layer.init(KEY, shape, "he"))
    x, dy = rng.normal(size=(2, *shape)), rng.normal(size=(2, *layer.output_shape(shape)))
    their_x, their_params = jax.tree.map(lambda array: torch.tensor(array, requires_grad=True), (x, params))
    (y := TWINS[layer](their_params, their_x.movedim(-1, 1)).movedim(1, -1)).backward(torch.tensor(dy))
    theirs = y.detach().numpy(), jax.tree.map(lambda tensor: tensor.grad.numpy(), (their_x, their_params))
    with jax.enable_x64(True):
        x, params = jax.device_put((x, params))
        assert worst_error((layer.forward(params, x, KEY), layer.backward(params, x, dy, KEY)), theirs) < 1e-12
