"""The speed benchmark's bookkeeping. Nothing here depends on how long anything takes."""

import importlib
import sys
from pathlib import Path

import pytest


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks" / "speed")
    return importlib.import_module


def test_a_ratio_is_against_the_fastest_named_peer_for_each_version_of_jax(speed):
    times = {("us", "1"): [2, 9, 1], ("us", "2"): [1], ("slow", None): [8], ("fast", None): [3], ("other", None): [0.1]}
    entries = [{"name": name, "jax": jax, "seconds": seconds} for (name, jax), seconds in times.items()]
    comparison = {"title": "Row", "ours": ["us"], "theirs": ["slow", "fast"], "target": 2}
    page = speed("report").summary({"rows": {"row": [{"entries": entries, "comparisons": [comparison]}]}})
    assert page.splitlines()[-1] == "| Row | fast: 3 s | 2 s, 1.50x, **short** | 1 s, 3.00x | 2x |"


def test_a_missing_peer_is_reported_and_a_failure_of_ours_ends_the_run(speed, tmp_path):
    rows, common = speed("rows"), {"folder": str(tmp_path), "device": "cpu"}

    def measure(code):
        ours = rows.Contender("us", "", {"words": ["-c", code]}, whole=True)
        row = rows.Row("Row", [ours, rows.Contender("them", "peer_absent.train", {})], [], repeats=2)
        return speed("race").measure(row, {"1": sys.executable}, common)

    row = measure("pass")
    assert [len(entry["seconds"]) for entry in row["entries"]] == [2, 0]
    assert "Missing: `ModuleNotFoundError: No module named 'peer_absent'`" in speed("report").details(row)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        measure("1 / 0")
