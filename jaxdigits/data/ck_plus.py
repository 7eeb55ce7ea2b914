"""CK+ as its authors distribute it: a folder of frames for each clip, and an emotion file for some clips."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from jaxdigits.data.raw import RawData, as_objects, log
from jaxdigits.errors import InputError, reading

CK_PLUS = re.compile(r"(S\d{3})_(\d{3})_\d{8}", re.IGNORECASE)  # subject, clip, frame
EMOTION_FILE = re.compile(rf"{CK_PLUS.pattern}_emotion\.txt", re.IGNORECASE)
EMOTIONS = dict(enumerate(("neutral", "anger", "contempt", "disgust", "fear", "happy", "sadness", "surprise")))
PEAK_FRAMES = 3  # a clip runs from a neutral face to the emotion


def from_emotion_files(files: list[Path], pictures: list[Path]) -> RawData | None:
    """The last frames of each labelled clip, or None if there are no emotion files."""
    if not (emotions := {match.groups(): file for file in files if (match := EMOTION_FILE.fullmatch(file.name))}):
        return None
    clips: defaultdict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for picture in pictures:
        if match := CK_PLUS.search(picture.name):
            clips[match.groups()].setdefault(match[0], picture)
    paths, labels = [], []
    for clip, file in emotions.items():
        if clip not in clips:
            raise InputError(f"{file} labels a clip whose pictures are missing. Name the folder that holds both.")
        with reading(file, "an emotion's number, from 0 to 7"):
            emotion = EMOTIONS[float(file.read_text("utf-8-sig"))]  # type: ignore[index]
        paths += (frames := [clips[clip][name] for name in sorted(clips[clip])[-PEAK_FRAMES:]])
        labels += [emotion] * len(frames)
    log.info(
        "Of CK+, the last %d frames of each labelled clip are used: %d of %d clips.",
        PEAK_FRAMES,
        len(emotions),
        len(clips),
    )
    return RawData(as_objects(paths), np.array(labels), "the emotion files")
