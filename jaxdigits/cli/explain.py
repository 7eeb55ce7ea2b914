"""`jaxdigits explain`"""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from jaxdigits.cli import options, process
from jaxdigits.cli.subject import subject
from jaxdigits.cli.terminal import dimensions, plain, print_table, say
from jaxdigits.errors import check_choice
from jaxdigits.gradients.explain import explain
from jaxdigits.inference.inputs import from_picture
from jaxdigits.inference.predict import classify
from jaxdigits.nn.zoo import NETWORKS
from jaxdigits.storage.files import write_atomically
from jaxdigits.storage.model_file import load


def command(
    picture: Annotated[Path | None, Argument(help="A picture. By default, a training image chosen by --seed.")] = None,
    model: options.ModelNameOrFile = "lenet",
    data: options.Data = None,
    label: Annotated[str | None, Option(help="The true class. For a picture, by default the model's answer.")] = None,
    out: Annotated[Path | None, Option(help="Also draw it, into this .png, .svg or .pdf file.")] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    if out:
        check_choice("kind of picture", out.suffix.lower(), (".png", ".svg", ".pdf"))
    options.check_output(out, picture)
    process.set_up(device)
    if picture:
        options.check_model(model)
        classifier = subject(model, data, 1, seed)[0] if model in NETWORKS else load(model)
        image = from_picture(classifier, picture)
    else:
        classifier, sample = subject(model, data, 1, seed)
        image, label = sample.images[0], label or classifier.class_names[sample.labels[0]]
    answer = classifier.class_names[classify(classifier, image[None]).probabilities.argmax()]
    label = label or answer
    check_choice("label", label, classifier.class_names)
    traces = explain(classifier.model, classifier.params, image, classifier.class_names.index(label))

    print(f"Forward: an image of class {plain(label)}, which the model reads as {plain(answer)}. Sizes are L2 norms.\n")
    forward = [("input", "X = pixels / 255", image / 255), *((p.name, p.formula, p.output) for p in traces)]
    rows = [(name, formula, dimensions(values.shape), _size(values)) for name, formula, values in forward]
    print_table([("layer", "formula", "shape", "size"), *rows], left=3)
    print("\nBackward: dY is the loss's gradient at a layer's output, and dX at its input.\n")
    backward = [
        (
            *((p.name, p.backward_formula) if name == "dX" else ("", "")),
            name,
            dimensions(g.manual.shape),
            *map(_size, g),
            f"{g.error:.0e}",
        )
        for p in reversed(traces)
        for name, g in p.gradients.items()
    ]
    print_table([("layer", "formula", "gradient", "shape", "manual", "automatic", "error"), *backward], left=4)
    if out:
        from jaxdigits.reports.plots import explanation, render  # matplotlib takes half a second to import

        write_atomically(out, render(explanation(image, traces), out.suffix[1:].lower()))
        say(f"Wrote {out}")


def _size(values: np.ndarray) -> str:
    return f"{np.linalg.norm(values):.6g}"
