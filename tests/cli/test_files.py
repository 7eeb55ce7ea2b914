"""What the commands write, and what they must leave alone."""

import json
from pathlib import Path

import numpy as np

import jaxdigits as jd

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), np.uint8)


LABELS = np.arange(20) % 2


def test_a_submission_is_whole_or_is_not_written(cli, untrained):
    jd.save(untrained, "m")
    Path("s.csv").write_text("earlier")
    assert cli("infer", "--model", "m", "missing.csv", "--out", "s.csv", "--format", "kaggle").status == 1
    assert Path("s.csv").read_text() == "earlier"
    assert "--out" in cli("infer", "--model", "m", "missing.csv", "--format", "kaggle").err


def test_a_killed_run_is_named_and_its_moved_data_is_remembered(cli):
    np.savez("a.npz", images=IMAGES, labels=np.array(["cat", "dog"])[LABELS])
    np.savez("other.npz", images=IMAGES[::-1], labels=np.array(["cat", "dog"])[LABELS])
    assert "(cat, dog)" in cli("train", "--recipe", "mlp", "--data", "a.npz", "--epochs", 1, "--out", "r").err
    Path("r/model.safetensors").unlink()
    assert "--resume" in cli("infer", "--model", "r", "a.npz").err
    Path("a.npz").rename("b.npz")
    assert "with --data" in cli("train", "--resume", "r").err
    assert [cli("train", "--resume", "r", "--data", name).status for name in ("b.npz", "other.npz")] == [0, 1]
    assert Path(json.loads(Path("r/run.json").read_bytes())["source"]).name == "b.npz"
