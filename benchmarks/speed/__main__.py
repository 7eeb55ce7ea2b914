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
parser.add_argument("--quick", action="store_true", help="two contenders in each row, and no files, to steer by")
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
    for name, group in rows(Path(folder), machine["bfloat16"], bool(options.svhn)).items():
        if name in (options.rows or NAMES):
            results[name] = []
            for row in group:
                found = measure(row.quick() if options.quick else row, {"folder": folder, "device": machine["device"]})
                results[name].append(found | {"draw": options.draw} if name in report.NETWORKS else found)
                print(report.details(found), report.summary({"rows": {"": [found]}}), sep="\n", flush=True)
            if not options.quick:
                report.write({"machine": machine, "rows": {x: results[x] for x in NAMES if x in results}}, path)
