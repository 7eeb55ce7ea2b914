"""The results as JSON, as a page of the docs, and as a chart."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Ratio(NamedTuple):
    """The median seconds of the fastest on each side. `ours` and `ratios` are by version of JAX."""

    title: str
    target: float | None
    peer: str
    theirs: float
    ours: dict[str, float]
    ratios: dict[str, float]


def ratios(results: dict) -> Iterator[Ratio]:
    for row in (row for group in results["rows"].values() for row in group):
        medians = {(e["name"], e["jax"]): statistics.median(e["seconds"]) for e in row["entries"] if e["seconds"]}

        def fastest(names: list[str], version: str, medians: dict = medians) -> tuple[float, str] | None:
            return min(
                ((t, name) for (name, jax), t in medians.items() if name in names and jax in (None, version)),
                default=None,
            )

        versions = list(dict.fromkeys(jax for _, jax in medians if jax))
        for each in row["comparisons"]:
            if peer := fastest(each["theirs"], versions[0]):
                ours = {version: fastest(each["ours"], version)[0] for version in versions}
                gains = {version: fastest(each["theirs"], version)[0] / ours[version] for version in versions}
                yield Ratio(each["title"], each["target"], peer[1], peer[0], ours, gains)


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
        cells = [entry["name"] + (f", JAX {entry['jax']}" if entry["jax"] else "")]
        if "missing" in entry:
            cells.append(f"Missing: `{entry['missing']}`")
        else:
            cells += [duration(*entry["seconds"]), str(len(entry["seconds"])), f"{entry['megabytes']} MB"]
            cells += [f"{statistics.mean(entry['accuracy']):.2%}"] if entry["accuracy"] else []
        lines.append(cells + [""] * (len(lines[0]) - len(cells)))
    return f"### {row['title']}\n\n{table(*lines)}"


def summary(results: dict) -> str:
    found = list(ratios(results))
    versions = list(dict.fromkeys(version for each in found for version in each.ours))
    lines = [["Row", "Fastest peer", *(f"jaxdigits on JAX {version}" for version in versions), "Target"]]
    for each in found:
        cells = {
            version: f"{duration(each.ours[version])}, {gain:.2f}x" + ", **short**" * (gain < (each.target or 0))
            for version, gain in each.ratios.items()
        }
        target = f"{each.target:.2g}x" if each.target else ""
        lines.append(
            [each.title, f"{each.peer}: {duration(each.theirs)}", *(cells.get(x, "") for x in versions), target]
        )
    return table(*lines)


def write(results: dict, path: Path) -> None:
    machine = results["machine"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n", "utf-8")
    parts = [
        f"# Speed on a {machine['device'].upper()}\n",
        "`python benchmarks/speed` writes this page. [Benchmarks](../benchmarks.md) has the method.\n",
        f"{machine['hardware']}; {', '.join(map(' '.join, machine['versions'].items()))}.\n",
        summary(results),
        "## Every contender\n",
        *(details(row) for group in results["rows"].values() for row in group),
    ]
    path.with_suffix(".md").write_text("\n".join(parts), "utf-8")
    subprocess.run([sys.executable, Path(__file__).with_name("chart.py"), path], check=True)
