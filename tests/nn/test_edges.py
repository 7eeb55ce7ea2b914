import jax
import numpy as np
import pytest
from helpers import KEY, worst_error

import jaxdigits as jd


@pytest.mark.parametrize("size", [2, 3, 5])
def test_each_channel_answers_to_a_ramp_with_the_cosine_of_their_angle(size):
    down, across = np.indices((7, 6), np.float32)
    images = np.stack([down + 3, -across, np.ones_like(down)], axis=-1)[None]
    slopes = np.asarray(jd.Edges(8, size).forward({}, images, None)).reshape(-1, 3, 8)
    angles = np.arange(8) * np.pi / 4
    expected = np.broadcast_to([np.cos(angles), -np.sin(angles), 0 * angles], slopes.shape)
    np.testing.assert_allclose(slopes / slopes.max(), expected, atol=1e-5)


def test_its_backward_pass_is_that_of_autodiff():
    layer, x = jd.Edges(3, 4), jax.random.normal(KEY, (2, 7, 6, 2))
    y, pull_back = jax.vjp(lambda x: layer.forward({}, x, None), x)
    assert worst_error(layer.backward({}, x, y, None)[0], pull_back(y)[0]) < 1e-5


def test_one_pixel_has_no_slope():
    with pytest.raises(jd.InputError, match="size of 2 or more"):
        jd.Model((5, 5, 1), [jd.Edges(size=1), jd.Flatten()])
