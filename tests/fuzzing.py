"""Strategies that damage files and documents. A parser must read them faithfully, or name the cause."""

import copy

from hypothesis import settings
from hypothesis import strategies as st

import jaxdigits as jd

OUR_SLIPS = (LookupError, TypeError, AttributeError, StopIteration, ArithmeticError, RecursionError)


fewer = settings(max_examples=settings().max_examples // 3)


json_values = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 3, 0.5, 1e300, float("nan"), 2**70, "", "x", "auto", "same", "Dense"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "trained"]), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def damaged(draw, content):
    """With a few bytes put in place of a few others, or cut off."""
    start = draw(st.integers(0, len(content)))
    return content[:start] + draw(st.binary(max_size=3)) + content[start + draw(st.sampled_from([0, 1, 3, 10**9])) :]


@st.composite
def edited(draw, document):
    """With one value, at any depth, replaced or removed."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    every = list(places(document := copy.deepcopy(document)))
    node, key = every[draw(st.integers(0, len(every) - 1))]
    node[key] = draw(json_values)
    if not draw(st.integers(0, 4)):
        del node[key]
    return document


def attempt(path, slips=OUR_SLIPS):
    """The data, or None if it is refused by name and for a cause that we foresaw."""
    cause, message = None, str(path)
    try:
        return jd.load_data(path)
    except jd.InputError as error:
        cause, message = error.__cause__, str(error)
    assert not isinstance(cause, slips)
    assert str(path) in message or "split" in message
    return None
