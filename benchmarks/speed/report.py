"""The results as JSON, as a page of the docs, and as a chart."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from operator import truediv
from pathlib import Path
from typing import NamedTuple

NETWORKS = {"drawn": "Networks drawn at random, in `fit`", "flax": "Flax networks under `accelerate`"}


class Ratio(NamedTuple):
    """The median seconds of the fastest on each side, and the median over the rounds of theirs over ours."""

    title: str
    peer: str
    theirs: float
    ours: float
    gain: float


def ratios(results: dict) -> Iterator[Ratio]:
    """Of all rows but those of `NETWORKS`, which have tables of their own."""
    return (x for name, group in results["rows"].items() if name not in NETWORKS for row in group for x in _ratios(row))


def _ratios(row: dict) -> Iterator[Ratio]:
    seconds = {entry["name"]: entry["seconds"] for entry in row["entries"] if entry["seconds"]}
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for each in row["comparisons"]:
        ours, peer = (min(medians.keys() & each[side], key=medians.get, default="") for side in ("ours", "theirs"))
        if peer:
            gain = statistics.median(map(truediv, seconds[peer], seconds[ours], strict=False))
            yield Ratio(each["title"], peer, medians[peer], medians[ours], gain)


def duration(*seconds: float) -> str:
    """The median, and the range of several."""
    scale, unit = (1, "s") if statistics.median(seconds) >= 0.3 else (1000, "ms")
    low, middle, high = (f"{float(f'{scale * pick(seconds):.3g}'):g}" for pick in (min, statistics.median, max))
    return f"{middle} {unit}" + f" ({low} to {high})" * (len(seconds) > 1)


def table(*lines: list[str]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]))


def details(row: dict) -> str:
    scored = any(entry["accuracy"] for entry in row["entries"])
    lines = [["Contender", "Time", "Runs", "Peak memory", *["Mean accuracy"] * scored]]
    for entry in row["entries"]:
        cells = [entry["name"]]
        if "missing" in entry:
            cells.append(f"Missing: `{entry['missing']}`")
        else:
            cells += [duration(*entry["seconds"]), str(len(entry["seconds"])), f"{entry['megabytes']} MB"]
            cells += [f"{statistics.mean(entry['accuracy']):.2%}"] if entry["accuracy"] else []
        lines.append(cells + [""] * (len(lines[0]) - len(cells)))
    return f"### {row['title']}\n\n{table(*lines)}"


def summary(results: dict) -> str:
    lines = [
        [each.title, f"{each.peer}: {duration(each.theirs)}", duration(each.ours), f"{each.gain:.2f}x"]
        for each in ratios(results)
    ]
    return table(["Row", "Fastest peer", "jaxdigits", "Times as fast"], *lines)


def network_summary(rows: list[dict]) -> str:
    found = [[*_ratios(row)] for row in rows]
    lines = [
        [row["title"].partition(": ")[2], duration(each[0].ours), *(f"{ratio.gain:.2f}x" for ratio in each)]
        for row, each in zip(rows, found, strict=True)
    ]
    means = [f"{statistics.geometric_mean(x.gain for x in column):.2f}x" for column in zip(*found, strict=True)]
    header = ["Network", "Step", *(f"Against {ratio.title.replace('Plain', 'plain')}" for ratio in found[0])]
    seed = f"With `--draw {rows[0]['draw']}`.\n\n" if "draw" in rows[0] else ""
    return seed + table(header, *lines, ["Geometric mean", "", *means])


def write(results: dict, path: Path) -> None:
    machine = results["machine"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    parts = [
        f"# Speed on a {machine['device'].upper()}\n",
        "`python benchmarks/speed` writes this page. [Benchmarks](../benchmarks.md) has the method.\n",
        f"{machine['hardware']}; {', '.join(map(' '.join, machine['versions'].items()))}.\n",
        summary(results),
        *(f"## {NETWORKS[x]}\n\n{network_summary(group)}" for x, group in results["rows"].items() if x in NETWORKS),
        "## Every contender\n",
        *(details(row) for group in results["rows"].values() for row in group),
    ]
    path.with_suffix(".md").write_text("\n".join(parts), "utf-8")
    subprocess.run([sys.executable, Path(__file__).with_name("chart.py"), path], check=True)
