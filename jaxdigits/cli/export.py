"""`jaxdigits export`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxdigits.cli import options, process
from jaxdigits.cli.terminal import plain, say
from jaxdigits.inference.ensemble import check_single
from jaxdigits.storage.export import export, input_scale


def command(
    out: Annotated[list[Path], Option(help="A .onnx or a .jax file. Repeat the option for both.")],
    model: options.ModelOrReadyMade = None,
) -> None:
    for path in out:
        options.check_output(path, model)
    process.set_up()
    classifier = check_single(options.read_model([model] if model else None)[0])
    for path in out:
        export(classifier, path)
        print(plain(f"Wrote {path}"))
    scale = input_scale(classifier)
    say(f"It takes {'uint8' if scale.kind == 'uint8' else 'float32'} images, with pixels from {scale}.")
