import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, write_pictures
from PIL import Image

import jaxdigits as jd

QUICK = ("train", "--model", "mlp", "--epochs", "0.5")
EXPLAIN = ("-m", "jaxdigits", "explain", "--model", "mlp")


def script(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def test_train_prints_a_working_infer_command_and_mends_its_cache(tmp_path, mnist):
    write_pictures(tmp_path, {"IMAGE.png": mnist.test.images[0]})
    environment = os.environ | {"JAXDIGITS_CACHE": str(tmp_path / "cache"), "XLA_FLAGS": ""}
    options = {"cwd": tmp_path, "check": True, "env": environment}
    trained = script(ROOT / "train.py", *QUICK[1:], "--out", "my run", **options)
    *words, _ = shlex.split(trained.stdout.splitlines()[-1].removeprefix("Try it: python "), posix=True)
    assert script(ROOT / words[0], *words[1:], "IMAGE.png", **options).stdout.startswith("IMAGE.png: 7 (")

    for command, pattern in [((ROOT / words[0], *words[1:], "IMAGE.png"), "*-program"), (EXPLAIN, "*-cache")]:
        intact = script(*command, **options)
        damaged = {entry: entry.read_bytes()[:-9] for entry in (tmp_path / "cache").rglob(pattern)}
        for entry, content in damaged.items():
            entry.write_bytes(content)
        again = script(*command, **options)
        assert (again.stdout, again.stderr) == (intact.stdout, intact.stderr)
        assert any(not entry.exists() or entry.read_bytes() != content for entry, content in damaged.items())


def test_a_saved_program_is_not_compiled_again_and_serves_only_its_own_settings(tmp_path):
    environment = os.environ | {"JAXDIGITS_CACHE": str(tmp_path), "XLA_FLAGS": "", "JAX_LOG_COMPILES": "1"}

    def train(name, *more):
        said = script(ROOT / "train.py", *QUICK[1:], "--out", tmp_path / name, *more, env=environment, check=True)
        return "train_steps" in said.stderr, jd.load(tmp_path / name).params["dense1"]["kernel"].tobytes()

    first, second, other = train("first"), train("second"), train("other", "--activation", "tanh")
    assert (first[0], second[0], other[0]) == (True, False, True)
    assert first[1] == second[1] != other[1]


def test_train_as_json_writes_its_own_folder_and_never_overwrites(cli):
    first, second = (json.loads(cli(*QUICK, "--json", "--validation", 0.01).out) for _ in range(2))
    assert set(first) == {
        "test_accuracy",
        "validation_accuracy",
        "baseline_accuracy",
        "best_step",
        "copies",
        "trained_on",
        "unseen",
        "train_seconds",
        "compile_seconds",
        "device",
        "stop_reason",
        "model_path",
    }
    assert first["test_accuracy"] == second["test_accuracy"] > 0.8
    assert first["model_path"] != second["model_path"]
    folder = Path(first["model_path"]).parent
    assert (
        json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["validation_accuracy"]
        == first["validation_accuracy"]
    )
    refused = cli(*QUICK, "--out", folder)
    assert (refused.status, "another run" in refused.err) == (1, True)
    scored = json.loads(cli("evaluate", "--model", folder, "--json", "--report", "r.html").out)
    assert (scored["accuracy"], scored["count"], np.sum(scored["confusion"])) == (
        first["test_accuracy"],
        10_000,
        10_000,
    )
    assert cli("evaluate", "--model", folder, "--report", first["model_path"]).status == 2
    assert "Confusion matrix" in Path("r.html").read_text("utf-8")


def test_options_override_the_recipe(cli):
    settings = (
        "--hidden 12,6 --activation sigmoid --init uniform:0,1 --l2 0.001 --lr 0.01 --batch-size 500 --epochs 0.1"
    )
    assert cli("train", "--recipe", "mlp-classic", *settings.split(), "--gradients", "manual", "--out", "r").status == 0
    saved = jd.load("r")
    assert saved.model.layers[1:3] == (jd.Dense(12, l2=0.001), jd.Sigmoid())
    assert saved.training["steps"] == 12
    assert (
        saved.training["recipe"].items()
        >= {"init": "uniform:0,1", "learning_rate": 0.01, "gradients": "manual"}.items()
    )


@pytest.mark.parametrize(
    ("settings", "status", "reason"),
    [
        ("--target-accuracy 0.3", 0, "target_reached"),
        ("--target-accuracy 1", 1, "target_missed"),
        ("--lr 1e30", 1, "non_finite_loss"),
    ],
)
def test_the_stop_reason_sets_the_exit_status(cli, settings, status, reason):
    result = cli(*QUICK, *settings.split(), "--json", "--out", "r")
    assert (result.status, json.loads(result.out)["stop_reason"]) == (status, reason)
    assert np.isfinite(jd.load("r").params["dense1"]["kernel"]).all()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_keeps_the_model(tmp_path):
    command = [sys.executable, "-m", "jaxdigits", *QUICK[:3], "--epochs", "5000", "--out", tmp_path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (tmp_path / "metrics.jsonl").exists():
            time.sleep(0.1)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert json.load(process.stdout)["stop_reason"] == "interrupted"
    assert (process.returncode, jd.load(tmp_path).model.classes) == (130, 10)


def test_folds_on_ck_plus_names_split_by_subject(cli, tmp_path, mnist):
    pictures = {f"{mnist.train.labels[i] % 2}/S{i // 4:03}_001_{i:08}.png": mnist.train.images[i] for i in range(40)}
    result = cli(
        *QUICK, "--data", write_pictures(tmp_path / "ck", pictures), "--folds", 5, "--json", "--report", "--out", "r"
    )
    summary = json.loads(result.out)
    assert "5 folds of the training images, by group (10 groups)" in result.err
    assert summary["test_accuracy"] == pytest.approx(np.mean(summary["fold_accuracies"]))
    assert "40 images, each held out" in Path("r/report.html").read_text("utf-8")
    assert "that the model was trained on" in cli("evaluate", "--model", "r", "--data", "ck").out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train --recipe nope", 2, "Choose from: mnist"),
        ("train --epochs -1", 2, "epochs"),
        ("train --batch-size 0", 2, "batch_size"),
        ("train --hidden 1,x", 2, "--hidden"),
        ("train --hidden 99999999999999999999", 1, "too large"),
        ("train --lr 1e300", 2, "under 1e38"),
        ("train --data ''", 2, "after --data is empty"),
        ("train --recipe auto", 2, "--data"),
        ("train --recipe faces", 2, "--data PATH"),
        ("train --data missing", 1, "no file or folder missing"),
        ("train --data .", 1, "subfolder"),
        ("train --device tpu", 1, "jax[tpu]"),
        ("evaluate --model missing", 1, "no model file"),
        ("gradcheck --model nope", 2, "lenet"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, arguments, status, message):
    result = cli(*shlex.split(arguments))
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert message in result.err
    assert not list(Path().iterdir())


def test_infer_answers_in_order_and_goes_on_after_a_bad_file(cli, model_file, mnist, tmp_path):
    write_pictures(tmp_path, {"f/a.png": mnist.test.images[0], "f/b.png": np.zeros((9, 9), np.uint8)})
    Path("bad.png").write_text("no")
    np.save("two.npy", mnist.test.images[1:3])
    result = cli("infer", "--model", model_file, "--json", "--top", 2, "bad.png", "f", "two.npy")
    lines = list(map(json.loads, result.out.splitlines()))
    assert result.status == 1
    assert [(line["label"], bool(line["error"])) for line in lines] == [
        (None, True),
        ("7", False),
        (None, False),
        ("2", False),
        ("1", False),
    ]
    assert set(lines[1]) == {"input", "label", "top", "doubtful", "model", "error"}
    assert [set(entry) for entry in lines[1]["top"]] == [{"label", "probability"}] * 2
    blank = cli("infer", "--model", model_file, "f/b.png")
    assert (blank.status, blank.out) == (0, "f/b.png: No ink found\n")


def test_infer_writes_a_kaggle_submission_but_not_over_its_input(cli, model_file, mnist):
    np.savetxt("test.csv", mnist.test.images[:3].reshape(3, -1), "%d", ",")
    assert cli("infer", "--model", model_file, "test.csv", "--out", "test.csv").status == 2
    assert cli("infer", "--model", model_file, "test.csv", "--out", "s.csv", "--format", "kaggle").status == 0
    assert Path("s.csv").read_text() == "ImageId,Label\n1,7\n2,2\n3,1\n"


def test_class_names_stay_text_in_a_terminal_and_a_spreadsheet(cli, trained, mnist, tmp_path):
    jd.save(replace(trained, class_names=(*"0123456", "=cmd()\x1b[31m", *"89")), "m")
    write_pictures(tmp_path, {"a.png": mnist.test.images[0]})
    assert r"=cmd()\x1b[31m (" in cli("infer", "--model", "m", "a.png").out
    cli("infer", "--model", "m", "a.png", "--out", "o.csv")
    assert next(csv.DictReader(Path("o.csv").read_text().splitlines()))["label"].startswith("'=cmd")


def test_gradcheck_passes_and_fails(cli, model_file, monkeypatch):
    passed = cli("gradcheck", "--model", model_file, "--mode", "evaluation", "--json")
    assert (passed.status, json.loads(passed.out)["ok"], len(json.loads(passed.out)["parameters"])) == (0, True, 6)
    monkeypatch.setattr(jd.ReLU, "backward", lambda _, params, x, dy, key: (dy, {}))
    failed = cli("gradcheck", "--model", "mlp", "--images", 7)  # a batch that no other test has compiled
    assert (failed.status, "goes wrong at relu1" in failed.out) == (1, True)


def test_explain_prints_and_draws(cli, model_file):
    result = cli("explain", "--model", model_file, "--out", "way.png")
    assert all(text in result.out for text in ("conv1", "26x26x8", "dW = Xᵀ dY", "automatic"))
    assert Image.open("way.png").height > 1000


def test_list_shows_recipes_models_and_data(cli):
    assert all(name in cli("list").out for name in ("svhn-classic", "face-cnn", "kmnist"))
