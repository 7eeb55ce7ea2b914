"""No score counts an image that the model has been trained on, under any name."""

import json
import shutil
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import FILES, quick, write_pictures
from hypothesis import given
from hypothesis import strategies as st

import jaxdigits as jd
from jaxdigits.data.splits import Pool, assign_folds, hold_out

RNG = np.random.default_rng(0)
NOISE, RANDOM_LABELS = RNG.integers(256, size=(120, 8, 8, 1), dtype=np.uint8), np.arange(120) % 4
SIX_TIMES = np.tile(NOISE, (6, 1, 1, 1)), np.tile(RANDOM_LABELS, 6)
MEMORISER = jd.get_recipe(
    "mlp", model=jd.get_model("mlp", input_shape=(8, 8, 1), hidden=[256]), epochs=40, batch_size=32
)


def pair(split, rows=slice(None)):
    return split.images[rows], split.labels[rows]


def test_memorised_noise_scores_at_chance():
    run = jd.fit(MEMORISER, SIX_TIMES)
    assert run.history[-1]["accuracy"] > 0.95
    assert run.validation_accuracy < 0.5
    assert (run.training["copies"], len(run.validation)) == (600, 144)
    assert jd.cross_validate(MEMORISER, jd.load_data(SIX_TIMES), 3).accuracy < 0.4


@given(st.integers(0, 99), st.booleans())
def test_copies_and_groups_stay_on_one_side(seed, grouped):
    rng = np.random.default_rng(seed)
    which = np.concatenate([np.arange(120), rng.integers(120, size=20)])
    split = jd.Split(NOISE[which], rng.integers(3, size=140), rng.integers(80, size=140) if grouped else None)
    for sides in (hold_out(Pool.of(split), 0.2, seed), assign_folds(Pool.of(split), 3, seed)):
        assert len(set(sides)) > 1
        for units in (which, split.groups) if grouped else (which,):
            assert len({*zip(units, sides, strict=True)}) == len(set(units))


def test_a_copy_is_known_in_any_form(tmp_path):
    write_pictures(tmp_path, {"a/grey.png": NOISE[0], "a/colour.bmp": NOISE[0].repeat(3, 2), "b/other.png": NOISE[1]})
    (wanted,) = jd.load_data((NOISE[:1], [0])).train.fingerprints()
    assert (jd.load_data(tmp_path, shape=(4, 4, 1)).train.fingerprints() == wanted).tolist() == [True, True, False]
    for form in (NOISE[:2] / 255, NOISE[:2] * 1.0, NOISE[:2].astype(int).reshape(2, -1)):
        assert jd.load_data((form, [0, 1])).train.fingerprints()[0] == wanted


def test_fine_tuning_holds_out_what_neither_model_trained_on(digits, tmp_path):
    jd.save(jd.fit(quick(), pair(digits.train, slice(500))), tmp_path / "m")
    parent, more = jd.load(tmp_path / "m"), jd.load_data(pair(digits.train, slice(700)))
    child = jd.fit(quick(), more, start=parent)
    assert len(child.validation) == 140
    assert not parent.has_met(child.validation)[0].any()
    grandchild = jd.fit(quick(), pair(digits.train, slice(400, 1000)), start=child)
    assert grandchild.has_met(more.train)[0][parent.has_met(more.train)[0]].all()
    crossed = jd.cross_validate(quick(), more, 3, start=parent)
    assert np.array_equal(crossed.folds == -1, parent.has_met(more.train)[0])
    assert crossed.accuracy == pytest.approx(np.mean(crossed.fold_accuracies))


def test_fine_tuning_on_nothing_new_reports_no_score(digits):
    data = jd.load_data(pair(digits.train))
    parent = jd.fit(quick(validation=0), data)
    assert jd.fit(quick(), data, start=parent).validation_accuracy is None
    with pytest.raises(jd.InputError, match="trained on all"):
        jd.cross_validate(quick(), data, 2, start=parent)


