"""Fill in what a recipe leaves to the data: the network and the number of epochs."""

import math
from dataclasses import replace

import numpy as np

from jaxdigits.data.dataset import Dataset
from jaxdigits.data.fitting import Shape, working_size
from jaxdigits.nn.dropout import Dropout
from jaxdigits.nn.edits import with_classes
from jaxdigits.nn.layer import Layer
from jaxdigits.nn.linear import Dense
from jaxdigits.nn.model import Model
from jaxdigits.nn.normalization import Standardize
from jaxdigits.nn.spatial import Flatten
from jaxdigits.nn.zoo import normalized
from jaxdigits.training.recipe import Recipe

IMAGE_BUDGET = 180_000  # images shown in all: about half a minute on two cores
FEWEST_EPOCHS, MOST_EPOCHS = 2, 80
FEWEST_STEPS_PER_EPOCH, SMALLEST_BATCH = 16, 16
AUGMENT_FROM_EPOCHS = 8  # a shorter run cannot overfit, and augmentation would only slow its learning


def adapt(recipe: Recipe, data: Dataset) -> Recipe:
    """The recipe with a model whose outputs match the classes, and with a number of epochs."""
    model = recipe.model or network(input_shape(data))
    recipe = replace(recipe, model=with_classes(model, len(data.class_names)))
    if recipe.epochs is None:
        recipe = replace(recipe, epochs=min(max(round(IMAGE_BUDGET / len(data.train)), FEWEST_EPOCHS), MOST_EPOCHS))
    if recipe.batch_size == "auto":
        fitting = 2 ** int(math.log2(max(len(data.train) / FEWEST_STEPS_PER_EPOCH, SMALLEST_BATCH)))
        recipe = replace(recipe, batch_size=min(fitting, 128))
    return recipe


def input_shape(data: Dataset) -> Shape:
    """The data's own shape, unless its images are large."""
    return (*working_size(np.array([data.shape[:2]])), data.shape[2])


def network(shape: Shape) -> Model:
    """Convolutions that halve the image until it is under 8 pixels, and one more."""
    layers: list[Layer] = [Standardize()]
    height, width, _ = shape
    for filters in (32, 64, 64, 96):
        if pool := max(height, width) >= 8 and min(height, width) >= 2:
            height, width = height // 2, width // 2
        layers += normalized(filters, pool=pool)
        if not pool:
            break
    return Model(shape, [*layers, Flatten(), Dropout(0.1), Dense(2)])
