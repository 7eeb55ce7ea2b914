"""The data sets known by name: where they are, and how they get into the user's cache."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from jaxdigits.data.raw import OnProgress
from jaxdigits.errors import InputError

TIMEOUT = (5, 60)  # seconds to connect, and between two reads
RETRIES = 2


@dataclass(frozen=True)
class Remote:
    """Files under one URL, each with its SHA-256. The `mirrors` have the same files."""

    summary: str
    url: str
    files: dict[str, str]
    class_names: tuple[str, ...] | None = None
    mirrors: tuple[str, ...] = ()


REMOTES = {
    "cifar10": Remote(
        "60,000 colour pictures of animals and vehicles (Krizhevsky); 170 MB",
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        mirrors=("https://mindspore-website.obs.cn-north-4.myhuaweicloud.com/notebook/datasets/",),
    ),
    "fashion-mnist": Remote(
        "70,000 pictures of clothes (Xiao, Rasul and Vollgraf; MIT); 31 MB",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ("https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",),
    ),
    "kmnist": Remote(
        "70,000 cursive Japanese characters (Clanuwat et al.; CC BY-SA 4.0); 21 MB",
        "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        {
            "train-images-idx3-ubyte.gz": "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "train-labels-idx1-ubyte.gz": "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "t10k-images-idx3-ubyte.gz": "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "t10k-labels-idx1-ubyte.gz": "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        },
        ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
    ),
    "svhn": Remote(
        "99,289 house-number digits (Netzer et al.; non-commercial use only); 246 MB",
        "http://ufldl.stanford.edu/housenumbers/",
        {
            "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        },
    ),
}


def cache_folder() -> Path:
    """$JAXDIGITS_CACHE, or the platform's usual place."""
    return Path(os.environ.get("JAXDIGITS_CACHE") or platformdirs.user_cache_path("jaxdigits", appauthor=False))


@dataclass
class _Meter:
    """The progress-bar interface that pooch drives."""

    name: str
    on_progress: OnProgress
    total: int = 0
    done: int = 0

    def update(self, size: int) -> None:
        self.done += size
        self.on_progress(f"Downloading {self.name}", self.done, self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        """There is nothing to release."""


def download(name: str, on_progress: OnProgress) -> Path:
    """The folder of a known data set. A file is moved into it only once its checksum is right."""
    remote, folder = REMOTES[name], cache_folder() / "data" / name
    for file, checksum in remote.files.items():
        failures = []
        for url in (remote.url, *remote.mirrors):
            try:
                _fetch(url, file, checksum, folder, on_progress)
                break
            except (OSError, ValueError) as error:
                failures.append(f"{url + file}: {_cause(error)}")
        else:
            raise InputError(
                f"Cannot download {'; nor '.join(failures)}. Put {', '.join(remote.files)} "
                f"from {remote.url} into {folder}, or pass a folder that holds them to --data."
            )
    return folder


def _fetch(url: str, file: str, checksum: str, folder: Path, on_progress: OnProgress) -> None:
    """pooch tries again after a bad answer or a broken transfer. With no connection at all, it need not wait."""
    import pooch
    import requests

    def transfer(*arguments: object) -> None:
        try:
            pooch.HTTPDownloader(_Meter(file, on_progress), chunk_size=2**16, timeout=TIMEOUT)(*arguments)
        except requests.ConnectionError as error:
            if error.args and hasattr(error.args[0], "reason"):  # only a failure to connect has one
                raise OSError("the server cannot be reached") from error
            raise

    pooch.Pooch(folder, url, {file: checksum}, retry_if_failed=RETRIES).fetch(file, downloader=transfer)


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.RequestException):
        return "the transfer was cut off"
    return str(error) if isinstance(error, OSError) else "what arrived has the wrong checksum"
