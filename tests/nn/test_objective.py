"""Soft labels, and weights for examples and classes."""

import jax
import numpy as np
import pytest
from helpers import KEY, random_batch, worst_error

import jaxdigits as jd

MODEL = jd.Model((2, 2, 1), [jd.Flatten(), jd.Dense(3)])
IMAGES, LABELS = random_batch(MODEL, 5)
SOFT = np.random.default_rng(1).dirichlet(np.ones(3), 5).astype(np.float32)
WEIGHTS, CLASS_WEIGHTS = np.array([2, 0, 1, 3, 1]), np.array([0.5, 1, 4], np.float32)


def loss(labels, images=IMAGES, **options):
    return float(jd.loss(MODEL, jd.init(MODEL, KEY), images, labels, **options))


@pytest.mark.parametrize("labels", [LABELS, SOFT], ids=["integers", "soft"])
class TestEitherKindOfLabel:
    def test_class_weights_are_pytorchs(self, labels):
        log_p = np.asarray(jax.nn.log_softmax(jd.apply(MODEL, jd.init(MODEL, KEY), IMAGES)))
        rows, total = (np.eye(3)[labels], CLASS_WEIGHTS[labels].sum()) if labels.ndim == 1 else (labels, 5)
        expected = -(CLASS_WEIGHTS * (0.9 * rows + 0.1 / 3) * log_p).sum() / total
        assert loss(labels, class_weights=CLASS_WEIGHTS.tolist(), label_smoothing=0.1) == pytest.approx(expected, 1e-5)

    def test_a_weight_counts_an_example_so_many_times(self, labels):
        repeated = loss(labels.repeat(WEIGHTS, 0), IMAGES.repeat(WEIGHTS, 0), class_weights=CLASS_WEIGHTS)
        assert loss(labels, weights=WEIGHTS, class_weights=CLASS_WEIGHTS) == pytest.approx(repeated, 1e-5)

    def test_the_manual_gradient_passes_the_check(self, labels):
        options = {"weights": WEIGHTS, "class_weights": CLASS_WEIGHTS, "label_smoothing": 0.1}
        arguments = MODEL, jd.init(MODEL, KEY), IMAGES, labels
        assert jd.check_gradients(*arguments, **options).ok
        assert worst_error(jd.manual_grad(*arguments, **options), jd.manual_grad(*arguments)) > 0.01
        ignoring = jd.check_gradients(*arguments, **options, gradient=lambda *batch, **_: jd.manual_grad(*batch))
        assert not ignoring.ok


def test_weights_at_their_limits():
    assert loss(np.where(WEIGHTS, LABELS, -1), weights=WEIGHTS) == loss(LABELS, weights=WEIGHTS)
    assert loss(LABELS, weights=0 * WEIGHTS) == 0
    assert np.isnan([loss(LABELS, weights=-WEIGHTS), loss(LABELS - 9, weights=WEIGHTS)]).all()


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (SOFT[:, :2], {}, r"probabilities of shape \(5, 3\)"),
        (SOFT[:, 0], {}, "must be integers"),
        (LABELS, {"weights": WEIGHTS[:, None]}, r"`weights` must be an array of shape \(5,\)"),
        (LABELS, {"class_weights": {0: 2.0}}, "not a dict"),
    ],
)
def test_other_shapes_are_refused(labels, options, message):
    with pytest.raises(jd.InputError, match=message):
        loss(labels, **options)
