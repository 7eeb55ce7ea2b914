"""The speed benchmark's bookkeeping. Nothing here depends on how long anything takes."""

import importlib

import pytest
from helpers import ROOT


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "speed")
    return importlib.import_module


def test_a_ratio_is_taken_within_each_round_against_the_fastest_named_peer(speed):
    times = {"us": [2, 9, 1], "slow": [8, 8, 8], "fast": [4, 3, 3], "other": [0.1]}
    entries = [{"name": name, "seconds": seconds} for name, seconds in times.items()]
    comparison = {"title": "Row", "ours": ["us"], "theirs": ["slow", "fast"]}
    page = speed("report").summary({"rows": {"row": [{"entries": entries, "comparisons": [comparison]}]}})
    assert page.splitlines()[-1] == "| Row | fast: 3 s | 2 s | 2.00x |"


def test_a_missing_peer_is_reported_and_a_failure_of_ours_ends_the_run(speed, tmp_path):
    rows, common = speed("rows"), {"folder": str(tmp_path), "device": "cpu"}

    def measure(code):
        ours = rows.Contender("us", "", {"words": ["-c", code]}, whole=True)
        row = rows.Row("Row", [ours, rows.Contender("them", "peer_absent.train", {})], [], repeats=3)
        return speed("race").measure(row, common)

    row = measure("pass")
    assert [len(entry["seconds"]) for entry in row["entries"]] == [3, 0]
    assert "Missing: `ModuleNotFoundError: No module named 'peer_absent'`" in speed("report").details(row)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        measure("1 / 0")


def test_a_table_of_networks_ends_with_geometric_means(speed):
    def row(name, theirs):
        entries = [{"name": "us", "seconds": [1]}, {"name": "them", "seconds": [theirs]}]
        comparison = {"title": "it", "ours": ["us"], "theirs": ["them"]}
        return {"title": f"Flax: {name}", "draw": 1, "entries": entries, "comparisons": [comparison]}

    lines = speed("report").network_summary([row("a", 0.5), row("b", 8)]).splitlines()
    assert lines[-3:] == ["| a | 1 s | 0.50x |", "| b | 1 s | 8.00x |", "| Geometric mean |  | 2.00x |"]
