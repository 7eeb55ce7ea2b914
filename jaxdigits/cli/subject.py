"""The model and the real images that `gradcheck` and `explain` work on."""

import jax
import numpy as np

from jaxdigits.cli import options
from jaxdigits.cli.terminal import say
from jaxdigits.data.dataset import Split, positions_in
from jaxdigits.data.load import is_known
from jaxdigits.inference.classifier import Classifier
from jaxdigits.inference.inputs import from_levels
from jaxdigits.nn.model import init
from jaxdigits.nn.zoo import NETWORKS, get_model
from jaxdigits.statistics import update_statistics
from jaxdigits.storage.model_file import load
from jaxdigits.training.auto import input_shape


def subject(model: str, data: str | None, count: int, seed: int) -> tuple[Classifier, Split]:
    """A fresh network or a saved model, and `count` training images as its inputs.

    Without `data`, a saved model gets the known set that it was trained on. Otherwise MNIST stands in.
    """
    options.check_model(model)
    saved = None if model in NETWORKS else load(model)
    known = saved.training.get("data") if saved else None
    source = data or (known if known and is_known(known) else None)
    if saved and not source:
        say("MNIST digits with arbitrary labels stand in for this model's data. For its own, give --data.")
    dataset = options.read_data_for(saved, source) if saved and source else options.read_data(source or "mnist")
    shuffled = dataset.train.take(np.random.default_rng(seed).permutation(len(dataset.train))[: max(count, 64)])
    if saved:
        classifier = saved
    else:
        network = (
            get_model(model, input_shape=input_shape(dataset.shape), classes=len(dataset.class_names))
            if data
            else get_model(model)
        )
        names = dataset.class_names if data else tuple(map(str, range(network.classes)))
        classifier = Classifier(network, init(network, jax.random.key(seed)), names)
    images = from_levels(classifier, shuffled.images)
    if not saved:
        classifier.params.update(update_statistics(classifier.model, classifier.params, images))
    if source:
        labels = positions_in(classifier.class_names, np.array(dataset.class_names)[shuffled.labels], source, "model")
    else:
        labels = shuffled.labels % classifier.model.classes
    return classifier, Split(images[:count], labels[:count])
