"""The named recipes."""

import pytest

import jaxdigits as jd


def test_a_model_may_be_given_by_name():
    assert jd.get_recipe("mnist", model="lenet").model == jd.get_model("lenet")
    with pytest.raises(jd.InputError, match="lenet"):
        jd.get_recipe("mnist", model="lennet")
