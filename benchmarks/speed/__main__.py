"""Time jaxdigits beside its peers, and write the results as JSON, a page of the docs and a chart.

Each contender has a process of its own, and they take turns. Nothing is downloaded.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import report
from processes import Missing, Worker, start
from rows import NAMES, Contender, Row, rows

FAR_BEHIND = 1.6  # a peer this much slower than the best of its precision is timed only twice


def measure(row: Row, pythons: dict[str, str], common: dict) -> dict:
    """`pythons` maps versions of JAX to interpreters. The peers run in this one."""
    entries = [
        {"name": contender.name, "jax": version, "seconds": [], "accuracy": [], "of": contender, "python": python}
        for contender in row.contenders
        for version, python in (pythons.items() if contender.ours else [(None, sys.executable)])
    ]
    with ExitStack() as stack:
        running = [(entry, start(entry.pop("python"), entry["of"], common)) for entry in entries]
        for entry, process in running:
            stack.enter_context(closing(process))
            try:
                process.warm_up()
            except Missing as error:
                entry["missing"] = str(error)
        for turn in range(row.repeats):
            for entry, process in running:
                if "missing" not in entry and not (turn > 1 and far_behind(entry, entries)):
                    seconds, accuracy = process.time(seed=turn)
                    entry["seconds"].append(seconds / (entry["of"].task["steps"] if row.each else 1))
                    entry["accuracy"] += [accuracy] * (accuracy is not None)
    for entry, process in running:
        del entry["of"]
        entry["megabytes"] = process.megabytes
    return {"title": row.title, "entries": entries, "comparisons": [each._asdict() for each in row.comparisons]}


def far_behind(entry: dict, entries: list[dict]) -> bool:
    def kind(contender: Contender) -> tuple:
        return contender.ours, contender.task.get("precision")

    rivals = [
        statistics.median(each["seconds"])
        for each in entries
        if each["seconds"] and kind(each["of"]) == kind(entry["of"])
    ]
    return not entry["of"].ours and min(entry["seconds"]) > FAR_BEHIND * min(rivals)


def ask(python: str, function: str, **task: object) -> dict:
    with closing(Worker(python, Contender("", f"ours.{function}", task), {})) as worker:
        return worker.receive()


parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(NAMES)}; by default, all")
parser.add_argument("--also", action="append", default=[], metavar="PYTHON", help="an environment with another JAX")
parser.add_argument("--svhn", help="a folder with SVHN's .mat files; without it, random images stand in")
parser.add_argument("--draw", type=int, default=random.randrange(10**6), help="the seed of the drawn networks")
parser.add_argument(
    "--out", type=Path, default=Path(__file__).parents[2] / "docs" / "speed", help="the folder to write"
)
options = parser.parse_args()
if unknown := set(options.rows) - set(NAMES):
    parser.error(f"unknown rows: {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as folder:
    machine = ask(sys.executable, "prepare", folder=folder, svhn=options.svhn, draw=options.draw)
    pythons = {ask(python, "version")["jax"]: python for python in [sys.executable, *options.also]}
    path = options.out / f"{machine['device']}.json"
    earlier = json.loads(path.read_text("utf-8")) if options.rows and path.exists() else {}
    results = earlier["rows"] if earlier.get("machine") == machine else {}
    for name, group in rows(Path(folder), machine["bfloat16"], bool(options.svhn), options.draw).items():
        if name in (options.rows or NAMES):
            results[name] = []
            for row in group:
                results[name].append(measure(row, pythons, {"folder": folder, "device": machine["device"]}))
                print(report.details(results[name][-1]), flush=True)
            report.write({"machine": machine, "rows": {each: results[each] for each in NAMES if each in results}}, path)
