"""Fill in what a recipe leaves to the data: the network, the budget and the augmentation."""

import math
from copy import replace

import numpy as np

from jaxdigits.data.fitting import Shape, working_size
from jaxdigits.nn.edits import with_classes
from jaxdigits.nn.zoo import auto_model
from jaxdigits.storage.architecture import check_size
from jaxdigits.training.augmentation import Augmentation
from jaxdigits.training.recipe import Recipe

PIXEL_BUDGET = 140_000_000  # pixels shown in all: under a minute on two cores
MIN_EPOCHS, MAX_EPOCHS = 2, 80
MIN_STEPS_PER_EPOCH, MIN_BATCH = 16, 16
GENTLE = Augmentation(shift=0.1, rotate=10, scale=0.15)  # no mirroring, which would turn a 2 into a 5
AUGMENT_FROM_EPOCHS = 8  # a shorter run cannot overfit, and augmentation would only slow its learning


def settle(recipe: Recipe, shape: Shape, classes: int, images: int) -> Recipe:
    """The recipe with nothing left to choose, for so many `images` of that `shape` and so many `classes`."""
    check_size(model := with_classes(recipe.model or auto_model(input_shape(shape)), classes))
    recipe = replace(recipe, model=model, precision="bfloat16" if model.precision == "bfloat16" else recipe.precision)
    if recipe.epochs is None:
        affordable = round(PIXEL_BUDGET / images / math.prod(model.input_shape[:2]))
        recipe = replace(recipe, epochs=min(max(affordable, MIN_EPOCHS), MAX_EPOCHS))
    if recipe.batch_size == "auto":
        fitting = 2 ** int(math.log2(max(images / MIN_STEPS_PER_EPOCH, MIN_BATCH)))
        recipe = replace(recipe, batch_size=min(fitting, 128))
    if recipe.augmentation == "auto":
        recipe = replace(recipe, augmentation=GENTLE if (recipe.epochs or 0) >= AUGMENT_FROM_EPOCHS else None)
    return recipe


def input_shape(shape: Shape) -> Shape:
    """The data's own shape, unless its images are large."""
    return (*working_size(np.array([shape[:2]])), shape[2])
