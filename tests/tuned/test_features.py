"""The outputs of inner layers."""

import numpy as np
from helpers import KEY, TINY, random_batch

import jaxdigits as jd
from jaxdigits.nn.model import activations


def test_features_are_the_outputs_of_the_named_layer():
    images, _ = random_batch(TINY, 5)
    params = jd.update_statistics(TINY, jd.init(TINY, KEY), images)
    plain = dict(zip(TINY.names, activations(TINY, params, images, None)[1:], strict=True))
    for name in ("conv1", "norm1", "dense1"):
        np.testing.assert_allclose(jd.features(TINY, params, images, name), plain[name], atol=1e-5)
