"""Time jaxdigits beside its peers, and write the results as JSON, a page of the docs and a chart.

Each contender has a process of its own, and they take turns. Nothing is downloaded.
"""

import argparse
import json
import random
import tempfile
from contextlib import closing
from pathlib import Path

import report
from processes import Worker
from race import measure
from rows import NAMES, Contender, rows

parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(NAMES)}; by default, all")
parser.add_argument("--svhn", help="a folder with SVHN's .mat files; without it, random images stand in")
parser.add_argument("--draw", type=int, default=random.randrange(10**6), help="the seed of the drawn networks")
parser.add_argument(
    "--out", type=Path, default=Path(__file__).parents[2] / "docs" / "speed", help="the folder to write"
)
options = parser.parse_args()
if unknown := set(options.rows) - set(NAMES):
    parser.error(f"unknown rows: {', '.join(unknown)}")

with tempfile.TemporaryDirectory() as folder:
    task = {"folder": folder, "svhn": options.svhn, "draw": options.draw}
    with closing(Worker(Contender("", "ours.prepare", task), {})) as worker:
        machine = worker.receive()
    path = options.out / f"{machine['device']}.json"
    earlier = json.loads(path.read_text("utf-8")) if options.rows and path.exists() else {}
    results = earlier["rows"] if earlier.get("machine") == machine else {}
    for name, group in rows(Path(folder), machine["bfloat16"], bool(options.svhn), options.draw).items():
        if name in (options.rows or NAMES):
            results[name] = []
            for row in group:
                results[name].append(measure(row, {"folder": folder, "device": machine["device"]}))
                print(report.details(results[name][-1]), flush=True)
            report.write({"machine": machine, "rows": {each: results[each] for each in NAMES if each in results}}, path)
