"""The benchmark's rows: who runs what, and which ratios are published."""

import json
from pathlib import Path
from typing import NamedTuple

STEPS = {"lenet": 100, "svhn-cnn": 16, "face-cnn": 40, "resnet": 20}
NAMES = ("mnist", "process", "svhn", *STEPS, "mlp", "predict", "start", "drawn", "flax")
FLAX_STEPS = {"tutorial": 20, "resnet": 5, "vgg": 2}
FEWER = 10  # one call for each step has no set-up to spread, so slow contenders of that kind take fewer steps
FIT, LOOP, LOW = "jaxdigits", "jaxdigits, own loop", "jaxdigits, bfloat16"
DEFAULT, CORES = "jaxdigits, default allocator", "jaxdigits, a device for each core"


class Contender(NamedTuple):
    """`function` is called in a worker. Without one, `task["words"]` are the arguments of Python."""

    name: str
    function: str
    task: dict
    whole: bool = False

    @property
    def ours(self) -> bool:
        return not self.function.startswith("peer_")


class Comparison(NamedTuple):
    """The time of the fastest of `theirs` over that of the fastest of `ours`."""

    title: str
    ours: list[str]
    theirs: list[str]


class Row(NamedTuple):
    """With `each`, times are divided by the task's steps."""

    title: str
    contenders: list[Contender]
    comparisons: list[Comparison]
    each: bool = False
    repeats: int = 7

    def quick(self) -> Row:
        """With one contender on each side of the first comparison: the first, which is PyTorch if that takes part."""
        if not self.comparisons:
            return self
        names = self.comparisons[0].ours[0], self.comparisons[0].theirs[0]
        contenders = [each for each in self.contenders if each.name in names]
        return self._replace(contenders=contenders, comparisons=self.comparisons[:1])


