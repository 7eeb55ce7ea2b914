"""Parquet files as Hugging Face saves image sets: a column of picture files, with class names in the metadata."""

import json
from copy import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxdigits.data.columns import LABEL_NAMES, Column, annotated
from jaxdigits.data.pictures import Upload
from jaxdigits.data.raw import Place, RawData, Request, as_objects, check_size
from jaxdigits.errors import InputError, needing, reading

ROWS = 256  # read at once
BYTES_PER_ROW = 256  # the least that a row takes in memory


def read_parquet(path: Path, request: Request) -> RawData:
    """The pictures, still encoded, with any labels, groups and splits."""
    with needing("pyarrow", "Reading Parquet"):
        import pyarrow.parquet
    with reading(path, "a Parquet file"), pyarrow.parquet.ParquetFile(path) as file:
        schema, about = file.schema_arrow, file.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        check_size([about.num_rows * BYTES_PER_ROW + sum(group.total_byte_size for group in groups)], 1, path)
        if len(images := [field.name for field in schema if _holds_files(field.type)]) != 1 or not about.num_rows:
            raise InputError(f"{path} needs rows, and one column of picture files. It has {len(images)} such columns.")
        plain = [field.name for field in schema if not field.type.num_fields and field.name not in images]
        cells: dict[str, list[Any]] = {name: [] for name in [*images, *plain]}
        size = 0
        for batch in file.iter_batches(ROWS, columns=list(cells)):
            check_size([size := size + batch.nbytes], 1, path)  # a dictionary can repeat one large value
            for name, values in batch.to_pydict().items():
                cells[name] += values
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        classes = {name: tuple(features[name]["names"]) for name in plain if "names" in features.get(name, {})}

    def place(row: int | np.integer) -> str:
        return f"Row {row + 1} of {path}"

    contents: list[Any] = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells[images[0]]]
    if None in contents:
        raise InputError(f"{place(contents.index(None))} holds no picture. Save the set with its pictures embedded.")
    pictures = as_objects([Upload(content, f"row {row} of {path}") for row, content in enumerate(contents, 1)])
    withheld = {name for name in classes if set(cells[name]) <= {-1, None}}  # as in a competition's test split
    columns = [
        Column(name, np.array(["" if cell is None or name in withheld else str(cell) for cell in cells[name]]))
        for name in plain
    ]
    if len(classes) == 1 and not request.labels and not any(column.name in LABEL_NAMES for column in columns):
        request = request._replace(labels=next(iter(classes)))
    found = annotated(pictures, columns, request, path, place)
    names = next((names for name, names in classes.items() if found.origin.endswith(repr(name))), None)
    if found.labels is None or names is None:
        return found
    return replace(found, labels=np.array([*names, ""])[_numbers(found.labels, len(names), place)], class_names=names)


def _numbers(labels: np.ndarray, classes: int, place: Place) -> np.ndarray:
    """With -1 for a label that is withheld."""
    numbers = np.where(labels == "", "-1", labels).astype(int)
    if len(outside := np.flatnonzero(numbers >= classes)):
        raise InputError(
            f"{place(outside[0])} has the label {numbers[outside[0]]}, but there are {classes} class names."
        )
    return numbers


def _holds_files(kind: Any) -> bool:
    from pyarrow import types

    return types.is_binary(kind) or types.is_large_binary(kind) or (types.is_struct(kind) and "bytes" in kind.names)