def test_evaluate_scores_training_images_apart(cli, digits):
    run = jd.fit(quick(), digits)
    jd.save(run, "m")
    pictures = {f"{digits.train.labels[i]}/seen-{i}.png": digits.train.images[i] for i in range(3)}
    pictures |= {f"{digits.test.labels[i]}/new-{i}.png": digits.test.images[i] for i in range(5)}
    result = json.loads(cli("evaluate", "--model", "m", "--data", write_pictures(Path("mix"), pictures), "--json").out)
    assert (result["count"], result["unseen"]["count"], result["trained_on"]["count"]) == (5, 5, 3)
    assert sorted(Path(file).name for file in result["trained_on"]["images"]) == [f"seen-{i}.png" for i in range(3)]
    copy = jd.evaluate(run, jd.load_data(pair(digits.train, slice(9))))
    assert (copy.subject, copy.unseen) == ("images that the model was trained on", None)


def test_a_run_on_batches_knows_its_images(digits):
    run = jd.fit(quick(), [pair(digits.train, slice(start, start + 100)) for start in (0, 100)])
    assert run.has_met(digits.train)[0].tolist() == [True] * 200 + [False] * 800


def test_copies_across_a_sources_own_splits_are_reported_and_scored_without(cli, digits):
    (x, y), (held, answers) = pair(digits.train), pair(digits.test)
    leaky = {"x_test": np.concatenate([held, x[:50]]), "y_test": np.concatenate([answers, y[:50]])}
    np.savez("d.npz", x_train=x, y_train=y, x_val=leaky["x_test"][150:], y_val=leaky["y_test"][150:], **leaky)
    result = cli("train", "--recipe", "mlp", "--data", "d.npz", "--epochs", 1)
    assert "250 test (50 are copies of training images)" in result.err
    assert "50 for validation" in result.err
    assert all(text in result.out for text in ("on 250 test images", "Without copies", "on 200 test images that"))


def test_a_model_that_gives_one_class_is_shown_up(cli, digits):
    np.savez("d.npz", images=digits.train.images, labels=np.arange(1000) % 10 == 0)
    options = "--recipe", "mlp", "--data", "d.npz", "--hidden", 1, "--init", "uniform:0,0", "--out", "r"
    trained, scored = cli("train", *options, "--json"), cli("evaluate", "--model", "r", "--data", "d.npz", "--json")
    for result, key in ((trained, "validation_accuracy"), (scored, "accuracy")):
        assert json.loads(result.out)["baseline_accuracy"] == json.loads(result.out)[key] == 0.9
        assert "no better" in result.err
    assert "no better" not in cli("train", "--model", "mlp", "--epochs", 0.2).out


def test_folds_are_not_called_a_test(cli):
    np.savez("d.npz", images=NOISE, labels=RANDOM_LABELS)
    out = cli("train", "--recipe", "mlp", "--data", "d.npz", "--folds", 2, "--epochs", 1).out
    assert ("Cross-validation accuracy" in out, "Test accuracy" in out) == (True, False)


def test_a_version_1_run_goes_on_with_its_own_split_and_scale(cli):
    """The folder has a stopped run on this data, and the model that it had then. It must never be regenerated."""
    images = SIX_TIMES[0][:240] // 16
    np.savez("d.npz", images=images, labels=SIX_TIMES[1][:240])
    shutil.copytree(FILES / "version-1-run-with-copies", "run")
    old = jd.load("run")
    assert np.array_equal(jd.predict(old, images).inputs, images)
    assert jd.evaluate(old, jd.load_data("d.npz", like=old.reading)).subject == "validation images"
    for _ in range(2):  # the second time, from files of this version
        assert cli("train", "--resume", "run", "--data", "d.npz").status == 0
    assert jd.load("run").training["images"] == old.training["images"]


def test_an_ensemble_has_met_what_any_member_has(digits):
    data = jd.load_data(pair(digits.train))
    runs = [jd.fit(replace(quick(), split_seed=seed), data) for seed in (0, 1)]
    both = set.intersection(*({*run.validation.fingerprints().tolist()} for run in runs))
    assert jd.evaluate(jd.Ensemble.of(runs), data).count == len(both) > 0