def rows(folder: Path, bfloat16: bool, real_svhn: bool) -> dict[str, list[Row]]:
    precisions, drawn = ["float32", *["bfloat16"] * bfloat16], json.loads((folder / "drawn.json").read_text("utf-8"))
    named = [{"title": f"`{name}`; batch 128", "model": name, "steps": steps} for name, steps in FLAX_STEPS.items()]
    record = {"model": "record", "data": "mnist", "method": "record", "batch": 256, "steps": 235, "scored": True}
    return {
        "mnist": [_mnist(record, precisions)],
        "process": [_process(record | {"precision": precisions[-1]})],
        "svhn": [_svhn(precisions[-1], real_svhn)],
        **{name: [_steps(name, precisions)] for name in STEPS},
        "mlp": [_mini_batch(), _full_batch()],
        "drawn": [_drawn(**each) for each in drawn],
        "flax": [_flax(**each) for each in [*named, *(x | {"steps": -(-x["steps"] // 4)} for x in drawn[:5])]],
        "predict": [_predict("10,000 images", 10_000, 1, precisions), _predict("one image", 1, 500, ["float32"])],
        "start": [_start()],
    }


def _torch(task: dict, precisions: list[str], function: str = "train") -> list[Contender]:
    return [
        Contender(f"PyTorch, {kind}{', compiled' * compiled}", f"peer_torch.{function}", task | settings)
        for kind in precisions
        for compiled in (False, True)
        for settings in [{"precision": kind, "compiled": compiled}]
    ]


def _peers(task: dict, precisions: list[str]) -> list[Contender]:
    keras = [Contender(f"Keras, {kind}", "peer_keras.train", task | {"precision": kind}) for kind in precisions]
    steps = task["steps"] if task.get("scored") else task["steps"] // FEWER
    plain = Contender("Plain JAX, float32", "peer_jax.train", task | {"precision": "float32", "steps": steps})
    return [*_torch(task, precisions), *keras, plain]


def _names(contenders: list[Contender], containing: str = "") -> list[str]:
    return [each.name for each in contenders if containing in each.name]


def _against(title: str, ours: Contender, peers: list[Contender], each: bool = False) -> Row:
    return Row(title, [ours, *peers], [Comparison(title, [ours.name], _names(peers))], each)


def _mnist(record: dict, precisions: list[str]) -> Row:
    ours = Contender(FIT, "ours.recipe", {"data": "mnist", "scored": True})
    return _against("MNIST to 99%, warm", ours, _peers(record, precisions))


def _process(record: dict) -> Row:
    words = ["train.py", "--seed", "{seed}", "--out", "{out}", "--json"]
    peer = Contender(f"PyTorch, {record['precision']}", "peer_torch.train", record, whole=True)
    caches = "empty", "filled"
    ours = [Contender(f"jaxdigits, {x} cache", "", {"words": words, "cold": x == "empty"}, whole=True) for x in caches]
    title = "MNIST to 99%, whole process"
    ratios = [Comparison(f"{title}, {x} cache", _names(ours, x), [peer.name]) for x in caches]
    return Row(title, [*ours, peer], ratios)


def _svhn(precision: str, real: bool) -> Row:
    task = {"data": "svhn", "scored": True}
    peers = _torch(task | {"model": "muon", "method": "muon", "batch": 256, "steps": 573}, [precision])
    title = "SVHN to 94%, warm" if real else "The SVHN recipes on random images, warm"
    return _against(title, Contender(FIT, "ours.recipe", task), peers)


def _steps(name: str, precisions: list[str]) -> Row:
    task = {"model": name, "steps": STEPS[name]}
    ours = [Contender(FIT, "ours.fit", task), Contender(LOOP, "ours.own_loop", task)]
    ours += [Contender(DEFAULT, "ours.fit", task | {"keep_memory": False})]
    ours += [Contender(CORES, "ours.fit", task | {"per_core": True})]
    ours += [Contender(LOW, "ours.fit", task | {"precision": kind}) for kind in precisions[1:]]
    manual = Contender("jaxdigits, manual gradients", "ours.manual_loop", task | {"steps": STEPS[name] // FEWER})
    # The Keras peer builds no residual blocks.
    peers = [x for x in _peers(task, precisions) if name != "resnet" or "Keras" not in x.name]
    ratios = [
        Comparison(f"`{name}` step, float32", [FIT], _names(peers, "float32")),
        *[Comparison(f"`{name}` step, fastest precision", [FIT, LOW], _names(peers))] * (len(precisions) > 1),
        *(
            Comparison(f"`{name}` step,{x.partition(',')[2]}, against `fit`", [x], [FIT])
            for x in (LOOP, DEFAULT, CORES)
        ),
    ]
    return Row(f"One step of `{name}` at batch 128", [*ours, manual, *peers], ratios, each=True)


def _mini_batch() -> Row:
    task = {"model": "mlp", "data": "mnist", "method": "adam", "batch": 256, "steps": 3760, "scored": True}
    peers = _peers(task, ["float32"])
    title = "`mlp`, 16 epochs in mini-batches"
    ratio = Comparison(title, [FIT], _names(peers))
    return Row(title, [Contender(FIT, "ours.fit", task), *peers], [ratio])


def _full_batch() -> Row:
    task = {"model": "mlp", "data": "mnist", "batch": 60_000, "steps": 100}
    peer = Contender("NumPy, float32", "peer_numpy.train", task)
    return _against("`mlp`, a full-batch step", Contender(FIT, "ours.fit", task), [peer], each=True)


def _drawn(title: str, **task: int) -> Row:
    peers, ours = _torch(task, ["float32"]), Contender(FIT, "ours.fit", task)
    return Row(f"Drawn: {title}", [ours, *peers], [Comparison("PyTorch", [FIT], _names(peers))], each=True)


def _flax(title: str, **task: int | str) -> Row:
    """In a user's own loop, with the default allocator and with freed memory kept."""
    default, compiling = task | {"keep_memory": False}, task | {"compiling": True, "keep_memory": False, "steps": 1}
    kept = [each._replace(name=f"{each.name}, memory kept") for each in _torch(task, ["float32"])]
    ours = [
        Contender(f"`accelerate`{suffix}", "ours.accelerated", each)
        for suffix, each in {"": default, ", memory kept": task, ", compiling": compiling}.items()
    ]
    flax = [
        Contender(f"Plain Flax{suffix}", "peer_flax.train", each)
        for suffix, each in {"": default, ", compiling": compiling}.items()
    ]
    torch = _torch(default, ["float32"])
    ratios = [
        Comparison("PyTorch", [ours[0].name], _names(torch)),
        Comparison("PyTorch, both keeping memory", [ours[1].name], _names(kept)),
        Comparison("Plain Flax", [ours[0].name], [flax[0].name]),
        Comparison("Plain Flax, compiling", [ours[2].name], [flax[1].name]),
    ]
    return Row(f"Flax: {title}", [*ours, *flax, *torch, *kept], ratios, each=True)


def _predict(what: str, batch: int, steps: int, precisions: list[str]) -> Row:
    task, title = {"model": "lenet", "data": "mnist", "batch": batch, "steps": steps}, f"`lenet` predicts {what}"
    ours = [
        Contender(name, "ours.predict", task | {"precision": x, "keep_memory": False})
        for name, x in zip((FIT, LOW), precisions, strict=False)
    ]
    peers = [*_torch(task, precisions, "predict"), Contender("ONNX Runtime, float32", "peer_onnx.predict", task)]
    ratios = [
        Comparison(f"{title}, float32", [FIT], _names(peers, "PyTorch, float32")),
        Comparison(f"{title}, against ONNX Runtime", [FIT], _names(peers, "ONNX")),
    ]
    return Row(title, [*ours, *peers], ratios, each=True)


def _start() -> Row:
    commands = {"`jaxdigits --help`": ["-m", "jaxdigits", "--help"]}
    for statement in ("import jaxdigits", "from jaxdigits import fit", "import jax, optax"):
        commands[f"`{statement}`"] = ["-c", statement]
    return Row("Start-up", [Contender(name, "", {"words": words}, whole=True) for name, words in commands.items()], [])
