"""The HTML report: one file with no outside resources and no scripts."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from jaxdigits.data.pictures import to_png
from jaxdigits.inference.evaluation import Evaluation
from jaxdigits.reports.plots import curves, render

GALLERY = 40
MAX_MATRIX = 30
MAX_CONFUSIONS = 20


def html_report(
    title: str, facts: Mapping[str, object], history: Sequence[Mapping[str, Any]], result: Evaluation
) -> str:
    """Curves, scores by class, the confusion matrix, a sample of predictions and the most confident mistakes."""
    confidence, wrong = result.probabilities.max(axis=1), np.flatnonzero(result.predicted != result.split.labels)
    mixed = result.confusion * ~np.eye(len(result.class_names), dtype=bool)
    pairs = zip(*np.unravel_index(np.argsort(-mixed, axis=None)[:MAX_CONFUSIONS], mixed.shape), strict=True)

    def cards(indices: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "source": _data_url("png", to_png(result.split.images[index])),
                "predicted": result.class_names[result.predicted[index]],
                "actual": result.class_names[result.split.labels[index]],
                "confidence": confidence[index],
            }
            for index in indices[:GALLERY]
        ]

    environment = jinja2.Environment(loader=jinja2.PackageLoader("jaxdigits.reports", "."), autoescape=True)
    environment.filters["percent"] = lambda share: "-" if np.isnan(share) else f"{share:.1%}"
    return environment.get_template("page.html").render(
        title=title,
        facts=facts,
        result=result,
        curves=_data_url("svg+xml", render(curves(history), "svg")) if history else None,
        matrix=result.confusion.tolist() if len(mixed) <= MAX_MATRIX else None,
        heat_map=_data_url("png", to_png(_shades(result.confusion))),
        confusions=[(result.class_names[a], result.class_names[b], mixed[a, b]) for a, b in pairs if mixed[a, b]],
        worst_cell=max(mixed.max(), 1),
        classes=zip(result.class_names, result.confusion.sum(axis=1), result.precision, result.recall, strict=True),
        sample=cards(np.random.default_rng(0).permutation(result.count)),
        mistakes=cards(wrong[np.argsort(-confidence[wrong])]),
    )


def _shades(confusion: np.ndarray) -> np.ndarray:
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    return (255 - 255 * np.sqrt(shares[..., None])).astype(np.uint8)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
