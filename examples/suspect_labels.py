"""Find wrong labels: the images that they sit on have the largest gradients."""

import numpy as np

import jaxdigits as jd

train, ready = jd.load_data("mnist").train.take(np.arange(128)), jd.load()
planted = [7, 50, 99]
train.labels[planted] = (train.labels[planted] + 1) % 10

norms = jd.per_example_norms(ready.model, ready.params, train.images, train.labels)
suspects = sorted(np.argsort(norms)[-8:].tolist())
assert set(planted) < set(suspects)
print(f"OK: the largest gradients, of images {suspects}, include all of {planted}")
