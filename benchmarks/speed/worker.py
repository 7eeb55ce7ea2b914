"""One contender's process: worker.py MODULE.FUNCTION TASK [SEED].

The function takes the task, and returns what to time: a function of a seed, which may return an accuracy.
"""

import importlib
import json
import os
import sys
import time

from tasks import Task

answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # whatever a library prints is no answer
module, name = sys.argv[1].split(".")
contender, task = importlib.import_module(module), Task(**json.loads(sys.argv[2]))
getattr(contender, "set_up", lambda _: None)(task)
run = getattr(contender, name)(task)
if isinstance(run, dict):
    print(json.dumps(run), file=answers)
elif sys.argv[3:]:
    print(json.dumps({"test_accuracy": run(int(sys.argv[3]))}), file=answers)
else:
    print(json.dumps(run(0)), file=answers)
    for line in sys.stdin:
        began = time.perf_counter()
        accuracy = run(int(line))
        print(json.dumps([time.perf_counter() - began, accuracy]), file=answers)
