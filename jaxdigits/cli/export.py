"""`jaxdigits export`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxdigits.cli import options, process
from jaxdigits.cli.terminal import plain
from jaxdigits.storage.export import export


def command(
    out: Annotated[list[Path], Option(help="A .onnx or a .jax file. Repeat the option for both.")],
    model: options.Models = None,
) -> None:
    for path in out:
        options.check_output(path, *model or ())
    process.set_up()
    classifier, _ = options.read_model(model)
    for path in out:
        export(classifier, path)
        print(plain(f"Wrote {path}"))
