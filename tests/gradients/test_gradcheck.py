import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, models, real_batch
from hypothesis import given, settings

import jaxdigits as jd
from jaxdigits.gradients import manual


def network(conv=jd.Conv, relu=jd.ReLU, pool=jd.MaxPool, dropout=jd.Dropout, dense=jd.Dense):
    features = [jd.Conv(3, 5), jd.ReLU(), pool(), conv(3, 3), jd.Tanh(), jd.MaxPool(3), jd.Flatten()]
    return jd.Model((28, 28, 1), [*features, dense(10, l2=0.01), relu(), dropout(0.25), jd.Dense(10)])


def check(mnist, model=None, params=None, **options):
    model = model or network()
    return jd.check_gradients(model, params or jd.init(model, KEY), *real_batch(model, mnist, 4), key=KEY, **options)


def flawed(base, **methods):
    """A subclass with a planted mistake, under its parent's name."""
    return type(base.__name__, (base,), methods)


def unflipped(self, params, x, dy, key):
    dx, _ = jd.Conv.backward(self, params | {"kernel": params["kernel"][::-1, ::-1]}, x, dy, key)
    return dx, jd.Conv.backward(self, params, x, dy, key)[1]


def to_every_tie(self, params, x, dy, key):
    y, dy = (array.repeat(2, axis=1).repeat(2, axis=2) for array in (self.forward(params, x, key), dy))
    return jnp.where(x == y, dy, 0), {}


def unscaled(self, params, x, dy, key):
    return jd.Dropout.backward(self, params, x, dy, key)[0] * (1 - self.rate), {}


BELOW = ["conv1/bias", "conv1/kernel", "conv2/bias", "conv2/kernel", "dense1/bias", "dense1/kernel"]
LAYER_FAULTS = {
    "ReLU's mask left out": (
        {"relu": flawed(jd.ReLU, backward=lambda _, p, x, dy, key: (dy, {}))},
        "relu2",
        BELOW,
        None,
    ),
    "kernel not flipped": ({"conv": flawed(jd.Conv, backward=unflipped)}, "conv2", BELOW[:2], None),
    "pooling gradient to every tie": ({"pool": flawed(jd.MaxPool, backward=to_every_tie)}, "pool1", BELOW[:1], None),
    "dropout not rescaled": ({"dropout": flawed(jd.Dropout, backward=unscaled)}, "dropout1", BELOW, "factor of 0.75"),
    "L2 off by two": (
        {"dense": flawed(jd.Dense, penalty_backward=lambda self, params: {"kernel": self.l2 * params["kernel"]})},
        "dense1",
        ["dense1/kernel"],
        "L2",
    ),
}


@pytest.mark.parametrize("fault", LAYER_FAULTS)
def test_a_faulty_layer_is_named(fault, mnist):
    layers, first, arrays, cause = LAYER_FAULTS[fault]
    report = check(mnist, network(**layers))
    assert not report.ok
    assert report.first_fault == first
    assert set(arrays) <= set(report.faulty) <= set(arrays) | {"conv1/kernel"}
    assert cause is None or cause in str(report)


def edited(name, part, change):
    def gradient(*arguments, **options):
        grads = jd.manual_grad(*arguments, **options)
        grads[name][part] = change(grads[name][part])
        return grads

    return gradient


def first_layer_skipped(*arguments, **options):
    grads = jd.manual_grad(*arguments, **options)
    return grads | {"conv1": jax.tree.map(jnp.zeros_like, grads["conv1"])}


def summed(model, params, images, labels, key):
    return jax.tree.map(lambda grad: grad * len(labels), jd.manual_grad(model, params, images, labels, key=key))


@pytest.mark.parametrize(
    ("gradient", "arrays", "cause"),
    [
        (first_layer_skipped, BELOW[:2], "all zero"),
        (summed, [*BELOW, "dense2/bias", "dense2/kernel"], "not divided by the batch size"),
        (edited("conv2", "bias", lambda grad: grad * 1.001), ["conv2/bias"], "factor of 1.001"),
        (edited("dense1", "bias", lambda grad: -grad), ["dense1/bias"], "sign"),
        (edited("dense1", "kernel", lambda grad: grad.T), ["dense1/kernel"], "transposed"),
        (edited("dense2", "kernel", lambda grad: grad.T), ["dense2/kernel"], "transposed"),
        (edited("conv1", "kernel", lambda grad: grad[::-1, ::-1]), ["conv1/kernel"], "flipped"),
        (edited("conv1", "bias", lambda grad: grad * np.nan), ["conv1/bias"], "NaN"),
    ],
)
def test_a_faulty_gradient_function_is_named(gradient, arrays, cause, mnist):
    report = check(mnist, gradient=gradient)
    assert report.faulty == arrays
    assert report.first_fault == arrays[-1].split("/")[0]
    assert all(cause in row.cause for row in report.parameters if not row.ok)


def test_labels_that_are_not_one_hot_are_blamed_on_the_loss(mnist, monkeypatch):
    def subtracts_labels(logits, targets):
        return (jax.nn.softmax(logits) - targets.labels[:, None]) / len(logits)

    monkeypatch.setattr(manual, "cross_entropy_backward", subtracts_labels)
    report = check(mnist, jd.get_model("mlp", hidden=[9]))  # a model that no other test has compiled
    assert (report.first_fault, len(report.faulty)) == ("loss", 4)


