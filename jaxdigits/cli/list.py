"""`jaxdigits list`"""

from jaxdigits.cli.terminal import dimensions, print_table
from jaxdigits.data.downloads import REMOTES
from jaxdigits.nn.model import count_params
from jaxdigits.nn.zoo import NETWORKS, get_model
from jaxdigits.training.recipes import RECIPES


def command() -> None:
    models = {name: get_model(name) for name in NETWORKS}
    names = {model: name for name, model in models.items()}
    recipes = [
        (
            r.name,
            r.data or "any",
            names[r.model] if r.model else "auto",
            r.optimizer.kind,
            r.epochs or "auto",
            r.summary,
        )
        for r in RECIPES.values()
    ]
    print_table([("RECIPE", "DATA", "MODEL", "OPTIMIZER", "EPOCHS", ""), *recipes])
    print()
    networks = [
        (name, dimensions(model.input_shape), f"{count_params(model):,}", NETWORKS[name].summary)
        for name, model in models.items()
    ]
    print_table([("MODEL", "INPUT", "PARAMETERS", ""), *networks])
    print()
    print_table(
        [
            ("DATA", ""),
            ("mnist", "70,000 handwritten digits (LeCun, Cortes and Burges); included"),
            *((name, remote.summary) for name, remote in REMOTES.items()),
            ("tfds:NAME", "Any image classification set in tensorflow-datasets"),
            ("PATH", "Pictures; .csv, .tsv, .npz, .npy, .mat, .parquet or IDX files; or a .zip or .tar.gz of them"),
        ]
    )
