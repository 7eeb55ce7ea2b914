"""The command line. Only this package prints, exits, handles signals or changes process-wide settings."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import typer

from jaxdigits.errors import InputError, SettingError

COMMANDS = {
    "train": "Train a classifier and save it. With no options: MNIST, to 99%.",
    "infer": "Classify pictures, folders of pictures, tables and arrays.",
    "evaluate": "Score a saved model on labelled data.",
    "gradcheck": "Compare manual, automatic and numeric gradients.",
    "explain": "Follow one image forward and back through a model.",
    "sweep": "Train a grid of seeds and settings, ranked on validation data.",
    "export": "Write a model as ONNX or as a jax.export function.",
    "app": "Serve a web page to draw, train and look inside.",
    "list": "Show the recipes, models and data sets.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = [*(sys.argv[1:] if arguments is None else arguments)]
    app = typer.Typer(
        help="Small image classifiers in JAX.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115  (None if the shell closed it)
    gc.set_threshold(1_000_000)  # importing and tracing make many objects, and little garbage
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        for before, word in pairwise(arguments):  # an unset shell variable must not mean the default, or this folder
            if not word and before != "--hidden":
                raise SettingError(f"The argument after {before} is empty.")
        for name, summary in COMMANDS.items():  # only the chosen command is imported, so that --help is quick
            chosen = arguments[:1] == [name]
            app.command(name, help=summary)(
                importlib.import_module(f"{__name__}.{name}").command if chosen else lambda: None
            )
        gc.freeze()  # what was imported stays, so no collection need visit it
        gc.set_threshold(100_000)
        try:
            app(arguments, prog_name="jaxdigits")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; without this, Python complains when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
    except (InputError, OSError, MemoryError, RuntimeError) as error:
        from jaxdigits.cli.terminal import describe, say

        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        say(f"Error: {describe(MemoryError() if isinstance(error, RuntimeError) else error)}")
        sys.exit(2 if isinstance(error, SettingError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
