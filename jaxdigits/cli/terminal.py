"""Results go to standard output, and progress and messages to standard error. Users' text stays text."""

import math
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from jaxdigits.storage.files import to_json


def plain(text: object) -> str:
    """Text with its control characters spelled out, so that a name cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text))


def dimensions(shape: Sequence[int]) -> str:
    """Such as 28x28x1."""
    return "x".join(map(str, shape)) or "scalar"


def say(message: str) -> None:
    """One line on standard error."""
    print(plain(message), file=sys.stderr)


def describe(error: BaseException) -> str:
    """The message for a user."""
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use a smaller batch, model or image size."
    return f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)


def print_json(value: Any) -> None:
    """One line of strict JSON."""
    print(to_json(value))


def print_table(rows: Iterable[Sequence[object]], left: float = math.inf) -> None:
    """Aligned columns, of which the first `left` are flush left. Nothing is cut or wrapped."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print("  ".join(row[i] + gap if i < left else gap + row[i] for i, gap in enumerate(gaps)).rstrip())


def shell_command(*words: object) -> str:
    """A command to copy, quoted for this platform's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(plain, words)))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A callback of (text, done, total). The bar appears at its first call, and only on a terminal."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty(), refresh_per_second=5)
    task = bar.add_task("")

    def update(text: str, done: int, total: int) -> None:
        if console.is_terminal:
            bar.update(task, description=plain(text), completed=done, total=total or None)
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
