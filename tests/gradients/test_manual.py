from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, random_batch, real_batch, worst_error

import jaxdigits as jd
from jaxdigits.gradients.compare import as_float64
from jaxdigits.nn.zoo import LAYERS, NETWORKS, auto_model

MODELS = {name: jd.get_model(name) for name in NETWORKS} | {"auto": auto_model((20, 16, 3))}
SMALL = jd.Model(
    (28, 28, 1), [jd.Conv(2, 5), jd.ReLU(), jd.MaxPool(4), jd.Flatten(), jd.Dropout(0.2), jd.Dense(10, l2=0.01)]
)
auto_grad = jax.jit(jax.grad(jd.loss, argnums=1))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("key", [KEY, None], ids=["training", "evaluation"])
def test_manual_equals_automatic_in_float64(name, key, mnist):
    model, rng = MODELS[name], np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: jd.update_statistics(model, jd.init(model, KEY), np.zeros((2, *model.input_shape))))
    params = jax.tree.map(lambda array: rng.uniform(-2, 2, array.shape) / np.prod(array.shape[:-1]) ** 0.5, shapes)
    params = jax.tree.map_with_path(lambda path, x: 1 + abs(x) if path[-1].key == "variance" else x, params)
    with jax.enable_x64(True):
        arguments, options = (model, params, *real_batch(model, mnist, 3)), {"key": key, "label_smoothing": 0.1}
        assert worst_error(jd.manual_grad(*arguments, **options), auto_grad(*arguments, **options)) < 1e-10


def test_every_layer_has_its_own_backward_pass_and_formulas():
    assert all("backward" in vars(layer) and layer.formula and layer.backward_formula for layer in LAYERS)


def test_no_autodiff_is_inside():
    class Opaque(jd.Layer):
        def forward(self, params, x, key):
            return jax.pure_callback(np.square, x, x)  # differentiating this raises

        def backward(self, params, x, dy, key):
            return 2 * x * dy, {}

    model = jd.Model((2, 2, 1), [jd.Flatten(), jd.Dense(3), Opaque()])
    arguments = model, jd.init(model, KEY), *random_batch(model, 2)
    assert jd.manual_grad(*arguments)["dense1"]["kernel"].any()
    with pytest.raises(ValueError, match="JVP"):
        auto_grad(*arguments)


def test_vmap_gives_per_example_gradients(mnist):
    params, (images, labels) = jd.init(SMALL, KEY), real_batch(SMALL, mnist, 4)
    each = jax.jit(jax.vmap(partial(jd.manual_grad, SMALL, params)))(images[:, None], labels[:, None])
    assert (
        worst_error(jax.tree.map(lambda grads: grads.mean(axis=0), each), auto_grad(SMALL, params, images, labels))
        < 1e-5
    )


def test_fifty_steps_give_the_same_losses(mnist):
    images, labels = real_batch(SMALL, mnist, 200)

    def losses(gradient):
        params, found = as_float64(jd.init(SMALL, KEY)), []
        for step in range(50):
            batch, key = (images[4 * step : 4 * step + 4], labels[4 * step : 4 * step + 4]), jax.random.key(step)
            params = jax.tree.map(lambda p, g: p - 0.05 * g, params, gradient(SMALL, params, *batch, key=key))
            found.append(jd.loss(SMALL, params, images, labels))
        return jnp.array(found)

    with jax.enable_x64(True):
        manual, auto = losses(jd.manual_grad), losses(auto_grad)
        assert manual[-1] < manual[0] - 0.1
        np.testing.assert_allclose(manual, auto, rtol=0, atol=1e-8)


def test_per_example_gradients_are_those_of_single_images():
    model = jd.Model(
        (9, 8, 2),
        [jd.Conv(6, l2=0.1), jd.ReLU(), jd.Conv(4, 2, "same"), jd.MaxPool(), jd.Flatten(), jd.Dense(3, l2=0.2)],
    )
    params, (images, labels) = jd.init(model, KEY), random_batch(model, 7)
    each = jd.per_example_grads(model, params, images, labels, chunk=3)
    assert worst_error(jax.tree.map(lambda g: g.mean(0), each), jd.manual_grad(model, params, images, labels)) < 1e-5
    assert worst_error(jax.tree.map(lambda g: g[6], each), jd.manual_grad(model, params, images[6:], labels[6:])) < 1e-5
    norms = jd.per_example_norms(model, params, images, labels, chunk=4)
    np.testing.assert_allclose(norms, jax.vmap(optax.tree.norm)(each), rtol=1e-5)
