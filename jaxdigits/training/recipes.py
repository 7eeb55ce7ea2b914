"""The named recipes."""

from copy import replace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from jaxdigits.data.ck_plus import CK_PLUS
from jaxdigits.data.dataset import Dataset
from jaxdigits.data.mnist_form import looks_like_mnist
from jaxdigits.errors import SettingError, check_choice
from jaxdigits.nn.zoo import get_model
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.optimizers import Optimizer
from jaxdigits.training.recipe import Recipe

TARGET_ROUNDS = 6  # 63 times a recipe's own epochs


def _muon(momentum: float, weight_decay: float = 0.0, adam_ratio: float = 0.1) -> Optimizer:
    return Optimizer("muon", momentum, True, weight_decay, adam_ratio)


_smoothed = partial(Recipe, label_smoothing=0.1, calibrate=True)
_classic = partial(Recipe, optimizer=Optimizer("sgd"), learning_rate=0.01, schedule="constant")
_ALL = (
    _smoothed(
        "mnist",
        "The default: 99% on MNIST in seconds",
        "mnist",
        get_model("mnist-small"),
        init="glorot",
        optimizer=_muon(0.8, 0.1, 0.25),
        learning_rate=0.1,
        epochs=0.42,
    ),
    _smoothed(
        "mnist-best",
        "The most accurate on MNIST, in minutes",
        "mnist",
        get_model("mnist-large"),
        optimizer=_muon(0.9, 0.03, 0.05),
        learning_rate=0.05,
        epochs=24,
        augmentation=Augmentation(shift=0.07, rotate=12, scale=0.12, shear=0.15, warp=0.05),
    ),
    Recipe(
        "mlp",
        "The small dense network in mini-batches",
        "mnist",
        get_model("mlp"),
        optimizer=Optimizer("adam", 0.9),
        learning_rate=0.01,
        epochs=16,
        batch_size=256,
    ),
    Recipe(
        "svhn",
        "House numbers, quickly",
        "svhn",
        get_model("svhn-small"),
        init="glorot",
        optimizer=_muon(0.8, 0.05, 0.15),
        learning_rate=0.1,
        epochs=2,
        batch_size=192,
        label_smoothing=0.2,
        calibrate=True,
    ),
    _smoothed(
        "svhn-best",
        "The most accurate on house numbers",
        "svhn",
        get_model("svhn-large"),
        optimizer=_muon(0.9, 0.03, 0.05),
        learning_rate=0.05,
        epochs=28,
        augmentation=Augmentation(shift=0.1, rotate=10, scale=0.15, shear=0.15, erase=0.3, invert=True),
    ),
    _smoothed(
        "cifar10",
        "Small photographs (CIFAR-10)",
        "cifar10",
        get_model("cifar-cnn"),
        optimizer=_muon(0.8, 0.07, 0.1),
        learning_rate=0.07,
        epochs=20,
        batch_size=512,
        label_smoothing=0.2,
        augmentation=Augmentation(shift=2.5 / 32, mirror=True, nearest=True),
    ),
    _smoothed(
        "faces",
        "Facial expressions (CK+)",
        "ck+",
        get_model("face-small"),
        optimizer=_muon(0.9, 0.1),
        learning_rate=0.02,
        epochs=64,
        batch_size=64,
        augmentation=Augmentation(shift=0.06, rotate=10, scale=0.1, erase=0.3, mirror=True),
    ),
    _smoothed(
        "auto",
        "Fits itself to any data",
        optimizer=_muon(0.9, 0.05),
        learning_rate=0.04,
        batch_size="auto",
        augmentation="auto",
    ),
    _classic(
        "mlp-classic",
        "Reference: full-batch gradient descent",
        "mnist",
        get_model("mlp"),
        init="uniform:-0.5,0.5",
        learning_rate=0.1,
        epochs=500,
        batch_size="full",
    ),
    _classic(
        "lenet-classic",
        "Reference: SGD with a rate lowered in steps",
        "mnist",
        get_model("lenet"),
        schedule="steps",
        epochs=10,
        batch_size=16,
    ),
    _classic(
        "svhn-classic",
        "Reference: Keras's SGD with Nesterov momentum",
        "svhn",
        get_model("svhn-cnn"),
        init="glorot",
        optimizer=Optimizer("sgd", 0.9, nesterov=True),
        schedule="inverse-time",
        epochs=20,
    ),
    _classic(
        "faces-classic",
        "Reference: SGD with momentum",
        "ck+",
        get_model("face-cnn"),
        init="glorot",
        optimizer=Optimizer("sgd", 0.9),
        epochs=30,
        batch_size=32,
    ),
)
RECIPES = {recipe.name: recipe for recipe in _ALL}


def get_recipe(name: str, **settings: Any) -> Recipe:
    """A named recipe, with any of its fields replaced.

    `model` may be the name of a network, as in `get_model`. With a `target_accuracy` and no `epochs`, the schedule
    repeats for up to six rounds of doubling length.

    >>> jd.get_recipe("mlp", epochs=2)
    Recipe('mlp', optimizer='adam', learning_rate=0.01, epochs=2, batch_size=256)
    """
    check_choice("recipe", name, RECIPES)
    for setting in settings:
        check_choice("setting", setting, [field.name for field in fields(Recipe)])
    rates = settings.get("learning_rate"), settings.get("schedule")
    if any(map(callable, rates)) and all(rate is not None for rate in rates):
        raise SettingError(
            "An optax schedule is the rate itself. Pass it as learning_rate or schedule, not with the other."
        )
    if isinstance(settings.get("model"), str):
        settings["model"] = get_model(settings["model"])
    if settings.get("target_accuracy") is not None and "epochs" not in settings:
        settings.setdefault("rounds", TARGET_ROUNDS)
    return replace(RECIPES[name], **settings)


def recipe_for(data: Dataset, model: str | None = None) -> str:
    """The name of the recipe made for this data and the named network, or "auto"."""
    files = data.train.files
    if files is not None and CK_PLUS.search(Path(files[0]).name):
        return "faces"
    if (len(data.train), data.shape, len(data.class_names)) == (73_257, (32, 32, 3), 10):
        return "svhn"
    if (len(data.train), len(data.class_names)) == (60_000, 10) and looks_like_mnist(data.train.images):
        return "mlp" if model == "mlp" else "mnist"
    return "auto"
