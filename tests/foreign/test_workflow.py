"""A network of any library does all that one of ours does."""

from copy import replace

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, quick, random_batch, worst_error
from networks import MAKERS, SHAPE, LinenNet, model_of, nn

import jaxdigits as jd
from jaxdigits.nn.params import flatten
from jaxdigits.training.optimizers import hidden_kernels


@pytest.fixture(params=MAKERS)
def library(request):
    return request.param


def recipe(library):
    return quick(model=model_of(library), epochs=8, batch_size=50)


def test_from_training_to_a_file_and_an_export(library, digits, tmp_path):
    run = jd.fit(recipe(library), digits)
    assert jd.evaluate(run, digits).accuracy > 0.5
    jd.save(run, path := tmp_path / "model.safetensors")
    loaded, images = jd.load(path, model=MAKERS[library]()), digits.test.images[:5]
    assert worst_error(loaded.params, run.params) == 0
    with pytest.raises(jd.InputError, match=r"no code.*load\(path, model=model\)"):
        jd.load(path)

    jd.export(loaded, tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    assert worst_error(exported.call(jd.preprocess(run, images))[1], jd.predict(run, images).probabilities) < 1e-4
    with pytest.raises(jd.InputError, match=r"\.jax"):
        jd.export(run, tmp_path / "model.onnx")


def test_a_stopped_run_resumes_exactly(library, digits, tmp_path):
    stopped = jd.fit(recipe(library), digits, checkpoint=tmp_path / "checkpoint", should_stop=lambda: True)
    resumed = jd.fit(recipe(library), digits, checkpoint=tmp_path / "checkpoint")
    assert stopped.training["steps"] < resumed.training["steps"]
    assert worst_error(resumed.params, jd.fit(recipe(library), digits).params) == 0


def test_the_check_compares_autodiff_with_differences(library):
    model = model_of(library)
    arguments = model, jd.init(model, KEY), *random_batch(model, 4)
    report = jd.check_gradients(*arguments, key=KEY)
    assert report.ok
    assert all(row.manual_vs_auto is None and row.auto_vs_numeric < 1e-5 for row in report.parameters)
    assert not any("stat" in row.name for row in report.parameters)
    with pytest.raises(jd.InputError, match="no manual gradients"):
        jd.manual_grad(*arguments)


def test_the_check_finds_a_wrong_custom_rule():
    square = jax.custom_jvp(lambda x: x**2)
    square.defjvps(lambda dx, _, x: dx * x)
    model = jd.from_function(
        lambda key: jax.random.normal(key, (2, 3)), lambda w, x, key: x[:, 0, 0] @ square(w), (1, 1, 2)
    )
    assert jd.check_gradients(model, jd.init(model, KEY), *random_batch(model, 4)).faulty == ["network1"]


def test_only_the_convolution_is_a_hidden_kernel(library):
    name, rows = {"function": ("conv", 1), "equinox": ("params/conv/weight", 1)}.get(library, ("params/conv/kernel", 3))
    assert hidden_kernels(model_of(library)) == {f"network1/{name}": rows}


@pytest.mark.parametrize("library", ["linen", "nnx", "equinox"])
def test_frozen_parts_keep_every_bit_and_normalise_as_in_evaluation(library):
    model, optimizer = model_of(library), optax.adamw(0.1, weight_decay=0.5)
    params, (images, labels) = jd.init(model, KEY), random_batch(model, 4)

    @jax.jit
    def step(images):
        state = jd.init_state(params, optimizer)
        return jd.train_step(model, optimizer, state, images, labels, key=KEY, frozen=["conv", "network1/norm"])

    (state, metrics), (_, others) = step(images), step(images * np.float32([1, 0, 0, 0]).reshape(4, 1, 1, 1))
    assert worst_error(metrics.logits[0], others.logits[0]) < 1e-6
    for (name, before), after in zip(flatten(params).items(), jax.tree.leaves(state.params), strict=True):
        assert np.array_equal(before, after) == ("/conv/" in name or "/norm/" in name), name
    with pytest.raises(jd.InputError, match=r"Choose from: network1, .*conv"):
        jd.update_statistics(model, params, images, frozen="stem")


def test_sweeps_and_folds(digits):
    settings = recipe("equinox")
    stacked = jd.sweep(settings, digits, seeds=[0, 1], mode="vmap")
    assert min(run.validation_accuracy for run in stacked.settings[0].runs) > 0.4
    assert jd.cross_validate(recipe("linen"), digits, 2).accuracy > 0.4


@pytest.mark.parametrize(
    ("other", "message"),
    [(LinenNet(width=5), r"\(4,\) in its LinenNet, and \(5,\) in"), (LinenNet(nn.gelu), "gives other logits")],
)
def test_a_file_refuses_another_network(other, message, tmp_path):
    jd.save(jd.Classifier(model := model_of("linen"), jd.init(model, KEY), range(10)), path := tmp_path / "model")
    with pytest.raises(jd.InputError, match=message):
        jd.load(path, jd.from_flax(other, SHAPE))


def test_a_checkpoint_refuses_another_network(digits, tmp_path):
    jd.fit(recipe("linen"), digits, checkpoint=(path := tmp_path / "checkpoint"), should_stop=lambda: True)
    with pytest.raises(jd.InputError, match="gives other logits"):
        jd.fit(replace(recipe("linen"), model=jd.from_flax(LinenNet(nn.gelu), SHAPE)), digits, checkpoint=path)


def test_a_frozen_fine_tuning_sweep_keeps_its_best_and_resumes(digits, tmp_path):
    start = jd.fit(replace(recipe("linen"), validation=0.2), digits)
    settings = replace(recipe("linen"), epochs=2, freeze=["conv", "norm"], keep_best=True)
    first, again = (jd.sweep(settings, digits, seeds=2, start=start, checkpoints=tmp_path) for _ in range(2))
    saved = jd.load(tmp_path / "setting-1" / "seed-1.safetensors", model=start.model)
    assert worst_error(saved.params, first.settings[0].runs[1].params) == 0
    assert worst_error(saved.params, again.settings[0].runs[1].params) == 0
    changed = [name for name, x in flatten(saved.params).items() if (x != flatten(start.params)[name]).any()]
    assert changed == ["network1/params/a_head/bias", "network1/params/a_head/kernel"]
