"""Steps and learning rates."""

import numpy as np
import pytest

import jaxdigits as jd
from jaxdigits.training.loaders import Loader
from jaxdigits.training.schedule import SCHEDULES, Schedule


def test_the_schedule_of_the_published_svhn_recipe():
    schedule = Schedule(jd.get_recipe("svhn-classic"), 73_257)
    shares = [SCHEDULES[schedule.name](schedule.progress(step)) for step in (0, 10_000)]
    assert (schedule.steps, shares) == (20 * 573, [1, pytest.approx(1 / 1.01)])
    steps, loader = range(573, 2 * 573), Loader(schedule, None, np.arange(73_257), (), 0, None)
    epoch = [batch[:count] for batch, count in zip(loader.indices(steps), schedule.num_valid(steps), strict=True)]
    assert sorted(np.concatenate(epoch)) == list(range(73_257))


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("constant", [1] * 4),
        ("linear", [0.5, 0.95 / 0.9 - 0.5 / 0.9, 0.35 / 0.9, 0.05 / 0.9]),
        ("steps", [1, 1, 0.1, 0.01]),
    ],
)
def test_schedules_have_the_documented_shapes(name, shares):
    schedule = Schedule(jd.get_recipe("mlp", schedule=name, epochs=10, batch_size="full"), 5)
    assert [SCHEDULES[name](schedule.progress(step)) for step in (0, 5, 6, 9)] == pytest.approx(shares, rel=1e-5)
