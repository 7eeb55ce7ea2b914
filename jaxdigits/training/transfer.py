"""Fine-tuning: begin from another classifier's network and weights."""

from copy import replace

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Params
from jaxdigits.nn.linear import Dense
from jaxdigits.storage.classifier import Classifier
from jaxdigits.storage.ensemble import check_single
from jaxdigits.training.recipe import Recipe


def beginning_from(start: Classifier | None, recipe: Recipe) -> Recipe:
    """The recipe with the classifier's network, and with its preprocessing unless the recipe has one."""
    if start is None:
        return recipe
    check_single(start)
    return replace(recipe, model=start.model, preprocessing=recipe.preprocessing or start.preprocessing)  # type: ignore[arg-type]


def inherited(start: Classifier, class_names: tuple[str, ...]) -> Params:
    """The parameters to keep. The output layer is kept only if the classes are the same, in the same order."""
    if start.class_names == class_names:
        return start.params
    if not isinstance(start.model.layers[-1], Dense):
        raise InputError("Fine-tuning for other classes needs a model that ends in a Dense layer.")
    return {name: weights for name, weights in start.params.items() if name != start.model.names[-1]}
