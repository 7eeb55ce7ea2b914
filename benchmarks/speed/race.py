"""One row: its contenders warm up together, and then take turns."""

import statistics
from contextlib import ExitStack, closing

from processes import Missing, start
from rows import Contender, Row

FAR_BEHIND = 1.6  # a peer this much slower than the best of its kind is timed only twice
REPEATS_ON_ACCELERATORS = COMPILATIONS = 3


def measure(row: Row, common: dict) -> dict:
    entries = [{"name": each.name, "seconds": [], "accuracy": [], "of": each} for each in row.contenders]
    with ExitStack() as stack:
        running = [(entry, start(entry["of"], common)) for entry in entries]
        for entry, process in running:
            stack.enter_context(closing(process))
            try:
                process.warm_up()
            except Missing as error:
                entry["missing"] = str(error)
        for turn in range(row.repeats if common["device"] == "cpu" else REPEATS_ON_ACCELERATORS):
            for entry, process in running:
                if "missing" not in entry and not is_timed_enough(entry, entries):
                    seconds, accuracy = process.time(seed=turn)
                    entry["seconds"].append(seconds / (entry["of"].task["steps"] if row.each else 1))
                    entry["accuracy"] += [accuracy] * (accuracy is not None)
    for entry, process in running:
        del entry["of"]
        entry["megabytes"] = process.megabytes
    return {"title": row.title, "entries": entries, "comparisons": [each._asdict() for each in row.comparisons]}


def is_timed_enough(entry: dict, entries: list[dict]) -> bool:
    runs = len(entry["seconds"])
    return runs >= COMPILATIONS if entry["of"].task.get("compiling") else runs > 1 and far_behind(entry, entries)


def far_behind(entry: dict, entries: list[dict]) -> bool:
    def kind(contender: Contender) -> tuple:
        return contender.ours, *map(contender.task.get, ("precision", "keep_memory", "compiling"))

    rivals = [
        statistics.median(each["seconds"])
        for each in entries
        if each["seconds"] and kind(each["of"]) == kind(entry["of"])
    ]
    return not entry["of"].ours and min(entry["seconds"]) > FAR_BEHIND * min(rivals)
