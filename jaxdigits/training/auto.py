"""Fill in what a recipe leaves to the data: the network, the budget and the augmentation."""

import math
from copy import replace

import numpy as np

from jaxdigits.data.dataset import Dataset
from jaxdigits.data.fitting import Shape, working_size
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.edits import with_classes
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.linear import Dense
from jaxdigits.nn.model import Model
from jaxdigits.nn.spatial import Flatten
from jaxdigits.nn.zoo import normalized
from jaxdigits.storage.architecture import check_size
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.recipe import Recipe

PIXEL_BUDGET = 140_000_000  # pixels shown in all: under a minute on two cores
FEWEST_EPOCHS, MOST_EPOCHS = 2, 80
FEWEST_STEPS_PER_EPOCH, SMALLEST_BATCH = 16, 16
GENTLE = Augmentation(shift=0.1, rotate=10, scale=0.15)  # no mirroring, which would turn a 2 into a 5
AUGMENT_FROM_EPOCHS = 8  # a shorter run cannot overfit, and augmentation would only slow its learning


def adapt(recipe: Recipe, data: Dataset) -> Recipe:
    """The recipe with a model whose outputs match the classes, and with nothing left to choose."""
    model = recipe.model or network(input_shape(data))
    check_size(model := with_classes(model, len(data.class_names)))
    return budgeted(replace(recipe, model=model), len(data.train))


def budgeted(recipe: Recipe, images: int) -> Recipe:
    """The recipe with its epochs, batch size and augmentation chosen for that many images."""
    assert recipe.model is not None
    if recipe.epochs is None:
        affordable = round(PIXEL_BUDGET / images / math.prod(recipe.model.input_shape[:2]))
        recipe = replace(recipe, epochs=min(max(affordable, FEWEST_EPOCHS), MOST_EPOCHS))
    if recipe.batch_size == "auto":
        fitting = 2 ** int(math.log2(max(images / FEWEST_STEPS_PER_EPOCH, SMALLEST_BATCH)))
        recipe = replace(recipe, batch_size=min(fitting, 128))
    if recipe.augmentation == "auto":
        recipe = replace(recipe, augmentation=GENTLE if (recipe.epochs or 0) >= AUGMENT_FROM_EPOCHS else None)
    return recipe


def input_shape(data: Dataset) -> Shape:
    """The data's own shape, unless its images are large."""
    return (*working_size(np.array([data.shape[:2]])), data.shape[2])


def network(shape: Shape) -> Model:
    """Convolutions that halve the image until it is under 8 pixels, and one more."""
    layers: list[Layer] = []
    height, width, _ = shape
    for filters in (32, 64, 64, 96):
        if pool := max(height, width) >= 8 and min(height, width) >= 2:
            height, width = height // 2, width // 2
        layers += normalized(filters, pool=pool)
        if not pool:
            break
    return Model(shape, [*layers, Flatten(), Dropout(0.1), Dense(2)])
