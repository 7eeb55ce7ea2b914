"""Full-batch gradient descent on the dense network, in float32 NumPy. Images lie in columns, its faster layout."""

import numpy as np
from tasks import Task, Timed


def train(task: Task) -> Timed:
    images, labels = task.split()
    x = np.ascontiguousarray(images.reshape(len(images), -1).T, np.float32) / np.float32(255)
    targets = np.eye(10, dtype=np.float32)[:, labels]

    def run(seed: int) -> None:
        rng = np.random.default_rng(seed)
        params = [
            rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in ((10, len(x)), (10, 1), (10, 10), (10, 1))
        ]
        for _ in range(task.steps):
            hidden = np.maximum(params[0] @ x + params[1], 0)
            logits = params[2] @ hidden + params[3]
            weights = np.exp(logits - logits.max(axis=0))
            d_logits = (weights / weights.sum(axis=0) - targets) / len(labels)
            d_hidden = params[2].T @ d_logits * (hidden > 0)
            grads = d_hidden @ x.T, d_hidden.sum(1, keepdims=True), d_logits @ hidden.T, d_logits.sum(1, keepdims=True)
            for param, grad in zip(params, grads, strict=True):
                param -= 0.01 * grad

    return run
