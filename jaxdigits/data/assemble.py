"""From what the readers found to a `Dataset`. The classes, the size and the scale are each decided once, here."""

from collections.abc import Mapping, Sequence
from copy import replace
from pathlib import Path

import numpy as np

from jaxdigits.data.copies import fingerprints
from jaxdigits.data.dataset import PARTS, Dataset, Reading, Split, positions_in
from jaxdigits.data.decoding import decode_pictures
from jaxdigits.data.fitting import Shape
from jaxdigits.data.labels import are_soft, as_labels, natural_order
from jaxdigits.data.pixels import channels_last
from jaxdigits.data.raw import OnProgress, RawData, log
from jaxdigits.data.scale import TOLERANCE, UNIT, Scale, choose_scale, extent, scale_for
from jaxdigits.data.weights import as_soft_labels, as_weights
from jaxdigits.errors import InputError


def labelled_parts(parts: Mapping[str, RawData], name: str) -> dict[str, RawData]:
    """The splits that have labels, with the training split first. A source of one split is training data."""
    kept = {part: parts[part] for part in PARTS if part in parts and parts[part].labels is not None}
    if not kept or ("train" in parts and "train" not in kept):
        why = (parts.get("train") or next(iter(parts.values()))).origin
        raise InputError(
            why or f"{name} has images but no labels. They can be classified, but not trained on or scored."
        )
    for part in parts.keys() - kept.keys():
        log.info("The %s images of %s have no labels, so they are left out. %s", part, name, parts[part].origin)
    if "train" not in kept and len(kept) > 1:
        raise InputError(f"{name} has {' and '.join(kept)} data but no training data. Name one of them alone.")
    return kept if "train" in kept else {"train": kept.popitem()[1]}


def assemble(
    parts: Mapping[str, RawData],
    name: str,
    class_names: Sequence[str] | None,
    reading: Reading,
    shape: Shape | None,
    like: Reading | None,
    on_progress: OnProgress,
) -> Dataset:
    """`reading` has all but the scale, which is that of `like` where it applies. The rest is as in `load_data`."""
    soft = {
        part: as_soft_labels(rows, f"{name} ({part})")
        for part, found in parts.items()
        if are_soft(rows := np.asarray(found.labels))
    }
    if soft and class_names is None:  # a column for each class, even one that is nowhere the likeliest
        class_names = parts["train"].class_names or [*map(str, range(next(iter(soft.values())).shape[1]))]
    likeliest = {part: replace(parts[part], labels=rows.argmax(axis=1)) for part, rows in soft.items()}
    names, labels = _classes({**parts, **likeliest}, name, class_names)
    pictures = {part: found.images for part, found in parts.items() if found.are_pictures}
    arrays = {
        part: channels_last(found.images, f"{name} ({part})", reading.planar)
        for part, found in parts.items()
        if part not in pictures
    }

    def decide(found: Scale) -> Scale:
        if like and (scale := scale_for(found, like.scale)):
            return Scale(scale.low, scale.high, found.kind)
        return choose_scale(found)

    scale, pixels = None, {}
    if pictures:
        images, ids, scale = decode_pictures(np.concatenate([*pictures.values()]), name, shape, decide, on_progress)
        ends = np.cumsum([len(each) for each in pictures.values()])[:-1]
        pixels = dict(zip(pictures, zip(np.split(images, ends), np.split(ids, ends), strict=True), strict=True))
    extents = {part: extent(images, f"{name} ({part})") for part, images in arrays.items()}
    scale = scale or decide(_pooled(extents))

    splits = {}
    for part, found in parts.items():
        images, known = pixels.get(part) or _levels(arrays[part], extents[part], scale, f"{name} ({part})")
        images = np.ascontiguousarray(images.swapaxes(1, 2)) if reading.transposed else images
        files = found.images.astype(str) if found.are_pictures and isinstance(found.images[0], Path) else None
        weights = None if found.weights is None else as_weights(found.weights, len(images), f"{name} ({part})")
        splits[part] = Split(images, labels[part], found.groups, files, known, weights, soft.get(part))
    length = arrays["train"][0].size if "train" in arrays else None
    train, test, validation = splits["train"], splits.get("test"), splits.get("validation")
    data = Dataset(
        train, test, names, validation, name, replace(reading, scale=scale, row_length=length), parts["train"].origin
    )
    data.check()
    _check_apart(data)
    return data.fitted(shape or data.shape)


def _classes(
    parts: Mapping[str, RawData], name: str, given: Sequence[str] | None
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    """The class names, and each split's labels as indices into them. Numeric labels index `given` names."""
    labels = {part: as_labels(np.asarray(found.labels), f"{name} ({part})") for part, found in parts.items()}
    listed = parts["train"].class_names if given is None else given
    names = tuple(map(str, sorted(np.unique(labels["train"]), key=natural_order) if listed is None else listed))
    for part, values in labels.items():
        own, numbered = parts[part].class_names, values.dtype.kind == "i"
        if listed is not None and not numbered and all(map(str.isdecimal, found := np.unique(values).tolist())):
            numbered = not set(found) <= set(names) and max(map(len, found), default=0) < 10  # a table's numbers
        if given is None and own and own != names and numbered and values.max(initial=0) < len(own):
            values, numbered = np.array(own)[values], False
        if listed is None or not numbered:
            values = positions_in(names, values, f"{name} ({part})", "training data")
        labels[part] = values.astype(np.int32, copy=False)
    return names, labels


def _pooled(extents: Mapping[str, Scale]) -> Scale:
    """The training split's extent. Whole numbers of one kind come from one instrument, so all such splits count."""
    train = extents["train"]
    alike = [train, *(each for each in extents.values() if each.kind == train.kind != "float")]
    return Scale(min(each.low for each in alike), max(each.high for each in alike), train.kind)


def _levels(images: np.ndarray, found: Scale, scale: Scale, source: str) -> tuple[np.ndarray, np.ndarray | None]:
    """uint8 images, and their fingerprints unless those of the uint8 images serve."""
    fits = scale if found.within(scale, TOLERANCE) else None
    if not (own := (found.kind == scale.kind and fits) or scale_for(found, scale) or fits):
        raise InputError(
            f"The pixels of {source} run from {found}, and those for training from {scale}. Scale them alike."
        )
    return own.levels(images), None if own.is_bytes or own == UNIT else fingerprints(images)


def _check_apart(data: Dataset) -> None:
    for part, split in data.splits.items():
        if part == "train" or split.groups is None or data.train.groups is None:
            continue
        if len(shared := np.intersect1d(split.groups, data.train.groups)):
            raise InputError(
                f"{data.name} has {len(shared)} groups, such as {str(shared[0])!r}, in both train and {part}, which "
                "inflates the score. Put all images in one set of class folders to have them split by group, "
                "or keep this split with --groups none."
            )
