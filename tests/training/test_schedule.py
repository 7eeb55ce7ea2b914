"""Steps and learning rates."""

from copy import replace

import numpy as np
import optax
import pytest
from helpers import quick, worst_error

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
        ("cosine", (1 + np.cos(np.pi * np.array([0.05, 0.55, 0.65, 0.95]))) / 2),
        ("steps", [1, 1, 0.1, 0.01]),
    ],
)
def test_schedules_have_the_documented_shapes(name, shares):
    schedule = Schedule(jd.get_recipe("mlp", schedule=name, epochs=10, batch_size="full"), 5)
    assert [SCHEDULES[name](schedule.progress(step)) for step in (0, 5, 6, 9)] == pytest.approx(shares, rel=1e-5)


@pytest.mark.parametrize("setting", ["schedule", "learning_rate"])
def test_an_optax_schedule_is_the_rate_at_each_step(setting, digits, tmp_path):
    schedule = optax.warmup_cosine_decay_schedule(0.0, 0.05, 5, 24)
    run = jd.fit(replace(quick(optimizer=jd.Optimizer("sgd")), **{setting: schedule}), digits)
    assert worst_error(run.params, jd.fit(quick(), digits, optimizer=optax.sgd(schedule)).params) < 1e-5
    jd.save(run, tmp_path / "m")
    saved = jd.load(tmp_path / "m").training["recipe"]
    assert (saved["schedule"], saved["learning_rate"]) == ("own", pytest.approx(0.05))


def test_a_sweep_scales_an_optax_schedule_to_each_peak(digits):
    recipe = quick(optimizer=jd.Optimizer("sgd"), schedule=optax.linear_schedule(1.0, 0.0, 21), validation=0.2)
    for setting in jd.sweep(recipe, digits, seeds=1, learning_rates=[0.01, 0.05]).settings:
        alone = jd.fit(replace(recipe, schedule=optax.linear_schedule(setting.learning_rate, 0.0, 21)), digits)
        assert worst_error(setting.runs[0].params, alone.params) < 1e-4


def test_a_schedule_in_plain_python_resumes_unless_it_has_changed(digits, tmp_path):
    recipe, options = quick(schedule=lambda step: 0.1 if step < 9 else 0.01), {"checkpoint": tmp_path / "c"}
    jd.fit(recipe, digits, should_stop=iter([False, True]).__next__, **options)
    with pytest.raises(jd.InputError, match="schedule's rates"):
        jd.fit(quick(schedule=lambda step: 0.1 if step < 8 else 0.01), digits, **options)
    assert worst_error(jd.fit(recipe, digits, **options).params, jd.fit(recipe, digits).params) == 0
    with pytest.raises(jd.InputError, match="gives -1 at step 2"):
        jd.fit(quick(schedule=lambda step: 1 - step), digits)


def test_steps_per_epoch_sets_the_epoch_of_a_dataset_and_not_its_order(digits):
    run = jd.fit(quick(epochs=8), digits, steps_per_epoch=3)
    assert (run.training["steps"], run.history[-1]["epoch"]) == (24, 8)
    assert worst_error(run.params, jd.fit(quick(epochs=3), digits).params) == 0
