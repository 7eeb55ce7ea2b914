import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, random_batch

import jaxdigits as jd
from jaxdigits.nn.edits import with_l2
from jaxdigits.nn.model import abstract_params, count_params

MLP = jd.get_model("mlp")


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("mlp", [(784, 10), (10, 10)]),
        ("lenet", [(5, 5, 1, 16), (5, 5, 16, 32), (512, 256), (256, 10)]),
        ("svhn-cnn", [(3, 3, 3, 32), (3, 3, 32, 32), (3, 3, 32, 64), (3, 3, 64, 64), (4096, 512), (512, 10)]),
        ("face-cnn", [(5, 5, 3, 6), (5, 5, 6, 16), (3, 3, 16, 64), (1600, 128), (128, 7)]),
    ],
)
def test_reference_networks_have_the_published_shapes(name, kernels):
    model = jd.get_model(name)
    assert [weights["kernel"].shape for weights in abstract_params(model).values()] == kernels
    assert count_params(model) == sum(np.prod(kernel) + kernel[-1] for kernel in kernels)


def test_hidden_sizes_activation_and_classes_can_be_set():
    model = jd.get_model("mlp", input_shape=(8, 8, 3), classes=4, hidden=[20, 5], activation="tanh")
    assert model.layers == (jd.Flatten(), jd.Dense(20), jd.Tanh(), jd.Dense(5), jd.Tanh(), jd.Dense(4))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([jd.Conv(4, 5), jd.Conv(4, 5), jd.Flatten()], r"conv2.*\(4, 4, 4\).*larger"),
        ([jd.Dense(3)], "dense1.*Flatten"),
        ([jd.Flatten(), jd.MaxPool()], "pool1.*before Flatten"),
        ([jd.Flatten(), jd.Dropout(1.0)], "dropout1.*rate"),
        ([jd.Flatten(), jd.Dense(0)], "dense1.*units"),
        ([jd.Conv(2, 3, "full"), jd.Flatten()], "conv1.*padding"),
        ([jd.Conv(2)], "End it with"),
        ([jd.Flatten], "instances"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(layers, message):
    with pytest.raises(jd.InputError, match=message):
        jd.Model((8, 8, 1), layers)


def test_wrong_arrays_are_named():
    params, (images, labels) = jd.init(MLP, KEY), random_batch(MLP, 2)
    with pytest.raises(jd.InputError, match=r"\(N, 28, 28, 1\)"):
        jd.apply(MLP, params, images.transpose(0, 3, 1, 2))
    with pytest.raises(jd.InputError, match="uint8"):
        jd.apply(MLP, params, images.astype(np.int32))
    with pytest.raises(jd.InputError, match="Labels"):
        jd.loss(MLP, params, images, np.eye(9)[labels % 9])
    with pytest.raises(jd.InputError, match=r"dense1 needs a .* of shape"):
        jd.apply(jd.get_model("mlp", hidden=[7]), params, images)


def test_uint8_is_scaled_and_the_loss_is_cross_entropy_plus_l2(mnist):
    model = with_l2(MLP, 0.01)
    params, images, labels = jd.init(model, KEY), mnist.train.images[:5], mnist.train.labels[:5]
    (w1, b1), (w2, b2) = ((np.array(layer["kernel"]), np.array(layer["bias"])) for layer in params.values())
    logits = np.maximum(images.reshape(5, -1) / 255 @ w1 + b1, 0) @ w2 + b2
    surprise = np.log(np.exp(logits).sum(axis=1, keepdims=True)) - logits
    expected = 0.9 * surprise[range(5), labels].mean() + 0.1 * surprise.mean() + 0.01 * ((w1**2).sum() + (w2**2).sum())
    np.testing.assert_allclose(jd.apply(model, params, images), logits, atol=1e-5)
    np.testing.assert_allclose(jd.loss(model, params, images, labels, label_smoothing=0.1), expected, rtol=1e-5)


def test_extreme_logits_give_a_finite_loss_and_a_bad_label_gives_nan():
    model, images = jd.Model((1, 1, 1), [jd.Flatten(), jd.Dense(2)]), np.ones((1, 1, 1, 1), np.float32)
    params = {"dense1": {"kernel": jnp.array([[0.0, 200.0]]), "bias": jnp.zeros(2)}}
    assert jd.loss(model, params, images, np.array([0])) == 200
    assert all(np.isnan(jd.loss(model, params, images, np.array([label]))) for label in (-1, 2))


@pytest.mark.parametrize(
    ("scheme", "low", "high"),
    [
        ("he", -((6 / 784) ** 0.5), (6 / 784) ** 0.5),
        ("glorot", -((6 / 794) ** 0.5), (6 / 794) ** 0.5),
        ("uniform:0,1", 0, 1),
    ],
)
def test_init_schemes_fill_their_interval(scheme, low, high):
    layer = jd.init(MLP, KEY, scheme)["dense1"]
    np.testing.assert_allclose([layer["kernel"].min(), layer["kernel"].max()], [low, high], atol=(high - low) / 1000)
    assert (layer["bias"] > 0).all()


def test_rates_are_leaves_that_vmap_can_sweep():
    params, batch = jd.init(MLP, KEY), random_batch(MLP, 4)
    both = jax.tree.map(lambda *rates: jnp.array(rates), with_l2(MLP, 0.0), with_l2(MLP, 0.5))
    swept = jax.vmap(lambda model: jd.loss(model, params, *batch))(both)
    np.testing.assert_allclose(swept, [jd.loss(with_l2(MLP, l2), params, *batch) for l2 in (0.0, 0.5)], rtol=1e-6)


def test_batch_normalisation_needs_statistics_and_measures_them():
    model = jd.Model((4, 4, 2), [jd.BatchNorm(), jd.Flatten(), jd.Dense(2)])
    params, images = jd.init(model, KEY), np.sort(random_batch(model, 384)[0], axis=0)
    with pytest.raises(jd.InputError, match="update_statistics"):
        jd.apply(model, params, images)
    measured = jd.update_statistics(model, params, images)
    np.testing.assert_allclose(measured["norm1"]["mean"], images.mean(axis=(0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(measured["norm1"]["variance"], images.var(axis=(0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(jd.apply(model, measured, images), jd.apply(model, params, images, key=KEY), atol=1e-4)
