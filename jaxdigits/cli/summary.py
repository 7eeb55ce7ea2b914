"""What a command says about the data that it read, and about a score that could mislead."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdigits.cli.terminal import dimensions
from jaxdigits.data.archives import as_given
from jaxdigits.data.copies import count_copies, is_among
from jaxdigits.data.dataset import Dataset
from jaxdigits.inference.evaluation import Evaluation

NAMED_CLASSES, NAMED_IMAGES = 10, 3


def describe_data(data: Dataset) -> str:
    """One line with every decision, so that data that was misread shows at once."""
    names = ", ".join(data.class_names[:NAMED_CLASSES]) + ", ..." * (len(data.class_names) > NAMED_CLASSES)
    trained, splits = np.sort(data.train.fingerprints()), []
    for part, split in data.splits.items():
        copies = count_copies(trained) if part == "train" else is_among(split.fingerprints(), trained).sum()
        whose = "of others" if part == "train" else "of training images"
        extras = " with soft labels" * (split.soft_labels is not None) + " (weighted)" * (split.weights is not None)
        splits.append(f"{len(split):,} {part}{extras}" + f" ({copies:,} are copies {whose})" * bool(copies))
    turned = ", transposed back" * data.reading.transposed
    return (
        f"Read {data.name}: {len(data.class_names)} classes ({names}) from {data.label_source}; "
        f"{dimensions(data.shape)} images{turned}; pixels from {data.reading.scale}; {', '.join(splits)}"
    )


def caveats(result: Evaluation) -> Iterator[str]:
    """The lines that go under an accuracy."""
    if seen := result.trained_on:
        listed = ", ".join(map(str, trained_images(seen)[:NAMED_IMAGES])) + ", ..." * (seen.count > NAMED_IMAGES)
        if result.unseen and result.unseen.count != result.count:
            yield f"Without copies of training images: {result.unseen}"
        what = "the images numbered " * (seen.split.files is None) + listed
        yield f"Trained on, and scored apart: {seen.accuracy:.2%} on {seen.count:,} images ({what})"
    yield baseline(result.accuracy, result.baseline_accuracy)


def baseline(accuracy: float, share: float) -> str:
    """The largest class's `share`, and whether the accuracy is any better."""
    verdict = " The model does no better than always answering with that class." * (accuracy <= share)
    return f"Baseline: the largest class has {share:.2%} of the images scored.{verdict}"


def trained_images(seen: Evaluation) -> list[Any]:
    """Their files, or else their numbers in the split, counted from 1."""
    assert seen.positions is not None
    return (seen.positions + 1).tolist() if seen.split.files is None else [*map(as_given, seen.split.files.tolist())]


def apart(result: Evaluation | None) -> dict[str, Any]:
    """For JSON: the scores of the images that were trained on and of the rest, or nulls if none was."""
    parts = {name: result and getattr(result, name) for name in ("trained_on", "unseen")}
    return {name: part and {"accuracy": part.accuracy, "count": part.count} for name, part in parts.items()}
