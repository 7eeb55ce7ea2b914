"""PyTorch at its best: channels last, fused optimisers, data in memory, and CUDA graphs when compiled for a GPU."""

from collections.abc import Callable

import numpy as np
import torch
from tasks import SCORING_BATCH, Task, Timed, pooled_first
from torch import nn
from torch_layers import build


class Muon(torch.optim.SGD):
    """Orthogonalised Nesterov momentum, on kernels that are renormalised at each step."""

    @torch.no_grad()
    def step(self) -> None:
        for kernel in (group := self.param_groups[0])["params"]:
            velocity = self.state[kernel].setdefault("velocity", torch.zeros_like(kernel)).mul_(0.6).add_(kernel.grad)
            x = kernel.grad.add(velocity, alpha=0.6).reshape(len(kernel), -1).to(group["precision"])
            x = x / (x.norm() + 1e-7)
            for _ in range(3):
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(x.view(kernel.shape), alpha=group["lr"])


def train(task: Task) -> Timed:
    device, network = _set_up(task)
    images, labels = _tensors(task, "train", device)
    test = _tensors(task, "test", device) if task.scored else None
    modules = zip(network, pooled_first(task.network["layers"]), strict=True)
    penalised = [(module, layer["settings"]["l2"]) for module, layer in modules if layer["settings"].get("l2")]

    def objective(index: torch.Tensor) -> torch.Tensor:
        logits = network(_inputs(task, images.index_select(0, index)))
        return nn.functional.cross_entropy(logits, labels[index], label_smoothing=0.1 * (task.method == "muon"))

    objective = _fast(task, objective, device)

    def run(seed: int) -> float | None:
        torch.manual_seed(seed)
        for module in network.train():
            getattr(module, "reset_parameters", lambda: None)()
        optimizers = _optimizers(task, network, {module.weight: 2 * l2 for module, l2 in penalised})
        for index, rate in zip(
            torch.from_numpy(task.batches(len(labels), seed)).to(device), task.rates().tolist(), strict=True
        ):
            objective(index).backward()
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate * group.get("peak", 1)
                optimizer.step()
                optimizer.zero_grad()
        if not test:
            next(network.parameters()).sum().item()  # waits for a GPU
            return None
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, task.precision == "bfloat16"):
            answers = [network.eval()(_inputs(task, each)).argmax(1) for each in test[0].split(SCORING_BATCH)]
        return (torch.cat(answers) == test[1]).float().mean().item()

    return run


def predict(task: Task) -> Timed:
    device, network = _set_up(task)
    images, network = task.split("test")[0][: task.batch], network.eval()
    classify = _fast(task, lambda x: network(_inputs(task, x)).float().softmax(1), device)

    @torch.inference_mode()
    def run(_: int) -> None:
        for _ in range(task.steps):
            np.concatenate(
                [classify(x).cpu().numpy() for x in torch.from_numpy(images).to(device).split(SCORING_BATCH)]
            )

    return run


def _set_up(task: Task) -> tuple[str, nn.Module]:
    torch.backends.cudnn.benchmark = True
    device = {"gpu": "cuda"}.get(task.device, task.device)
    return device, build(task.network | {"layers": pooled_first(task.network["layers"])}).to(device)


def _fast(task: Task, function: Callable, device: str) -> Callable:
    if task.precision == "bfloat16":
        function = torch.autocast(device, torch.bfloat16)(function)
    mode = "reduce-overhead" if device == "cuda" else None
    return torch.compile(function, dynamic=False, mode=mode) if task.compiled else function


def _tensors(task: Task, part: str, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Images of one channel are scaled once. Colour images stay bytes, which is quicker than reading floats."""
    images, labels = (torch.from_numpy(array).to(device) for array in task.split(part))
    return _scaled(task, images) if images.shape[3] == 1 else images, labels.long()


def _scaled(task: Task, images: torch.Tensor) -> torch.Tensor:
    return images.float().sub_(task.moments[0]).div_(task.moments[1])


def _inputs(task: Task, images: torch.Tensor) -> torch.Tensor:
    return (images if images.is_floating_point() else _scaled(task, images)).permute(0, 3, 1, 2)


def _optimizers(task: Task, network: nn.Module, decays: dict) -> list[torch.optim.Optimizer]:
    """An L2 term is given to SGD as weight decay, which is the same step."""
    arrays = list(network.parameters())
    if task.method == "sgd":
        groups = [
            {"params": [x for x in arrays if decays.get(x, 0) == d], "weight_decay": d} for d in {0, *decays.values()}
        ]
        return [torch.optim.SGD(groups, fused=True)]
    if task.method != "muon":
        return [torch.optim.Adam(arrays, betas=task.betas, fused=True)]
    kernels, others = ([array for array in arrays if (array.ndim == 4) == wanted] for wanted in (True, False))
    return [
        Muon([{"params": kernels, "peak": 0.15, "precision": getattr(torch, task.precision)}]),
        torch.optim.Adam([{"params": others, "peak": 0.004}], fused=True),
    ]
