"""bfloat16."""

from copy import replace

import chex
import jax
import pytest
from helpers import KEY, random_batch, worst_error

import jaxdigits as jd


@pytest.mark.parametrize("how", ["tuned", "plain", "manual"])
def test_bfloat16_is_near_float32_and_not_equal(how):
    model = jd.Model((8, 8, 6), [jd.Conv(8), jd.Tanh(), jd.Dropout(0.2), jd.Flatten(), jd.Dense(3)])
    given = jd.init(model, KEY), *random_batch(model, 9)
    grad = (
        jd.manual_grad if how == "manual" else jax.grad(lambda *x, key: jd.loss(*x, key=key, tuned=how == "tuned"), 1)
    )
    coarse, fine = grad(replace(model, precision="bfloat16"), *given, key=KEY), jd.manual_grad(model, *given, key=KEY)
    chex.assert_trees_all_equal_dtypes(coarse, fine)
    assert 1e-4 < worst_error(coarse, fine) < 0.05


def test_precision_on_the_command_line(cli):
    for name in ("float32", "bfloat16"):
        assert (
            "Test accuracy: 8"
            in cli("train", "--model", "mlp", "--epochs", 0.5, "--precision", name, "--out", name).out
        )
    assert worst_error(jd.load("float32").params, jd.load("bfloat16").params) > 1e-4
    assert "Accuracy: 8" in cli("evaluate", "--model", "bfloat16", "--precision", "bfloat16").out
    assert cli("evaluate", "--model", "bfloat16", "--precision", "half").status == 2
