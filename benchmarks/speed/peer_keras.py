"""Keras's `fit` on TensorFlow, with many steps in each call."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tasks import SCORING_BATCH, Task, Timed, pooled_first


class Listed(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rates: np.ndarray) -> None:
        self.rates = tf.constant(rates, tf.float32)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.rates, tf.minimum(tf.cast(step, tf.int32), len(self.rates) - 1))


def train(task: Task) -> Timed:
    if not tf.config.list_physical_devices(task.device.upper()):
        raise RuntimeError(f"TensorFlow finds no {task.device}")
    keras.config.set_dtype_policy("mixed_bfloat16" if task.precision == "bfloat16" else "float32")
    (mean, spread), network, (images, labels) = task.moments, task.network, task.split()
    body = [_layer(layer["type"], layer["settings"]) for layer in pooled_first(network["layers"])]
    model = keras.Sequential([keras.Input(network["input_shape"]), layers.Rescaling(1 / spread, -mean / spread), *body])
    optimizer = (
        keras.optimizers.SGD(0.01) if task.method == "sgd" else keras.optimizers.Adam(Listed(task.rates()), *task.betas)
    )
    optimizer.build(model.trainable_variables)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), steps_per_execution=5)
    fresh = [(variable, variable.numpy()) for variable in (*model.variables, *optimizer.variables)]
    images, labels, test = tf.constant(images), tf.constant(labels), task.split("test") if task.scored else None

    def run(seed: int) -> float | None:
        for variable, value in fresh:
            variable.assign(value)
        batches = tf.data.Dataset.from_tensor_slices(task.batches(len(labels), seed))
        model.fit(
            batches.map(lambda i: (tf.gather(images, i), tf.gather(labels, i))).prefetch(2), shuffle=False, verbose=0
        )
        return test and float(np.mean(model.predict(test[0], SCORING_BATCH, verbose=0).argmax(1) == test[1]))

    return run


def _layer(kind: str, settings: dict) -> layers.Layer:
    match kind:
        case "Conv":
            return layers.Conv2D(settings["filters"], settings["size"], padding=settings["padding"])
        case "Dense":
            return layers.Dense(
                settings["units"], kernel_regularizer=settings["l2"] and keras.regularizers.L2(settings["l2"])
            )
        case "Dropout":
            return layers.Dropout(settings["rate"])
    return {"ReLU": layers.ReLU, "MaxPool": layers.MaxPooling2D, "Flatten": layers.Flatten}[kind]()
