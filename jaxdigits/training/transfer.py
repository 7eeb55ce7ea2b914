"""Fine-tuning: begin from another classifier's network and weights."""

from jaxdigits.errors import InputError
from jaxdigits.nn.layer import Params
from jaxdigits.nn.linear import Dense
from jaxdigits.storage.classifier import Classifier


def inherited(start: Classifier, class_names: tuple[str, ...]) -> Params:
    """The parameters to keep. The output layer is kept only if the classes are the same, in the same order."""
    if tuple(start.class_names) == class_names:
        return start.params
    if not isinstance(start.model.layers[-1], Dense):
        raise InputError("Fine-tuning for other classes needs a model that ends in a Dense layer.")
    return {name: weights for name, weights in start.params.items() if name != start.model.names[-1]}
