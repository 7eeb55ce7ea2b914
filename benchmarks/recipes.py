"""Accuracy and whole-process time of `jaxdigits train`, over seeds, with an empty compilation cache.

python benchmarks/recipes.py --seeds 3 --recipe mnist-best
python benchmarks/recipes.py --recipe faces --data CK+48 --folds 10

Every option but --seeds goes to the command.
"""

import argparse
import statistics
import tempfile

from common import print_machine, run_python, spread

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("--seeds", type=int, default=1, help="runs seeds 0, 1, ...")
arguments, options = parser.parse_known_args()

print_machine()
runs = []
for seed in range(arguments.seeds):
    with tempfile.TemporaryDirectory() as folder:
        command = ("train.py", *options, "--seed", seed, "--out", f"{folder}/run", "--json")
        runs.append(run_python(*command, JAX_COMPILATION_CACHE_DIR=f"{folder}/cache"))
    print(f"seed {seed}: {runs[-1]}", flush=True)

measure = "validation_accuracy" if runs[0].output["test_accuracy"] is None else "test_accuracy"
accuracies = [run.output[measure] for run in runs]
print(f"{measure}: mean {statistics.mean(accuracies):.2%}, from {min(accuracies):.2%} to {max(accuracies):.2%}")
print(f"training: {spread([run.output['train_seconds'] for run in runs])} s")
print(f"whole process: {spread([run.seconds for run in runs])} s, {max(run.megabytes for run in runs):.0f} MB")
