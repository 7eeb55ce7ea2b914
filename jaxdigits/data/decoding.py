"""Decode the pictures of a data set to one size and one scale."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxdigits.data.fitting import MAX_KEPT_SIDE, Shape, resize_image, working_size
from jaxdigits.data.pictures import DETAIL, Decoded, decode, peek
from jaxdigits.data.pixels import is_grey
from jaxdigits.data.raw import OnProgress, check_size
from jaxdigits.data.scale import BYTES, SAMPLE, Scale, extent, sampled
from jaxdigits.errors import InputError

THREADED_PIXELS = 2**15  # smaller pictures spend their time in Python, where threads only wait for each other
MAX_THREADS = 8
NAMED = 3  # unreadable pictures, in a message


class Summary(NamedTuple):
    """What the scale is chosen from: the brightest value of an 8-bit picture, or a sample of a deeper one."""

    fingerprint: int
    peak: int
    sample: np.ndarray | None


def decode_pictures(
    pictures: np.ndarray, name: str, shape: Shape | None, decide: Callable[[Scale], Scale], on_progress: OnProgress
) -> tuple[np.ndarray, np.ndarray, Scale]:
    """uint8 images (N, H, W, C), their fingerprints (N,), and the scale that `decide` gave for their extent.

    Without a `shape`, they get a size that suits them all, and one channel if none has colour.
    """
    count = len(pictures)
    check_size([count, *(shape or (8, 8, 3))], 1, name)
    peeks = list(_each(lambda index: peek(pictures[index], MAX_KEPT_SIDE), range(count), 1, on_progress))
    sizes = np.array([each.pixels.shape[:2] if isinstance(each, Decoded) else each for each in peeks])
    grey = all(isinstance(each, Decoded) and each.pixels.shape[2] == 1 for each in peeks)
    size = shape or (*working_size(sizes), 1 if grey else 3)
    check_size([count, *size], 1, name)
    images = np.zeros((count, *size), np.uint8)

    width = max(SAMPLE // count, 256)

    def read(scale: Scale | None, index: int) -> Summary:
        known = peeks[index]
        pixels, fingerprint = known if isinstance(known, Decoded) else decode(pictures[index], DETAIL * max(size))
        if pixels.dtype != np.uint8 and not scale:
            return Summary(
                fingerprint, 0, np.append(np.resize(sampled(pixels, width), width), (pixels.min(), pixels.max()))
            )
        own = scale if scale and (scale.kind == "uint8") == (pixels.dtype == np.uint8) else BYTES
        images[index] = resize_image(own.levels(pixels), size)
        return Summary(fingerprint, pixels.max(), None)

    threads = min(os.process_cpu_count() or 1, MAX_THREADS) if sizes.prod(axis=1).mean() > THREADED_PIXELS else 1
    summaries = list(_each(partial(read, None), range(count), threads, on_progress))
    deep = {index: each.sample for index, each in enumerate(summaries) if each.sample is not None}
    values = np.stack([*deep.values()]) if deep else np.array([each.peak for each in summaries], np.uint8)
    scale = decide(extent(values, name))
    if deep or not scale.is_bytes:  # now that their scale is known
        list(_each(partial(read, scale), list(deep) or range(count), threads, on_progress))
    images = np.ascontiguousarray(images[..., :1]) if shape is None and is_grey(images) else images
    return images, np.array([each.fingerprint for each in summaries], np.uint64), scale


def _each[Result](
    read: Callable[[int], Result], indices: Sequence[int], threads: int, on_progress: OnProgress
) -> Iterator[Result]:
    """The results in order. Pictures that cannot be read are named together, at the end."""

    def attempt(index: int) -> Result | InputError:
        try:
            return read(index)
        except InputError as error:
            return error

    problems = []
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(attempt, indices, buffersize=2 * threads) if threads > 1 else map(attempt, indices)
        for done, result in enumerate(results, 1):
            if isinstance(result, InputError):
                problems.append(str(result))
            else:
                yield result
            on_progress("Reading pictures", done, len(indices))
    if problems:
        more = f" {len(problems) - NAMED} more files cannot be read." * (len(problems) > NAMED)
        raise InputError(f"{' '.join(problems[:NAMED])}{more} Mend or remove what is named.")
