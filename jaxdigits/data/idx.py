"""The IDX files of MNIST and its relatives, gzipped or not."""

import math
import re
import struct
from pathlib import Path

import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError

from jaxdigits.data.aligned import aligned_empty
from jaxdigits.data.names import holds_labels, labels_beside
from jaxdigits.data.raw import DEFLATE_RATIO, MIN_MAP, RawData, check_size
from jaxdigits.errors import InputError

NAME = re.compile(r"(images|labels)[-_.]idx\d[-_.]\w+(\.gz)?$", re.IGNORECASE)
DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
QMNIST_COLUMNS = 8  # the class, and then the writer and other details
PIECE = 2**18  # the bytes that are unzipped at once


def read_idx(path: Path) -> RawData:
    """An images file, with the labels file of the same name if there is one beside it."""
    if holds_labels(path):
        raise InputError(f"{path} holds labels. Name the images file, or the folder of both.")
    if not (beside := labels_beside(path, NAME.pattern)):
        return RawData(_array(path), origin="")
    labels = _array(beside)
    extended = labels.shape[1:] == (QMNIST_COLUMNS,) and labels.max() > 1
    return RawData(_array(path), labels[:, 0] if extended else labels, beside.name)


def _array(path: Path) -> np.ndarray:
    with path.open("rb") as raw:
        zipped = raw.peek(2)[:2] == b"\x1f\x8b"  # by content, since browsers unzip and keep the name
        file = igzip.IGzipFile(fileobj=raw) if zipped else raw
        try:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in DTYPES or not 1 <= rank <= 4:
                raise InputError(f"{path} is not an IDX file.")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(DTYPES[code])
            size = math.prod(shape) * dtype.itemsize
            mismatch = InputError(
                f"{path} is cut off or damaged: it does not hold the {shape} values that it promises."
            )
            if not 0 < size <= path.stat().st_size * (DEFLATE_RATIO if zipped else 1):
                raise mismatch
            if not zipped and dtype == np.uint8 and MIN_MAP <= size == path.stat().st_size - raw.tell():
                return np.memmap(path, dtype, "r", raw.tell(), shape)
            check_size(shape, dtype.itemsize, path)
            values = aligned_empty(shape, dtype)
            body = values.ravel().view(np.uint8).data
            if sum(file.readinto(body[at : at + PIECE]) for at in range(0, size, PIECE)) != size or file.read(1):
                raise mismatch
        except (struct.error, EOFError, IsalError, igzip.BadGzipFile) as error:  # type: ignore[misc]
            raise InputError(f"{path} is cut off or damaged: {error}.") from None
    return values