def test_the_worst_index_is_reported(mnist):
    report = check(mnist, gradient=edited("dense1", "kernel", lambda grad: grad.at[5, 7].add(0.01)))
    assert [row.worst_index for row in report.parameters if not row.ok] == [(5, 7)]


def test_kinks_and_ties_are_counted_and_not_failed(mnist):
    params = jd.init(network(), KEY)
    assert check(mnist).ties > 100
    params["conv1"]["bias"] = jnp.zeros(3)
    report = check(mnist, params=params)
    assert report.ok
    assert report.kinks > 100
    assert report.parameters[0].kinks > 0
    assert jnp.zeros(1).dtype == jnp.float32  # float64 did not leak


def test_no_false_alarms_fresh_trained_or_saturated(mnist, trained):
    model, batch = trained.model, real_batch(trained.model, mnist, 4)
    saturated = jax.tree.map(lambda array: 3 * array, trained.params)
    for params in [trained.params, saturated, *(jd.init(model, jax.random.key(seed)) for seed in range(10))]:
        report = jd.check_gradients(model, params, *batch)
        assert report.ok, report
        assert all(row.float32_vs_float64 is not None for row in report.parameters)


@settings(max_examples=4)
@given(models())
def test_no_false_alarms_on_random_architectures(model):
    images = np.zeros((2, *model.input_shape), np.float32)  # flat, but for a corner
    images[:, :3, :3] = np.random.default_rng(0).random(images[:, :3, :3].shape)
    report = jd.check_gradients(model, jd.init(model, KEY), images, np.array([0, 3]), key=KEY, label_smoothing=0.1)
    assert report.ok, report


def test_batch_statistics_are_constants(mnist):
    model = jd.Model((28, 28, 1), [jd.Flatten(), jd.Dense(5, bias=False), jd.BatchNorm(), jd.Dense(10)])
    report = jd.check_gradients(model, jd.init(model, KEY), *real_batch(model, mnist, 6))
    assert report.ok
    assert [row.name for row in report.parameters if "norm" in row.name] == ["norm1/bias", "norm1/scale"]


@pytest.mark.parametrize("xp", [np, jnp])
def test_any_loss_of_a_pytree(xp):
    def loss(tree, x):
        return xp.sum(xp.tanh(x @ tree[0]) * tree[1]["scale"])

    def gradient(tree, x, mistake=1.0):
        y = np.tanh(x @ tree[0])
        return [mistake * x.T @ ((1 - y**2) * tree[1]["scale"]), {"scale": y.sum()}]

    rng = np.random.default_rng(0)
    tree, x = [rng.normal(size=(20, 30)) / 5, {"scale": 2.0}], rng.normal(size=(4, 20)).astype(np.float32)
    assert jd.check_function(loss, gradient, tree, x).ok
    report = jd.check_function(loss, lambda *arguments: gradient(*arguments, mistake=-1), tree, x)
    assert (report.faulty, report.parameters[0].cause) == (["0"], "the sign is flipped")
    assert (report.parameters[0].manual_vs_auto is None) == (xp is np)


def test_another_convention_at_a_kink_passes():
    report = jd.check_function(lambda x: jax.nn.relu(x).sum(), lambda x: 1.0 * (x >= 0), np.array([0.0, 1.0, -1.0]))
    assert report.ok
    assert "kink" in str(report)


def test_a_wrong_automatic_gradient_is_caught_by_the_differences():
    report = jd.check_function(lambda x: jnp.sum(x * jax.lax.stop_gradient(x)), lambda x: x, np.array([1.0, 2.0]))
    assert "automatic gradient is not the slope" in report.parameters[0].cause


def test_bad_labels_are_refused(mnist):
    model = jd.get_model("mlp")
    with pytest.raises(jd.InputError, match="0 to 9"):
        jd.check_gradients(model, jd.init(model, KEY), mnist.train.images[:1], [10])


def test_nan_at_the_given_point_is_a_fault_even_if_it_vanishes_beside_it():
    with np.errstate(invalid="ignore"):
        report = jd.check_function(lambda w: jnp.abs(w).sum(), lambda w: w / np.abs(w), np.array([0.0, 1.0]))
    assert report.parameters[0].cause == "NaN or infinite"


def test_an_array_without_gradient_is_pointed_out():
    report = jd.check_function(lambda w: jax.nn.relu(w).sum(), lambda w: -7.0 * (w > 0), np.array([-1.0]))
    assert "a wrong formula could pass" in str(report)


def test_a_gradient_function_may_change_its_arguments():
    def gradient(w, x):
        x -= 1
        return x

    assert jd.check_function(lambda w, x: (w * (x - 1)).sum(), gradient, np.ones(3), np.arange(3.0)).ok


def test_unusable_functions_are_explained(mnist):
    with pytest.raises(jd.InputError, match="float32"):
        jd.check_function(lambda w: np.square(w, dtype=np.float32).sum(), lambda w: 2 * w, np.ones(3))
    with pytest.raises(jd.InputError, match=r"dW1.*conv1/bias"):
        check(mnist, gradient=lambda *_, key: {"dW1": np.zeros(3)})
