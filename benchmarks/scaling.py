"""How long each reader and command takes at its usual size, and at ten times that.

python benchmarks/scaling.py [CASE ...]
"""

import gzip
import io
import shutil
import statistics
import struct
import sys
import tempfile
import timeit
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet
from common import print_machine, spread
from PIL import Image
from scipy.io import savemat

import jaxdigits as jd
from jaxdigits.cli import main
from jaxdigits.data.pictures import to_png

REPEATS = 3  # the first also compiles, which the median leaves out
DIGITS = jd.load_data("mnist").splits["test"]


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    split = DIGITS.take(np.arange(count) % len(DIGITS))
    return split.images[..., 0], split.labels.astype(np.uint8)


def table(count: int) -> str:
    images, labels = digits(1000)
    np.savetxt(rows := io.StringIO(), np.column_stack([labels, images.reshape(1000, -1)]), "%d", ",")
    Path("a.csv").write_text(rows.getvalue() * (count // 1000))
    return "a.csv"


def idx(count: int) -> str:
    for name, array in zip(("labels-idx1-ubyte.gz", "images-idx3-ubyte.gz"), digits(count)[::-1], strict=True):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        Path(name).write_bytes(gzip.compress(header + array.tobytes(), 1))
    return name


def npz(count: int) -> str:
    images, labels = digits(count)
    np.savez("a.npz", images=images, labels=labels)
    return "a.npz"


def npy(count: int) -> str:
    for name, array in zip(("images.npy", "labels.npy"), digits(count), strict=True):
        np.save(name, array)
    return "images.npy"


def mat(count: int) -> str:
    images, labels = digits(count)
    savemat("a.mat", {"X": images.T[:, :, None], "y": labels})
    return "a.mat"


def pictures(count: int) -> str:
    for index, (image, label) in enumerate(zip(*digits(count), strict=True)):
        Path("a", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - image).save(f"a/{label}/{index}.png")
    return "a"


def listed(count: int) -> str:
    files = Path(pictures(count)).rglob("*.png")
    Path("a/list.csv").write_text("\n".join(["id,label", *(f"{file.stem},{file.parent.name}" for file in files)]))
    return "a/list.csv"


def zipped(count: int) -> Callable[[], object]:
    archive = Path(shutil.make_archive("a", "zip", pictures(count)))
    return lambda: (archive.touch(), jd.load_data(archive))  # a changed archive is unpacked anew


def packed(count: int) -> str:
    rows = [
        f"{y},{' '.join(map(str, x.repeat(2, 0).repeat(2, 1)[4:52, 4:52].ravel()))},Training\n"
        for x, y in zip(*digits(1000), strict=True)
    ]
    Path("a.csv").write_text("emotion,pixels,Usage\n" + "".join(rows) * (count // 1000))
    return "a.csv"


def parquet(count: int) -> str:
    images, labels = digits(1000)
    files = [{"bytes": to_png(image[..., None])} for image in images] * (count // 1000)
    pyarrow.parquet.write_table(pyarrow.table({"image": files, "label": np.resize(labels, count)}), "a.parquet")
    return "a.parquet"


def cifar(count: int) -> str:
    records = np.random.default_rng(0).integers(256, size=(1000, 3073), dtype=np.uint8)
    records[:, 0] %= 10
    Path("test_batch.bin").write_bytes(records.tobytes() * (count // 1000))
    return "test_batch.bin"


def photo(pixels: int) -> str:
    Image.fromarray(255 - DIGITS.images[0, ..., 0]).resize((round(pixels**0.5),) * 2).convert("RGB").save("a.jpg")
    return "a.jpg"


def row(count: int) -> str:
    Image.fromarray(255 - np.hstack(list(digits(count)[0]))).resize((84 * count, 84)).save("a.png")
    return "a.png"


def model(parameters: int = 10_000) -> str:
    network = jd.get_model("mlp", hidden=[parameters // 795])
    jd.save(jd.Classifier(network, jd.init(network, jax.random.key(0)), tuple("0123456789")), "a.safetensors")
    return "a.safetensors"


def command(line: str) -> Callable[[], None]:
    def run() -> None:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(errors := io.StringIO()):
            try:
                main(line.split())
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(errors.getvalue()) from None

    return run


def reader(write: Callable[[int], str]) -> Callable[[int], Callable[[], object]]:
    return lambda size: partial(jd.load_data, write(size))


QUICK = "--recipe mlp --epochs 1"
CASES: dict[str, tuple[int, str, Callable[[int], Callable[[], object]]]] = {
    "csv": (42_000, "rows", reader(table)),
    "idx": (60_000, "images, zipped", reader(idx)),
    "npz": (60_000, "images", reader(npz)),
    "npy": (60_000, "images", reader(npy)),
    "mat": (60_000, "images", reader(mat)),
    "folders": (3_000, "pictures", reader(pictures)),
    "listed": (3_000, "pictures in a table", reader(listed)),
    "zip": (3_000, "pictures", zipped),
    "fer": (35_000, "rows of 48x48", reader(packed)),
    "parquet": (10_000, "pictures", reader(parquet)),
    "cifar": (50_000, "images", reader(cifar)),
    "load": (2_000_000, "parameters", lambda n: partial(jd.load, model(n))),
    "train": (60_000, "images", lambda n: command(f"train {QUICK} --data {npz(n)}")),
    "sweep": (3, "runs", lambda n: command(f"sweep {QUICK} --seeds {n}")),
    "evaluate": (10_000, "images", lambda n: command(f"evaluate --model {model()} --data {npz(n)} --report r.html")),
    "infer-rows": (28_000, "rows", lambda n: command(f"infer --model {model()} {npz(n)} --out s.csv")),
    "infer-pictures": (500, "pictures", lambda n: command(f"infer {pictures(n)}")),
    "infer-photo": (12_000_000, "pixels", lambda n: command(f"infer {photo(n)}")),
    "infer-number": (4, "digits", lambda n: command(f"infer --number {row(n)}")),
    "gradcheck": (4, "images", lambda n: command(f"gradcheck --model lenet --images {n}")),
    "explain": (200_000, "parameters", lambda n: command(f"explain --model {model(n)}")),
    "export": (2_000_000, "parameters", lambda n: command(f"export --model {model(n)} --out a.jax")),
}

if __name__ == "__main__":
    print_machine()
    print("| Case | Usual size | Seconds | At ten times the size | Ratio |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        usual, unit, prepare = CASES[name]
        seconds = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                seconds.append(timeit.repeat(prepare(size), number=1, repeat=REPEATS))
        small, large = seconds
        ratio = statistics.median(large) / statistics.median(small)
        print(f"| `{name}` | {usual:,} {unit} | {spread(small, 1, 3)} | {spread(large)} | {ratio:.1f} |", flush=True)
