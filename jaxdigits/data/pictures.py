"""Picture files, decoded as a person sees them: upright, opaque and in 8 bits."""

from functools import cache
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from jaxdigits.data.fitting import Shape, fit_image
from jaxdigits.errors import InputError, reading

MOST_PIXELS = 150_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
JUNK = {"thumbs.db", "desktop.ini", "__macosx", "icon\r"}
NOTES = {".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", ".aae", ".xmp"}


class Upload(BytesIO):
    """A picture file held in memory."""

    def __str__(self) -> str:
        return "the file"


Picture = str | PathLike[str] | Upload | Image.Image


def is_junk(path: Path) -> bool:
    """What operating systems leave in folders."""
    return path.name.startswith(".") or path.name.lower() in JUNK


def picture_files(folder: Path) -> list[Path]:
    """Every file below `folder`, in order, but for junk and notes. The rest must decode or be reported."""
    files = []
    for path in sorted(folder.iterdir()):
        if is_junk(path):
            continue
        if path.is_dir():
            files += picture_files(path)
        elif path.suffix.lower() not in NOTES and path.name.upper() not in ("README", "LICENSE"):
            files.append(path)
    return files


def picture_size(source: Picture) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    if isinstance(source, Image.Image):
        turned = (source.format != "PNG" or "exif" in source.info) and source.getexif().get(0x0112, 1) > 4
        return source.size if turned else (source.height, source.width)
    with reading(source, "a picture"), _open(source) as picture:
        return picture_size(picture)


def read_picture(source: Picture, side: int) -> np.ndarray:
    """uint8 (H, W, 1 or 3). A large JPEG is decoded at reduced size, with no side under `side`."""
    if isinstance(source, Image.Image):
        return _pixels(source)
    with reading(source, "a picture"), _open(source) as picture:
        picture.draft(None, (side, side))
        return _pixels(picture)


def read_fitted(source: Picture, shape: Shape) -> np.ndarray:
    """The picture as a uint8 image of `shape`."""
    return fit_image(read_picture(source, 4 * max(shape)), shape)


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener()


def _open(path: str | PathLike[str] | Upload) -> Image.Image:
    _register_heif()
    try:
        picture = Image.open(path, formats=FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is not a picture in a known format ({', '.join(FORMATS)}).") from None
    if picture.width * picture.height > MOST_PIXELS:
        picture.close()
        raise InputError(f"{path} has {picture.width} x {picture.height} pixels, over the limit of {MOST_PIXELS:,}.")
    return picture


def _pixels(picture: Image.Image) -> np.ndarray:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode[0] in "IF":  # Pillow's own conversion clips these to white
        deep = np.nan_to_num(np.asarray(picture, np.float32))
        full = next((full for full in (1, 255, 65535) if deep.max() <= full), deep.max())
        return (deep.clip(0) * (255 / full)).round().astype(np.uint8)[..., None]
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        picture = _flatten(picture.convert("RGBA"))
    return np.atleast_3d(np.asarray(picture.convert(mode)))


def _flatten(picture: Image.Image) -> Image.Image:
    """Lay the picture on white, or on black if all that it shows is light."""
    visible = picture.getchannel("A").point(lambda alpha: 255 * (alpha > 0))
    counts = np.array(picture.convert("L").histogram(visible))
    light = counts[:160].sum() < 0.001 * counts.sum()
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if light else "white"), picture)
