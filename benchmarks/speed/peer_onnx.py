"""ONNX Runtime, on the graph that `jaxdigits.export` writes."""

import numpy as np
import onnxruntime
from tasks import SCORING_BATCH, Task, Timed


def predict(task: Task) -> Timed:
    provider = {"cpu": "CPUExecutionProvider", "gpu": "CUDAExecutionProvider"}[task.device]
    if provider not in onnxruntime.get_available_providers():
        raise RuntimeError(f"ONNX Runtime has no {provider}")
    session = onnxruntime.InferenceSession(f"{task.folder}/{task.model}.onnx", providers=[provider])
    images = task.split("test")[0][: task.batch]
    batches = np.split(images, range(SCORING_BATCH, len(images), SCORING_BATCH))

    def run(_: int) -> None:
        for _ in range(task.steps):
            np.concatenate([session.run(["probabilities"], {"images": batch})[0] for batch in batches])

    return run
